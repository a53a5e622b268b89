// How the library refuses bad input.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <sstream>
#include <stdexcept>

#include "posenc/core/types.hpp"

namespace posenc {

/// Thrown before anything is written. Without exceptions, the message is printed before an abort.
class Error : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

namespace detail {

template <class... Parts>
[[noreturn]] EIGEN_DONT_INLINE void raise(Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
#ifdef __cpp_exceptions
  throw Error(message.str());
#else
  std::fprintf(stderr, "%s\n", message.str().c_str());
  std::abort();
#endif
}

/// Passing the parts on by value lets literals of every length share one instance of `raise`.
template <class... Parts>
[[noreturn]] EIGEN_ALWAYS_INLINE void fail(const Parts&... parts) {
  detail::raise(parts...);
}

}  // namespace detail

/// Unless the condition holds, throws an Error whose message is the parts, streamed in order.
template <class... Parts>
EIGEN_ALWAYS_INLINE void require(bool condition, const Parts&... parts) {
  if (!condition) detail::fail(parts...);
}

/// Refuses a value that is zero, negative, infinite or NaN.
inline void require_positive(const char* name, double value) {
  require(value > 0 && std::isfinite(value), name, " is ", value,
          ", but must be positive and finite");
}

namespace detail {

using posenc::require;

/// Leaves room to add a few sizes together, and to count them in bytes.
inline constexpr Index max_elements = std::numeric_limits<Index>::max() / 256;

/// The product of sizes that are not negative.
inline Index checked_product(const char* name, std::initializer_list<Index> sizes) {
  Index product = 1;
  for (const Index size : sizes) {
    require(size <= max_elements / std::max<Index>(product, 1), name,
            ": the sizes overflow, as their product is above ", max_elements);
    product *= size;
  }
  return product;
}

}  // namespace detail
}  // namespace posenc

// How the library refuses bad input.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>

#include "posenc/core/types.hpp"
#include "posenc/platform/compiler.hpp"
#include "posenc/platform/link_check.hpp"

namespace posenc {

/// Thrown before anything is written. Without exceptions, the message is printed before an abort.
class Error : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A PagedKvCache has too few free pages. The same call can succeed once some are freed.
class PoolFull : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// Anything that can be streamed, with its type erased so that one function builds every message.
struct MessagePart {
  const void* value;
  void (*print)(std::ostream&, const void*);

  template <class T>
  static void print_as(std::ostream& out, const void* value) {
    out << *static_cast<const T*>(value);
  }
};

POSENC_RARE inline std::string joined(std::initializer_list<MessagePart> parts) {
  std::ostringstream text;
  for (const MessagePart& part : parts) part.print(text, part.value);
  return text.str();
}

/// One file without exceptions could turn another's refusals into aborts, so they do not link. The
/// compiled kernels catch nothing of their callers', and suit both.
template <class Thrown>
[[noreturn]] POSENC_RARE void raise(std::initializer_list<MessagePart> parts) {
#ifdef __cpp_exceptions
#ifndef POSENC_BUILDS_KERNELS
  POSENC_LINK_ONLY_WITH("posenc_throws", "posenc_needs_exceptions_in_all_files_or_in_none");
#endif
  throw Thrown(joined(parts));
#else
  POSENC_LINK_ONLY_WITH("posenc_aborts", "posenc_needs_exceptions_in_all_files_or_in_none");
  std::fprintf(stderr, "%s\n", joined(parts).c_str());
  std::abort();
#endif
}

template <class Thrown, class... Parts>
[[noreturn]] POSENC_RARE void raise_parts(Parts... parts) {
  detail::raise<Thrown>({{&parts, &MessagePart::print_as<Parts>}...});
}

/// Passing the parts on by value lets literals of every length share one instance of `raise_parts`.
template <class Thrown = Error, class... Parts>
[[noreturn]] EIGEN_ALWAYS_INLINE void fail(const Parts&... parts) {
  detail::raise_parts<Thrown>(parts...);
}

}  // namespace detail

/// Unless the condition holds, throws an Error whose message is the parts, streamed in order.
template <class... Parts>
EIGEN_ALWAYS_INLINE void require(bool condition, const Parts&... parts) {
  if (!condition) detail::raise_parts<Error>(parts...);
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
EIGEN_DONT_INLINE inline Index checked_product(const char* name,
                                               std::initializer_list<Index> sizes) {
  Index product = 1;
  for (const Index size : sizes) {
    // A division takes longer than all the rest of a small call's checks.
    const bool plainly_fits = (size | product) < (Index{1} << 27);
    require(plainly_fits || size <= max_elements / std::max<Index>(product, 1), name,
            ": the sizes overflow, as their product is above ", max_elements);
    product *= size;
  }
  return product;
}

}  // namespace detail
}  // namespace posenc

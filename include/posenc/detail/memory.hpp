// Cache lines: padding to them, and prefetching them.
#pragma once

#include <cstdint>

#include "posenc/core/types.hpp"
#include "posenc/platform/compiler.hpp"

namespace posenc::detail {

inline constexpr Index cache_line = 64;

/// How many values fill a cache line. No instruction set has wider vectors, so scratch that is
/// padded to this suits them all.
template <class S>
inline constexpr Index line_values = cache_line / Index{sizeof(S)};

template <class S>
constexpr Index padded(Index count) {
  return round_up(count, line_values<S>);
}

/// An address to prefetch. It is a number, since it may lie outside any object.
using Address = std::intptr_t;

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

// NOLINTBEGIN(performance-no-int-to-ptr)

/// Into the second-level cache.
POSENC_INLINE void prefetch([[maybe_unused]] Address address) {
#if POSENC_HAS_GNU_EXTENSIONS
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
#elif defined(EIGEN_VECTORIZE_SSE2)
  _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1);
#endif
}

/// Into the first-level cache.
POSENC_INLINE void prefetch_near([[maybe_unused]] Address address) {
#if POSENC_HAS_GNU_EXTENSIONS
  __builtin_prefetch(reinterpret_cast<const void*>(address));
#elif defined(EIGEN_VECTORIZE_SSE2)
  _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T0);
#endif
}

// NOLINTEND(performance-no-int-to-ptr)

}  // namespace posenc::detail

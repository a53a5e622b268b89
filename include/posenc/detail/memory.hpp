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

/// Into the second-level cache.
POSENC_INLINE void prefetch([[maybe_unused]] Address address) {
#if POSENC_HAS_GNU_EXTENSIONS
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
#endif
}

/// Into the first-level cache.
POSENC_INLINE void prefetch_near([[maybe_unused]] Address address) {
#if POSENC_HAS_GNU_EXTENSIONS
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address));
#endif
}

}  // namespace posenc::detail

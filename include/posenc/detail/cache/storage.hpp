// The memory of a cache, whatever decides which token goes in which slot.
#pragma once

#include <optional>

#include "posenc/detail/call/passes.hpp"

namespace posenc::detail {

/// Tokens are converted and encoded this many at a time.
inline constexpr Index staged_tokens = 16;

struct CacheStorage {
  AnyView keys;
  View<float> norms;        // One for each key, which bounds its scores.
  void* staging = nullptr;  // Room for `staged_tokens` keys or values of every head, in double.
  Index first_head = 0;
  bool encodes_keys = false;
};

/// Tokens that follow one another both in their source and in the cache, in all heads.
struct TokenMove {
  Place from;
  Place to;
  Index count = 0;
};

// Like the passes, these are defined apart, in writer.hpp.

template <class S>
void write_keys(const CacheStorage& cache, const AnyView& raw_keys, TokenMove move,
                PositionRun positions, const Hooks<S>& hooks);

/// Converts values, or keys that stay raw, into any tensor.
template <class S>
void copy_tokens(const CacheStorage& cache, const AnyView& from, const AnyView& to, TokenMove move);

}  // namespace posenc::detail

// The optional arguments of a KvCache.
#pragma once

#include <optional>

#include "posenc/core/types.hpp"

namespace posenc {

enum class KeyStorage {
  automatic,  ///< Encoded, unless the encoding has regions or depends on the length.
  raw,        ///< Encoded anew by each call, which is slower but lets the encoding change.
};

/// A full cache drops its oldest tokens but the first few, which then stand just before the oldest
/// that remains. No stored key is rotated twice, so nothing drifts.
struct Rolling {
  Index keep_first = 0;
};

struct KvCacheOptions {
  /// Unset, values are as wide as keys.
  std::optional<Index> value_dim = {};
  KeyStorage keys = KeyStorage::automatic;
  /// Unset, appending to a full cache is an error.
  std::optional<Rolling> rolling = {};
  /// Says that the cache holds a slice of the model's KV heads, and where that starts.
  std::optional<Index> first_kv_head = {};
};

}  // namespace posenc

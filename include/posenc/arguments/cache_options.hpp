// The arguments of KvCache and PagedKvCache.
#pragma once

#include <cstdint>
#include <optional>

#include "posenc/arguments/any_tensor.hpp"
#include "posenc/core/positions.hpp"

namespace posenc {

enum class KeyStorage {
  automatic,  ///< Encoded, or raw with encoded copies if the encoding has regions or may change.
  raw,        ///< Encoded anew by each call, which is slower but lets the encoding change.
};

/// A full cache drops its oldest tokens but the first few, which then stand just before the oldest
/// that remains. No stored key is rotated twice, so nothing drifts.
struct Rolling {
  /// From 0 to below the capacity.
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

/// The last tokens of one sequence, as a part of a step. The id is the caller's own.
struct Chunk {
  std::int64_t sequence = 0;
  /// 0 or more. A chunk of none does nothing.
  Index tokens = 0;
};

/// Makes one sequence a copy of another.
struct Fork {
  std::int64_t from = 0;
  std::int64_t to = 0;
};

/// Lets an append free the tokens that lie behind its queries' window.
struct CacheWindow {
  /// At least 1. As in Mask::sliding, the token's own key is counted.
  Index keys = 0;
  /// How many first tokens are never freed, 0 or more. They keep their positions.
  Index keep_first = 0;
  /// How many tokens can be taken back besides those of the latest append, 0 or more.
  Index rollback = 0;
};

struct PagedKvCacheOptions {
  /// Unset, values are as wide as keys.
  std::optional<Index> value_dim = {};
  KeyStorage keys = KeyStorage::automatic;
  /// The tokens in a page, 1 to 2^20.
  Index page_size = 64;
  /// Unset, a sequence holds all its tokens.
  std::optional<CacheWindow> window = {};
  /// Says that the cache holds a slice of the model's KV heads, and where that starts.
  std::optional<Index> first_kv_head = {};
};

struct AppendOptions {
  /// A step's ids are laid out as [axis][token of the step]. Unset, each sequence counts on from
  /// its last.
  Positions positions = {};

  /// Makes each chunk of a PagedKvCache a tree of drafts. For each token of the step: the index of
  /// its parent within the chunk, which comes before it, or -1 if it follows what the sequence
  /// held.
  Integers parents = {};

  /// For an encoding that asks for it: the shape of k, with the query heads and its own width.
  AnyTensor key_data = {};
};

}  // namespace posenc

// One sequence of an attention call: where its queries and keys lie, and where they stand.
#pragma once

#include "posenc/arguments/sequences.hpp"
#include "posenc/core/mask.hpp"
#include "posenc/core/positions.hpp"
#include "posenc/detail/any_view.hpp"

namespace posenc::detail {

/// A node of a tree of draft tokens.
struct Draft {
  Index depth = 0;

  /// With the nodes numbered depth first: its own number, and then its descendants'.
  Range subtree;

  bool leads_to(const Draft& other) const {
    return subtree.begin <= other.subtree.begin && other.subtree.begin < subtree.end;
  }
};

/// The pages of a sequence in a PagedKvCache.
struct PageList {
  const Index* held = nullptr;
  Range freed;  // These of the sequence's pages are left out of the list.
  Range freed_keys;

  Index operator[](Index page) const { return held[page < freed.end ? page : page - freed.size()]; }
};

struct Sequence {
  Extent queries = {};
  Extent keys;  // In a PagedKvCache, its batch is the sequence's id.
  Index diagonal = 0;
  PositionRun query_positions = {};
  PositionRun key_positions = {};
  bool keys_encoded = false;

  Index first_real_key = 0;  // After any padding, if the mask counts from there.
  std::span<const MaskBlock> blocks = {};

  // These are set only in a PagedKvCache.
  PageList pages = {};
  std::span<const Draft> drafts = {};  // The last keys, if they form a tree that branches.
  Index first_key = 0;                 // Another pass takes the keys before it.

  Index number = 0;  // In the call.

  Place query_place(Index head, Index query) const {
    return {queries.batch, head, queries.first + query};
  }
};

/// Some queries and keys of one query head of a sequence.
struct Tile {
  Index head = 0;
  Range queries;
  Range keys;
};

}  // namespace posenc::detail

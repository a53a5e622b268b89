// One sequence of an attention call: where its queries and keys lie, and where they stand.
#pragma once

#include "posenc/arguments/sequences.hpp"
#include "posenc/core/mask.hpp"
#include "posenc/core/positions.hpp"
#include "posenc/detail/any_view.hpp"

namespace posenc::detail {

/// A node of a tree of draft tokens.
struct Draft {
  Index parent = -1;
  Index depth = 0;

  /// With the nodes numbered depth first: its own number, and then its descendants'.
  Range subtree;

  bool leads_to(const Draft& other) const {
    return subtree.begin <= other.subtree.begin && other.subtree.begin < subtree.end;
  }
};

/// Where a cached sequence's tokens lie.
struct PageList {
  const Index* held = nullptr;
  Index page_size = 1;
  Range freed_pages;  // These of the sequence's pages are left out of the list.
  Range freed;        // The tokens behind its window.

  /// Negative unless the sequence rolls. It then has one page, in which the first `kept` slots stay
  /// as they are, and the others are reused in a circle.
  Index kept = -1;
  Index evicted = 0;

  Index operator[](Index page) const {
    return held[page < freed_pages.end ? page : page - freed_pages.size()];
  }

  /// The slot of a token, and as many more as later tokens take in order.
  Range slots_from(Index token) const {
    if (kept < 0) {
      const Index page = token < page_size ? 0 : token / page_size;
      const Index first = (*this)[page] * page_size;
      return {first + token - page * page_size, first + page_size};
    }
    const Index first = *held * page_size;
    if (token < kept) return {first + token, first + kept};
    return {first + kept + (token - kept + evicted) % (page_size - kept), first + page_size};
  }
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

  // These are set only in a cache.
  PageList pages = {};
  std::span<const Draft> drafts = {};  // The last keys, if they form a tree that branches.
  Index first_key = 0;                 // Another pass takes the keys before it.

  Index number = 0;  // In the call.

  bool lists_positions() const { return query_positions.is_listed() || key_positions.is_listed(); }

  Location query_location(Index head, Index query) const {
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

// The order in which a tile of queries meets its keys: from the diagonal outwards, first the
// future, then the past, and then the sequence's first keys. The near keys come first because their
// sum is what proves far ones negligible. For a count of gates, the future is walked backwards too.
#pragma once

#include <algorithm>

#include "posenc/impl/prefill/lane_tiles.hpp"

namespace posenc::detail {

/// The keys on one side of the diagonal, counted outwards from it.
struct KeySide {
  Index start = 0;
  bool forwards = true;
  Index length = 0;
  Index open = 0;  // How many of them the band lets every query see.

  Range keys(Index done, Index count) const {
    const Index end = std::min(done + count, length);
    return forwards ? Range{start + done, start + end} : Range{start - end, start - done};
  }

  /// Wide within the band, and narrow at its edge.
  Range tile(Index done) const {
    const Index wide = open < length ? (open - done) / edge_keys * edge_keys : length - done;
    if (open < length && wide < edge_keys) return keys(done, edge_keys);
    // The last two wide tiles share their keys, so that neither is tiny.
    const bool splits = wide > tile_keys && wide < tile_keys + tile_keys / 2;
    return keys(done, splits ? tile_keys / 2 : std::min(wide, tile_keys));
  }
};

/// Moves `done` past the keys that skip(keys) gives up. It asks about ever longer ranges while the
/// answer is yes, and then about shorter ones, so it takes a logarithmic number of questions.
template <class Skip>
Index skip_ahead(const KeySide& side, Index done, const Skip& skip) {
  for (Index leap = tile_keys; leap >= tile_keys && done < side.length;) {
    if (skip(side.keys(done, leap))) {
      done += leap;
      leap *= 2;
    } else {
      leap /= 2;
    }
  }
  return done;
}

/// Calls visit(keys, the keys expected next) for tiles that cover the sides, less what is skipped.
template <class Skip, class Visit>
void walk_keys(const KeySide& future, const KeySide& past, const KeySide& front, const Skip& skip,
               const Visit& visit) {
  for (const KeySide& side : {future, past, front}) {
    for (Index done = 0; (done = skip_ahead(side, done, skip)) < side.length;) {
      const Range keys = side.tile(done);
      done += keys.size();
      visit(keys, side.forwards && done == side.length ? past.tile(0) : side.tile(done));
    }
  }
}

}  // namespace posenc::detail

// Where a tile spans several regions of distance, each pair takes the product of its own region.
#pragma once

#include "posenc/detail/call/encoded_call.hpp"

namespace posenc::detail {

/// Copies the pairs whose distance is in [low, high).
template <class S>
void copy_by_distance(const PairBlock& pairs, Position low, Position high, Grid<S> from,
                      Grid<S> to) {
  const bool even = pairs.query_positions.consecutive(pairs.queries);
  for (Index key = 0; key < pairs.keys; ++key) {
    if (even) {
      const Position farthest = pairs.distance(0, key);
      const Index end = std::min<Index>(pairs.queries, farthest - low + 1);
      for (Index i = std::max<Index>(0, farthest - high + 1); i < end; ++i)
        to(i, key) = from(i, key);
    } else {
      for (Index i = 0; i < pairs.queries; ++i) {
        const Position distance = pairs.distance(i, key);
        if (distance >= low && distance < high) to(i, key) = from(i, key);
      }
    }
  }
}

template <class S>
EIGEN_DONT_INLINE void copy_region(const EncodedCall<S>& call, const PairBlock& pairs, Index region,
                                   Grid<S> from, Grid<S> to) {
  constexpr Position beyond = 4 * max_position;
  const auto cut = [&](Index i) {
    if (i < 0 || i == call.regions - 1) return i < 0 ? -beyond : beyond;
    return std::clamp(call.cuts[static_cast<std::size_t>(i)], -beyond, beyond);
  };
  copy_by_distance(pairs, cut(region - 1), cut(region), from, to);
}

}  // namespace posenc::detail

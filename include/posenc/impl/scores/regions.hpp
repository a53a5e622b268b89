// Where a tile spans several regions of distance, each pair takes the product of its own region.
#pragma once

#include "posenc/impl/call/encoded_call.hpp"

namespace posenc::detail {

/// The distances of some regions. The outermost reach past any pair.
template <class S>
Range distances_of(const EncodedCall<S>& call, Range regions) {
  constexpr Position beyond = 4 * max_position;
  const auto cut = [&](Index i) {
    if (i < 0 || i == call.regions - 1) return i < 0 ? -beyond : beyond;
    return std::clamp(call.cuts[static_cast<std::size_t>(i)], -beyond, beyond);
  };
  return {cut(regions.begin - 1), cut(regions.end - 1)};
}

/// Keys of a block, among which lie all its pairs at these distances.
template <class S>
Range keys_at(const EncodedCall<S>& call, const PairBlock& pairs, Range distances) {
  if (call.chunk > 0) return {0, pairs.keys};
  if (!pairs.has_even_diagonals()) {
    const Interval queries = pairs.query_positions.bounds({0, pairs.queries});
    const auto is_outside = [&](Index key) {
      const double position = pairs.key_positions.real(key);
      return position < static_cast<double>(queries.min + distances.begin) ||
             position >= static_cast<double>(queries.max + distances.end);
    };
    Range keys{0, pairs.keys};
    while (!keys.empty() && is_outside(keys.begin)) ++keys.begin;
    while (!keys.empty() && is_outside(keys.end - 1)) --keys.end;
    return keys;
  }
  const Position first = pairs.distance(0, 0);
  return {std::clamp<Index>(distances.begin - first, 0, pairs.keys),
          std::clamp<Index>(distances.end - first + pairs.queries - 1, 0, pairs.keys)};
}

/// Copies the pairs at these distances.
template <class S>
EIGEN_DONT_INLINE void copy_at(const EncodedCall<S>& call, const PairBlock& pairs, Range distances,
                               PairMatrix<S> from, PairMatrix<S> to) {
  if (call.chunk == 0 && pairs.has_even_diagonals()) {
    const Position first = pairs.distance(0, 0);
    const Range offsets{distances.begin - first, distances.end - first};
    return simd::copy_band<S>(from.rows(), to.rows(),
                              Band::of(to, pairs.queries, pairs.keys, offsets));
  }
  for (Index query = 0; query < pairs.queries; ++query) {
    const auto [begin, end] = call.key_positions_at(pairs.query_positions.real(query), distances);
    for (Index key = 0; key < pairs.keys; ++key) {
      const double position = pairs.key_positions.real(key);
      if (position >= begin && position < end) to(query, key) = from(query, key);
    }
  }
}

}  // namespace posenc::detail

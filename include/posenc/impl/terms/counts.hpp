// A term whose row is chosen by a running sum of gates along a query's row of scores. Between tiles
// the sums are in double, since a table's slope magnifies their rounding. Once one has reached the
// last row, the rest of the query's term is a constant, and no more gates are needed.
#pragma once

#include <cmath>

#include "posenc/detail/distance_term.hpp"

namespace posenc::detail {

/// Calls loop(state) on a tile that has its queries in the lanes, and keeps the counts it leaves.
template <class S, class Loop>
void count_in_lanes(const DistanceTerm<S>& term, const CountTile<S>& tile, const Loop& loop) {
  const auto last = static_cast<double>(term.map.count - 1);
  S rows[tile_queries] = {}, fractions[tile_queries] = {}, lost[tile_queries];
  for (Index i = 0; i < tile.queries; ++i) {
    const double count = tile.counts[i], row = count < last ? std::floor(count) : last;
    rows[i] = static_cast<S>(row);
    fractions[i] = static_cast<S>(count - row);
  }
  loop(CountLanes<S>{tile.keys, tile.queries, tile.gates.by_key(), tile.by_slot.by_key(),
                     static_cast<S>(last), static_cast<S>(term.gate_slope), rows, fractions, lost});
  for (Index i = 0; i < tile.queries; ++i)
    tile.counts[i] = rows[i] + std::max(double{fractions[i]} + lost[i], 0.0);
}

/// For one query of a tile that has its keys in the lanes.
template <class S>
void count_in_row(const DistanceTerm<S>& term, const CountTile<S>& tile, Index query, S offset) {
  S *scores = &tile.scores(query, 0), *gates = &tile.gates(query, 0);
  const S* by_slot = &tile.by_slot(query, 0);
  const Index last = term.map.count - 1;
  const auto add = [&](Index key, S value) {
    if (scores[key] > -infinity<S>) scores[key] += value;
  };
  double count = tile.counts[query];
  Index key = tile.keys - 1;
  if (count < static_cast<double>(last)) {
    simd::find_gates<S>(scores, gates, tile.keys, static_cast<S>(term.gate_slope), offset);
    for (; key >= 0 && (count += gates[key]) < static_cast<double>(last); --key) {
      const auto row = static_cast<Index>(count);
      const auto fraction = static_cast<S>(count - static_cast<double>(row));
      add(key, by_slot[row] + fraction * (by_slot[row + 1] - by_slot[row]));
    }
  }
  for (; key >= 0; --key) add(key, by_slot[last]);
  tile.counts[query] = count;
}

template <class S>
void add_by_count(const DistanceTerm<S>& term, const CountTile<S>& tile, const double* origins) {
  // A gate needs the score itself, with its origin.
  const auto offset_of = [&](Index query) {
    return static_cast<S>(term.gate_offset + (origins ? term.gate_slope * origins[query] : 0));
  };
  if (tile.scores.key_stride == 1) {
    for (Index i = 0; i < tile.queries; ++i) count_in_row(term, tile, i, offset_of(i));
  } else if (term.is_saturated(tile.counts, tile.queries)) {
    simd::add_rows<S>(tile.scores.by_key(), {&tile.by_slot(0, term.map.count - 1), 0}, tile.keys,
                      tile.queries);
  } else {
    S offsets[tile_queries] = {};
    for (Index i = 0; i < tile.queries; ++i) offsets[i] = offset_of(i);
    count_in_lanes(term, tile, [&](const CountLanes<S>& state) {
      simd::count_lanes<S>(tile.scores.by_key(), state, offsets);
    });
  }
}

template <class S>
void differentiate_counts(const DistanceTerm<S>& term, const CountTile<S>& tile, S* d_counts,
                          PairMatrix<S> d_by_slot) {
  if (!term.is_saturated(tile.counts, tile.queries)) {
    count_in_lanes(term, tile, [&](const CountLanes<S>& state) {
      simd::differentiate_count_lanes<S>(tile.scores.by_key(), state, d_counts, d_by_slot.by_key());
    });
  } else if (d_by_slot.data) {
    simd::add_column_sums<S>(&d_by_slot(0, term.map.count - 1), tile.scores.by_key(), tile.keys,
                             tile.queries);
  }
}

}  // namespace posenc::detail

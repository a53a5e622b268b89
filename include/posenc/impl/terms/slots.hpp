// Moves numbers between a tile's pairs and the table rows that their distances select. These two
// operations, with ordinary products, give the key and value vectors and all their gradients.
#pragma once

#include "posenc/detail/distance_term.hpp"

namespace posenc::detail {

static_assert(std::max(tile_keys, tile_queries) <= PlaceRuns::capacity);

template <bool gathers, class S>
class TileTransfer {
 public:
  TileTransfer(const PairBlock& pairs, PairMatrix<S> by_pair) : pairs_(pairs), by_pair_(by_pair) {}

  void run(const DistanceTerm<S>& term, PairMatrix<S> by_slot) const {
    // Bounding ids takes as long as the leaf does to find that a tile is clipped.
    if (by_pair_.query_stride == 1 && pairs_.key_positions.is_listed())
      return in_lanes(term, by_slot);
    const Interval distances = pairs_.distances(term.axis);
    if (term.map.clips(distances)) {
      const Index slot = term.map.slot_of(distances.min);
      if (slot < term.map.count) one_slot(by_slot.from(0, slot));
    } else if (by_pair_.query_stride == 1) {
      in_lanes(term, by_slot);
    } else {
      each_pair(term, by_slot);
    }
  }

 private:
  static void join(S& pair, S& slot) { (gathers ? pair : slot) = pair + slot; }

  /// Far from the diagonal, all of a tile is clipped to the same row.
  void one_slot(PairMatrix<S> by_slot) const {
    const PairMatrix<S> by_pair = by_pair_;
    const Index keys = pairs_.keys;
    if (by_pair.query_stride == 1) {
      const Rows<S> by_key = by_pair.by_key();
      if constexpr (gathers) {
        simd::add_rows<S>(by_key, {by_slot.data, 0}, keys, pairs_.queries);
      } else {
        simd::add_column_sums<S>(by_slot.data, by_key, keys, pairs_.queries);
      }
      return;
    }
    for (Index query = 0; query < pairs_.queries; ++query) {
      S slot = gathers ? by_slot(query, 0) : 0;
      for (Index key = 0; key < keys; ++key) join(by_pair(query, key), slot);
      if constexpr (!gathers) by_slot(query, 0) += slot;
    }
  }

  void in_lanes(const DistanceTerm<S>& term, PairMatrix<S> by_slot) const {
    simd::transfer_slots(gathers, by_pair_.by_key(), by_slot.by_key(),
                         PlaceRuns(pairs_.key_positions, pairs_.keys, term.axis),
                         PlaceRuns(pairs_.query_positions, pairs_.queries, term.axis), term.map);
  }

  void each_pair(const DistanceTerm<S>& term, PairMatrix<S> by_slot) const {
    for (Index key = 0; key < pairs_.keys; ++key) {
      for (Index query = 0; query < pairs_.queries; ++query) {
        join(by_pair_(query, key),
             by_slot(query, term.map.slot_of(pairs_.distance(query, key, term.axis))));
      }
    }
  }

  const PairBlock& pairs_;
  PairMatrix<S> by_pair_;
};

template <class S>
void gather_slots(const DistanceTerm<S>& term, const PairBlock& pairs, PairMatrix<S> by_slot,
                  PairMatrix<S> by_pair) {
  TileTransfer<true, S>(pairs, by_pair).run(term, by_slot);
}

template <class S>
void scatter_slots(const DistanceTerm<S>& term, const PairBlock& pairs, PairMatrix<S> by_slot,
                   PairMatrix<S> by_pair) {
  TileTransfer<false, S>(pairs, by_pair).run(term, by_slot);
}

}  // namespace posenc::detail

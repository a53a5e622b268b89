// A term in the key's content, as DeBERTa has. It is a term in the query's content with the roles
// swapped: a block of keys goes into the lanes, and is multiplied by just the rows that the tile's
// queries select for it. So nothing is kept from one tile to the next.
#pragma once

#include "posenc/detail/distance_term.hpp"

namespace posenc::detail {

template <class S>
class KeyContentTile {
 public:
  KeyContentTile(const DistanceTerm<S>& term, const PairBlock& pairs, const KeyContent<S>& content)
      : term_(term),
        pairs_(pairs),
        keys_(content.keys),
        scale_(static_cast<S>(term.scaled ? content.scale : 1)),
        arena_(content.scratch),
        room_(arena_, term.width, content.most_slots) {}

  void add(Rows<S> scores) {
    if (const Interval all = pairs_.distances(term_.axis); term_.map.clips(all)) {
      const Index slot = term_.map.slot_of(all.min);
      if (slot == term_.map.count) return;
      return simd::add_key_products<S>(scores, pairs_.keys, pairs_.queries, keys_,
                                       term_.rows()[slot], term_.width, scale_);
    }
    for_each_block([&](Index first, const PlaceRuns& queries, const PlaceRuns& keys,
                       const RowMap& map) {
      const Index count = keys.tokens;
      if (count % line_values<S> == 0 && term_.width % line_values<S> == 0) {
        simd::transpose<S>(keys_.from(first), room_.key_lanes, count, term_.width, {&scale_, 0});
      } else {
        simd::convert_rows<S, S>(keys_.from(first), room_.key_rows, count, term_.width);
        to_lanes(room_.key_rows, count, term_.width, scale_, room_.key_lanes);
      }
      simd::multiply(projection<S>(rows_of(map), term_.width, room_.key_lanes, room_.by_slot),
                     map.count, count);
      set_zero(room_.by_slot.from(map.count), map.slot_count() - map.count);
      set_zero(room_.by_query, padded<S>(pairs_.queries));
      simd::transfer_slots(true, room_.by_query, room_.by_slot, queries, keys, map);
      simd::transpose<S>(room_.by_query, room_.by_key, pairs_.queries, count, {&one, 0});
      simd::add_rows<S>(scores.from(first), room_.by_key, count, padded<S>(pairs_.queries));
    });
  }

  /// Adds to the keys' gradients. Calls add_to_table(map, weights, keys, how many), where the
  /// gradient of a row in use is the sum of its weights times those keys.
  template <class AddToTable>
  void differentiate(Rows<const S> d_scores, Rows<S> d_keys, const AddToTable& add_to_table) {
    const Index width = term_.width;
    for_each_block([&](Index first, const PlaceRuns& queries, const PlaceRuns& keys,
                       const RowMap& map) {
      const Index count = keys.tokens;
      simd::transpose<S>(d_scores.from(first), room_.by_query, count, pairs_.queries, {&scale_, 0});
      set_zero(room_.by_slot, map.slot_count());
      simd::transfer_slots(false, room_.by_query, room_.by_slot, queries, keys, map);
      set_zero(room_.key_lanes, padded<S>(width));
      simd::multiply(weighing<S>(rows_of(map), map.count, room_.by_slot, room_.key_lanes), width,
                     count);
      simd::transpose<S>(room_.key_lanes, room_.key_rows, width, count, {&one, 0});
      simd::add_rows<S>(d_keys.from(first), room_.key_rows, count, width);

      // Junk in a hidden key has a weight of zero, and must add nothing.
      simd::convert_rows<S, S>(keys_.from(first), room_.key_rows, count, width);
      for (Index i = 0; i < count; ++i) {
        if (!simd::all_finite<S>(room_.key_rows.from(i), 1, width))
          set_zero(room_.key_rows.from(i), 1);
      }
      add_to_table(map, room_.by_slot, room_.key_rows, count);
    });
  }

 private:
  static constexpr Index block = KeyContentScratch<S>::block;
  static constexpr S one = 1;

  Rows<const S> rows_of(const RowMap& map) const { return term_.values.from(map.first); }

  /// A product takes single rows slowly, so their number is rounded up where the table allows.
  void widen(RowMap& map) const {
    const RowMap& all = term_.map;
    map.count = std::min(round_up(map.count, 4), all.count);
    map.first = std::min(map.first, all.first + all.count - map.count);
  }

  /// Calls visit(its first key, the places of the queries and of its keys, the map) for each block
  /// that selects any row.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    // With both negated, a row's place less a lane's is still the key's less the query's.
    const PlaceRuns queries(pairs_.query_positions, pairs_.queries, term_.axis, -1);
    for (Index first = 0; first < pairs_.keys; first += block) {
      const PlaceRuns keys(pairs_.key_positions.from(first), std::min(block, pairs_.keys - first),
                           term_.axis, -1);
      RowMap map = term_.map.within(PairBlock::distances_between(keys.bounds, queries.bounds));
      if (map.count == 0) continue;
      if (map.rows) widen(map);
      visit(first, queries, keys, map);
    }
  }

  const DistanceTerm<S>& term_;
  const PairBlock& pairs_;
  Rows<const S> keys_;
  S scale_;
  Arena arena_;
  KeyContentScratch<S> room_;
};

template <class S>
void add_key_content(const DistanceTerm<S>& term, const PairBlock& pairs,
                     const KeyContent<S>& content, Rows<S> scores) {
  KeyContentTile<S>(term, pairs, content).add(scores);
}

}  // namespace posenc::detail

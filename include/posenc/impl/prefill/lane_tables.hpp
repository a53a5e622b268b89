// The distance tables of a tile of queries that lie in the lanes. Each query is multiplied once by
// the key vectors that its keys can select.
#pragma once

#include "posenc/impl/prefill/lane_tiles.hpp"
#include "posenc/impl/scores/steps.hpp"

namespace posenc::detail {

template <class S>
class LaneTables {
 public:
  LaneTables(Arena& arena, const EncodedCall<S>& call)
      : call_(call),
        content_rows_(take_rows<S>(arena, call.tables.widest)),
        content_lanes_(take_lanes<S>(arena, call.tables.widest)),
        by_key_slot_(take_lanes<S>(arena, call.tables.key_slots)),
        key_content_(KeyContentScratch<S>::take(arena, call.dim, call.tables.key_content_slots)) {}

  /// For the tiles that lie within this one.
  EIGEN_DONT_INLINE void load(const Sequence& sequence, const Tile& all) {
    call_.find_vectors(sequence, all, Vectors::of_keys, keys_);
    call_.find_vectors(sequence, all, Vectors::of_values, values_);
    const Index count = all.queries.size();
    keys_.for_each_slotted([&](const DistanceTerm<S>& term, Index first) {
      read_content(term, sequence, all);
      project(term, content_lanes_, count, by_key_slot_.from(first));
    });
  }

  const DistanceTerms<S>& keys() const { return keys_; }
  const DistanceTerms<S>& values() const { return values_; }

  KeyTables<S> for_tile(const LaneTile& tile, Rows<const S> keys_of_tile) const {
    return {keys_,
            grid_of(by_key_slot_).from(tile.lane),
            {keys_of_tile, call_.scale, call_.tables.key_content_slots, key_content_}};
  }

  /// Multiplies each of a term's rows by each lane.
  static void project(const DistanceTerm<S>& term, Rows<S> lanes, Index count, Rows<S> by_slot) {
    // The rows may lie too far apart for the processor to foresee them.
    constexpr Index size = sizeof(S), lead = 12;
    Lookahead ahead;
    ahead.haste = 1;
    if (term.values.stride > term.width && term.width >= line_values<S>) {
      ahead.add(term.rows()[std::min(lead, term.map.count)], term.values.stride * size,
                term.map.count - lead, term.width * size);
    }
    Product<S> product = projection<S>(term.rows(), term.width, lanes, by_slot);
    product.ahead = &ahead;
    simd::multiply(product, term.map.count, count);
    set_zero(by_slot.from(term.map.count), term.map.slot_count() - term.map.count);
  }

  /// Adds to each lane a term's rows, weighted.
  static void weigh(const DistanceTerm<S>& term, Rows<S> by_slot, Index count, Rows<S> sums) {
    // In blocks, whose weights stay in the first-level cache.
    for (Index row = 0; row < term.map.count; row += tile_keys) {
      simd::multiply(weighing<S>(term.rows().from(row), std::min(tile_keys, term.map.count - row),
                                 by_slot.from(row), sums),
                     term.width, count);
    }
  }

 private:
  void read_content(const DistanceTerm<S>& term, const Sequence& sequence, const Tile& all) const {
    const Index count = all.queries.size();
    const bool is_plain = term.content == Content::query && !term.offsets && !term.factor;
    if (is_plain && call_.q.template in_whole_squares<S>(count) == count) {
      const auto factor = static_cast<S>(term.factor_at(0, call_.scale));
      const Location first = sequence.query_location(all.head, all.queries.begin);
      return simd::transpose<S>(call_.q.template rows<const S>(first), content_lanes_, count,
                                term.width, {&factor, 0});
    }
    const Rows<S> rows{content_rows_.data, padded<S>(term.width)};
    call_.read_content(term, sequence, all.head, all.queries, rows);
    to_lanes<S>(rows, count, term.width, 1, content_lanes_);
  }

  const EncodedCall<S>& call_;
  Rows<S> content_rows_;
  Rows<S> content_lanes_;
  Rows<S> by_key_slot_;
  std::byte* key_content_;
  DistanceTerms<S> keys_;
  DistanceTerms<S> values_;
};

}  // namespace posenc::detail

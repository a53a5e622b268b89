// The distance tables of a decoding task, in which each query of each head is a row.
#pragma once

#include "posenc/impl/decode/key_lists.hpp"
#include "posenc/impl/scores/steps.hpp"

namespace posenc::detail {

template <class S>
class RowTables {
 public:
  RowTables(Arena& arena, const EncodedCall<S>& call, Index most_rows) : call_(call) {
    if (!call.uses(distance_table_stages)) return;
    const auto take = [&](Index width) {
      return Rows<S>{arena.take<S>({most_rows, padded<S>(width)}), padded<S>(width)};
    };
    content_ = take(call.tables.widest).data;
    packed_ = take(call.tables.widest).data;
    by_key_slot_ = take(call.tables.key_slots + line_values<S>);  // A product writes past its end.
    by_value_slot_ = take(call.tables.value_slots);
    list_ = arena.take<const std::byte*>({rows_at_once});
  }

  /// Multiplies the queries of these heads by the key vectors that these keys can select.
  EIGEN_DONT_INLINE void start(const Sequence& sequence, Range heads, Range keys) {
    sequence_ = &sequence;
    heads_ = heads;
    keys_ = keys;
    const Index count = sequence.queries.count;
    set_zero(by_value_slot_, heads.size() * count);
    for (Index member = 0; member < heads.size(); ++member) {
      const Rows<S> by_slot = by_key_slot_.from(member * count);
      terms_of(member, Vectors::of_keys).for_each_slotted([&](const auto& term, Index first) {
        const Rows<S> content{content_, padded<S>(term.width)};
        call_.read_content(term, sequence, heads.begin + member, {0, count}, content);
        for (Index row = 0; row < term.map.count; row += rows_at_once) {
          simd::score_stream<S, S>(stream_of(term, row), content, count,
                                   by_slot.from(0, first + row), packed_);
        }
        for (Index i = 0; i < count; ++i) by_slot[i][first + term.map.count] = 0;
      });
    }
  }

  KeyTables<S> key_tables(Index member) {
    if (call_.tables.key_slots == 0) return {terms_, {}};
    return {terms_of(member, Vectors::of_keys), grid(by_key_slot_, member)};
  }

  /// Follows a row's outputs when a new maximum shrinks them.
  void shrink(Index row, S keep) const {
    if (call_.tables.value_slots > 0)
      simd::scale_row(by_value_slot_[row], call_.tables.value_slots, keep);
  }

  void add_weights(Index member, const PairBlock& pairs, PairMatrix<S> weights) {
    terms_of(member, Vectors::of_values).scatter(pairs, weights, grid(by_value_slot_, member));
  }

  /// Adds the value vectors, by the weights that they have gathered.
  EIGEN_DONT_INLINE void finish(Rows<S> outputs) {
    const Index count = sequence_->queries.count;
    for (Index member = 0; member < heads_.size(); ++member) {
      terms_of(member, Vectors::of_values).for_each_slotted([&](const auto& term, Index first) {
        for (Index row = 0; row < term.map.count; row += rows_at_once) {
          simd::weigh_stream<S, S>(stream_of(term, row),
                                   by_value_slot_.from(member * count, first + row), count,
                                   outputs.from(member * count));
        }
      });
    }
  }

 private:
  static constexpr Index rows_at_once = 2048;

  /// Valid until the next call.
  const DistanceTerms<S>& terms_of(Index member, Vectors kind) {
    const Tile all{heads_.begin + member, {0, sequence_->queries.count}, keys_};
    call_.find_vectors(*sequence_, all, kind, terms_);
    return terms_;
  }

  PairMatrix<S> grid(Rows<S> rows, Index member) const {
    return {rows[member * sequence_->queries.count], rows.stride, 1};
  }

  Stream stream_of(const DistanceTerm<S>& term, Index row) const {
    return {list_rows(term.rows()[row], term.values.stride * Index{sizeof(S)},
                      std::min(rows_at_once, term.map.count - row), list_),
            term.width};
  }

  const EncodedCall<S>& call_;
  S* content_ = nullptr;
  S* packed_ = nullptr;
  Rows<S> by_key_slot_;
  Rows<S> by_value_slot_;
  const std::byte** list_ = nullptr;

  const Sequence* sequence_ = nullptr;
  Range heads_;
  Range keys_;
  DistanceTerms<S> terms_;
};

}  // namespace posenc::detail

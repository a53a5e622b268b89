// The backward pass through the distance tables, for one tile of queries. The gradients with
// respect to the scores are gathered by slot over a stretch of keys, and then go through each
// product once.
#pragma once

#include "posenc/impl/prefill/query_lanes.hpp"
#include "posenc/impl/terms/key_content.hpp"

namespace posenc::detail {

template <class S>
class LaneTableGradients {
 public:
  LaneTableGradients(Arena& arena, const EncodedCall<S>& call)
      : call_(call),
        d_by_key_slot_(take_lanes<S>(arena, call.tables.key_slots)),
        g_by_value_slot_(take_lanes<S>(arena, call.tables.value_slots)),
        p_by_value_slot_(take_lanes<S>(arena, call.tables.value_slots)),
        d_lanes_(take_lanes<S>(arena, call.tables.widest)),
        rows_(take_rows<S>(arena, call.tables.widest)),
        sums_(take_rows<S>(arena, std::max(call.tables.widest, call.value_dim))),
        counts_(arena.take<double>({call.tables.counts ? tile_queries : 0})),
        d_counts_(arena.take<S>({call.tables.counts ? tile_queries : 0})) {}

  /// Comes before each of the two passes that a count of gates takes.
  void start_counting(bool is_first_pass) {
    is_first_pass_ = is_first_pass;
    std::fill_n(counts_, tile_queries, 0.0);
    if (is_first_pass) std::fill_n(d_counts_, tile_queries, S{0});
  }

  /// Whether the gates of the keys that are left change nothing.
  bool has_counted(Index queries) const {
    bool is_saturated = true;
    tables_->keys().for_counted([&](const DistanceTerm<S>& term, Index) {
      is_saturated = term.is_saturated(counts_, queries);
    });
    return is_saturated;
  }

  /// In the second pass, it adds the gates' share to the gradients with respect to the scores.
  void take_in_counts(const LaneTile& tile, const KeyTables<S>& tables, Rows<S> d_scores) const {
    tables.terms.for_counted([&](const DistanceTerm<S>& term, Index first) {
      term.differentiate_count(
          term,
          {tile.queries.size(), tile.keys.size(), grid_of(d_scores), tables.gates,
           tables.by_slot.from(0, first), counts_ + tile.lane},
          d_counts_ + tile.lane,
          is_first_pass_ ? PairMatrix<S>{} : grid_of(d_by_key_slot_).from(tile.lane, first));
    });
  }

  /// `finder` is null if the tables are frozen. g is the gradient with respect to the outputs.
  void start(const LaneTables<S>& tables, const GradientFinder<S>* finder, Rows<S> g_lanes,
             Index queries) {
    tables_ = &tables;
    finder_ = finder;
    set_zero(d_by_key_slot_, tables.keys().slot_count());
    set_zero(p_by_value_slot_, tables.values().slot_count());
    tables.values().for_each_slotted([&](const DistanceTerm<S>& term, Index first) {
      LaneTables<S>::project(term, g_lanes, queries, g_by_value_slot_.from(first));
    });
  }

  /// Adds the value vectors' share of dP.
  void add_value_products(const LaneTile& tile, const PairBlock& pairs, Rows<S> d_weights) const {
    tables_->values().gather(pairs, grid_of(g_by_value_slot_).from(tile.lane), grid_of(d_weights));
  }

  /// `d_keys` are the sums for the tile's keys.
  void take_in(const LaneTile& tile, const PairBlock& pairs, const KeyContent<S>& content,
               Rows<S> weights, Rows<S> d_scores, Rows<S> d_keys) const {
    tables_->keys().scatter(pairs, grid_of(d_scores), grid_of(d_by_key_slot_).from(tile.lane));
    if (finder_)
      tables_->values().scatter(pairs, grid_of(weights), grid_of(p_by_value_slot_).from(tile.lane));
    for (const DistanceTerm<S>& term : tables_->keys()) {
      if (term.content != Content::key) continue;
      KeyContentTile<S>(term, pairs, content)
          .differentiate(d_scores, d_keys,
                         [&](const RowMap& map, Rows<S> by_slot, Rows<S> keys, Index count) {
                           add_to_table(term, map, by_slot, keys, count);
                         });
    }
  }

  /// Adds to the gradients with respect to the queries, their data and the tables. A query whose
  /// log-sum-exp is given as infinite saw nothing.
  void finish(const QueryTile& job, const S* log_sums, Rows<S> g_rows, Rows<S> d_queries,
              Rows<double> d_data) const {
    const Sequence& sequence = job.unit->sequence;
    const Index count = job.queries.size();
    tables_->values().for_each_slotted([&](const DistanceTerm<S>& term, Index first) {
      add_to_table(term, term.map, p_by_value_slot_.from(first), g_rows, count);
    });
    tables_->keys().for_each_slotted([&](const DistanceTerm<S>& term, Index first) {
      const Rows<S> by_slot = d_by_key_slot_.from(first);
      differentiate_content(term, job, by_slot);
      if (term.content == Content::query) simd::add_rows<S>(d_queries, rows_, count, term.width);
      for (Index i = 0; term.content == Content::query_data && i < count; ++i) {
        for (Index c = 0; c < term.width; ++c) d_data[i][c] += rows_[i][c];
      }
      if (term.offsets && learns(*term.offsets)) {
        const Index head = call_.first_head + job.head;
        simd::add_column_sums<S>(
            (*finder_)(*term.offsets, {{head, head + 1}, {0, term.width}}).data, rows_, count,
            term.width);
      }
      if (!learns(*term.table)) return;
      call_.read_content(term, sequence, job.head, job.queries, rows_);
      for (Index i = 0; i < count; ++i) {
        if (log_sums[i] == infinity<S>) set_zero(rows_.from(i), 1);
      }
      add_to_table(term, term.map, by_slot, rows_, count);
    });
  }

 private:
  bool learns(const Table<S>& table) const { return finder_ && finder_->learns(table); }

  /// Leaves the gradient with respect to a term's content in rows_.
  void differentiate_content(const DistanceTerm<S>& term, const QueryTile& job,
                             Rows<S> by_slot) const {
    const S one = 1;
    set_zero(d_lanes_, padded<S>(term.width));
    LaneTables<S>::weigh(term, by_slot, job.queries.size(), d_lanes_);
    simd::transpose<S>(d_lanes_, rows_, term.width, job.queries.size(), {&one, 0});
    call_.scale_content(term, job.unit->sequence, job.queries, rows_);
  }

  /// Each row in use gains the sum of by_slot[its slot][i] * rows[i].
  void add_to_table(const DistanceTerm<S>& term, const RowMap& map, Rows<S> by_slot, Rows<S> rows,
                    Index count) const {
    if (!learns(*term.table) || map.count == 0) return;
    const Rows<S> gradient = (*finder_)(*term.table, table_block(term, map));
    // Through padded scratch, as a table's rows are not padded.
    for (Index first = 0; first < map.count; first += tile_queries) {
      const Index some = std::min(tile_queries, map.count - first);
      Product<S> product = summing_over_lanes<S>(by_slot.from(first), count, rows, sums_);
      product.accumulate = false;
      simd::multiply(product, some, term.width);
      simd::add_rows<S>(gradient.from(first), sums_, some, term.width);
    }
  }

  const EncodedCall<S>& call_;
  Rows<S> d_by_key_slot_;
  Rows<S> g_by_value_slot_;
  Rows<S> p_by_value_slot_;
  Rows<S> d_lanes_;
  Rows<S> rows_;
  Rows<S> sums_;
  double* counts_;
  S* d_counts_;
  bool is_first_pass_ = false;
  const LaneTables<S>* tables_ = nullptr;
  const GradientFinder<S>* finder_ = nullptr;
};

}  // namespace posenc::detail

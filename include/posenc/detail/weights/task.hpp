// The scores of some queries against all their keys, from prefill's tiles. They are gathered in one
// row for each query, so the softmax needs no running maximum.
#pragma once

#include "posenc/detail/prefill/query_lanes.hpp"

namespace posenc::detail {

template <class S>
class WeightsTask {
 public:
  WeightsTask(Arena& arena, const EncodedCall<S>& call, Index most_keys)
      : call_(call),
        queries_(arena, call),
        rows_(take_rows<S>(arena, most_keys + line_values<S>)),
        tile_rows_(take_rows<S>(arena, tile_keys)) {}

  /// Returns a row for each query, over the keys of its sequence.
  Rows<S> run(const QueryTile& job, const KeyPanel<S>& panel, bool wants_scores) {
    const Index count = job.queries.size(), keys = job.unit->sequence.keys.count;
    gather_scores(job, panel);
    for (Index i = 0; i < count; ++i) {
      if (wants_scores) {
        if (queries_.origin() != 0) shift(rows_[i], keys, queries_.origin());
      } else {
        softmax(rows_[i], keys, job.head);
      }
    }
    if (call_.drops && !wants_scores) {
      apply_dropout<S>(call_, job.unit->sequence, {job.head, job.queries, {0, keys}},
                       {rows_.data, rows_.stride, 1});
    }
    return rows_;
  }

 private:
  static void shift(S* scores, Index keys, double by) {
    for (Index key = 0; key < keys; ++key) scores[key] = static_cast<S>(scores[key] + by);
  }

  void gather_scores(const QueryTile& job, const KeyPanel<S>& panel) {
    const Index count = job.queries.size(), keys = job.unit->sequence.keys.count;
    for (Index i = 0; i < count; ++i) std::fill_n(rows_[i], keys, -infinity<S>);
    queries_.load(job, false);
    const auto gather = [&](const LaneTile& tile) {
      const double old_origin = queries_.origin();
      queries_.ahead().clear();
      queries_.look_past(tile, panel);
      queries_.multiply_keys(tile, panel);
      queries_.add_terms(tile, panel);
      const bool moved = old_origin != queries_.origin() && old_origin != BiasAdder<S>::no_origin;
      for (Index i = 0; moved && i < count; ++i)
        shift(rows_[i], keys, old_origin - queries_.origin());
      const S one = 1;
      simd::transpose<S>(queries_.scores(tile), tile_rows_, tile.keys.size(), tile.queries.size(),
                         {&one, 0});
      simd::convert_rows<S, S>(tile_rows_, rows_.from(tile.lane, tile.keys.begin),
                               tile.queries.size(), tile.keys.size());
    };
    queries_.walk([](Range) { return false; }, gather);
  }

  void softmax(S* scores, Index keys, Index head) const {
    const S maximum = simd::largest_of(scores, keys, no_maximum<S>);
    double sum = simd::exponentiate_row(scores, keys, maximum);
    if (sum == 0) return;
    if (call_.options.sinks)
      sum += std::exp(call_.options.sinks[head] - (queries_.origin() + maximum));
    simd::scale_row(scores, keys, static_cast<S>(1 / sum));
  }

  const EncodedCall<S>& call_;
  QueryLanes<S> queries_;
  Rows<S> rows_;
  Rows<S> tile_rows_;
};

}  // namespace posenc::detail

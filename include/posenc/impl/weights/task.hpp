// The scores of some queries against all their keys, from prefill's tiles. They are gathered in one
// row for each query, so the softmax needs no running maximum.
#pragma once

#include "posenc/impl/prefill/query_lanes.hpp"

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
    const Index keys = job.unit->sequence.keys.count;
    queries_.load(job, false);
    gather_scores(job, panel);
    if (wants_scores) return rows_;
    if (!softmax(job) && queries_.find_origins()) {
      gather_scores(job, panel);
      softmax(job);
    }
    if (call_.drops) {
      apply_dropout<S>(call_, job.unit->sequence, {job.head, job.queries, {0, keys}},
                       {rows_.data, rows_.stride, 1});
    }
    return rows_;
  }

 private:
  void gather_scores(const QueryTile& job, const KeyPanel<S>& panel) {
    const Index count = job.queries.size(), keys = job.unit->sequence.keys.count;
    for (Index i = 0; i < count; ++i) std::fill_n(rows_[i], keys, -infinity<S>);
    queries_.for_each_scored(panel, [&](const LaneTile& tile) {
      const S one = 1;
      simd::transpose<S>(queries_.scores(tile), tile_rows_, tile.keys.size(), tile.queries.size(),
                         {&one, 0});
      simd::convert_rows<S, S>(tile_rows_, rows_.from(tile.lane, tile.keys.begin),
                               tile.queries.size(), tile.keys.size());
    });
  }

  /// Returns false if some query may need an origin.
  bool softmax(const QueryTile& job) const {
    const Index keys = job.unit->sequence.keys.count;
    const ConstReals& sinks = call_.options.sinks;
    bool is_precise = true;
    for (Index i = 0; i < job.queries.size(); ++i) {
      const S maximum = simd::largest_of(rows_[i], keys, no_maximum<S>);
      const SoftmaxSum row{maximum, simd::exponentiate_row(rows_[i], keys, maximum),
                           queries_.origin(i)};
      if (row.sum == 0) continue;
      is_precise &= !may_need_origin(maximum, row.sum);
      const double total = row.sum + (sinks ? row.weight_of(sinks[job.head]) : 0);
      simd::scale_row(rows_[i], keys, static_cast<S>(1 / total));
    }
    return is_precise;
  }

  const EncodedCall<S>& call_;
  QueryLanes<S> queries_;
  Rows<S> rows_;
  Rows<S> tile_rows_;
};

}  // namespace posenc::detail

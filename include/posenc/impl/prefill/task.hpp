// The kernel for many queries: FlashAttention's tiling, with the queries in the vector lanes.
//
// A task takes 64 queries through their keys, 96 at a time, keeping for each query a running
// maximum, a sum of weights and a weighted sum of values. For each tile of keys it forms S = K Q^T,
// turns S into weights P in place, and adds V^T P to the outputs. Q^T, S and the outputs have one
// lane for each query, so both products broadcast K and V from where they lie, and the softmax
// never sums across a vector.
//
// At width 128 in float, Q^T and the outputs take 40 KiB each and S takes 30 KiB, so a task's own
// data stays in the first two levels of cache. K and V stream past once for each task. Each of
// their values serves 64 multiply-adds, so arithmetic sets the pace, as long as the products
// prefetch what comes next: the next tile, and near the end the outputs and the next task's first
// inputs.
#pragma once

#include <optional>
#include <utility>

#include "posenc/impl/prefill/query_lanes.hpp"
#include "posenc/impl/scores/skipping.hpp"

namespace posenc::detail {

template <class S>
class PrefillTask {
 public:
  PrefillTask(Arena& arena, const EncodedCall<S>& call)
      : call_(call),
        queries_(arena, call),
        outputs_(take_lanes<S>(arena, call.value_dim)),
        output_rows_(take_rows<S>(arena, call.value_dim)),
        by_value_slot_(take_lanes<S>(arena, call.tables.value_slots)),
        softmax_{.maxima = arena.take<S>({tile_queries}),
                 .sums = arena.take<S>({tile_queries}),
                 .keep = arena.take<S>({tile_queries})},
        norms_(arena.take<S>({tile_queries})) {}

  static bool skips(const EncodedCall<S>& call) {
    return call.has_bound() && call.options.skip_negligible;
  }

  /// `next` is what this thread will probably take next, and `next_panel` its panel.
  void run(const QueryTile& job, KeyPanel<S>& panel, const AnyView& out, const QueryTile& next,
           const KeyPanel<S>& next_panel) {
    queries_.load(job, skips(call_));
    if (is_short(panel) && attend_whole(job, panel, out, next, next_panel)) return;
    if (!queries_.seen().empty() &&
        surely_needs_origins(call_, job.unit->sequence,
                             {job.head, job.queries, queries_.seen().hull()}))
      queries_.find_origins();
    do {
      attend_to_all(job, panel, out, next, next_panel);
    } while (lacks_origins(job.queries.size()) && queries_.find_origins());
    finish(job.place(), job.queries.size(), out);
  }

 private:
  const DistanceTerms<S>& value_terms() const { return queries_.tables().values(); }

  void attend_to_all(const QueryTile& job, KeyPanel<S>& panel, const AnyView& out,
                     const QueryTile& next, const KeyPanel<S>& next_panel) {
    start(job.queries);
    panel.fill_to(std::min(queries_.seen().end, job.unit->sequence.diagonal + job.queries.end));
    queries_.clear_ahead();
    // Asked for any sooner, the next task's memory would be evicted again before it is used.
    Index keys_until_handover = std::max<Index>(queries_.seen().size() - 3 * tile_keys / 2, 0);
    const bool skipping = skips(call_);
    const auto skip = [&](Range keys) {
      if (!skipping) return false;
      panel.fill_to(keys.end);
      return can_skip({job.head, job.queries, keys}, panel.norm_bound(keys));
    };
    const auto visit = [&](const LaneTile& tile) {
      panel.fill_to(tile.keys.end);
      if (keys_until_handover >= 0 && (keys_until_handover -= tile.keys.size()) < 0)
        look_ahead(job, out, next, next_panel);
      queries_.look_past(tile, panel);
      attend(tile, panel, job.queries.size());
    };
    queries_.for_each_stretch([&](const SeenKeys& keys) {
      set_zero(by_value_slot_, value_terms().slot_count());
      queries_.walk(keys, skip, visit);
      add_value_vectors(job.queries.size());
    });
  }

  /// Whether one tile holds all the keys, and no band cuts it.
  bool is_short(const KeyPanel<S>& panel) const {
    const SeenKeys& keys = queries_.seen();
    return !keys.empty() && keys.size() <= tile_keys && keys.front.empty() &&
           queries_.all_reach(keys) && call_.value_dim % line_values<S> == 0 &&
           !call_.uses(distance_table_stages) && !panel.int16(keys);
  }

  /// A short head needs no online softmax. Its outputs have their channels in the lanes, so they
  /// need no transposing, and no lane is wasted on them. Returns false, with nothing written, if
  /// the queries need origins or a hidden value is not finite.
  bool attend_whole(const QueryTile& job, KeyPanel<S>& panel, const AnyView& out,
                    const QueryTile& next, const KeyPanel<S>& next_panel) {
    const LaneTile tile = queries_.whole_tile();
    const Index count = job.queries.size(), keys = tile.keys.size(), width = call_.value_dim;
    if (tile.coverage == Coverage::none) return false;
    panel.fill_to(tile.keys.end);
    // It does little with each byte, so it must prefetch faster.
    queries_.ahead().clear(/*doublings=*/2);
    look_ahead(job, out, next, next_panel);
    queries_.multiply_keys(tile, panel);
    queries_.add_terms(tile, panel);
    const Rows<S> weights = queries_.scores(tile);
    const Rows<const S> values = panel.values().from(tile.keys.begin);
    simd::softmax_lanes(weights, keys, count, softmax_);
    if (lacks_origins(count) || (queries_.hides_any() && !simd::all_finite(values, keys, width)))
      return false;
    queries_.drop(tile, weights);
    if (call_.options.log_sum_exp || call_.options.sinks) {
      // A sink takes its share of the weights.
      S* shares = final_factors(job.place(), count);
      for (Index i = 0; i < count; ++i) shares[i] *= softmax_.sums[i];
      if (call_.options.sinks) simd::scale_columns(weights, keys, count, shares);
    }
    const bool direct = out.holds<S>();
    simd::multiply<S>({.c = direct ? out.rows<S>(job.place()) : output_rows_,
                       .a = weights.data,
                       .a_row_stride = 1,
                       .a_step_stride = weights.stride,
                       .b = values,
                       .steps = keys,
                       .ahead = &queries_.ahead()},
                      count, width);
    if (!direct) out.write(job.place(), count, output_rows_);
    return true;
  }

  bool lacks_origins(Index queries) const {
    if (!adds_bias(call_) || queries_.has_origins()) return false;
    for (Index i = 0; i < queries; ++i) {
      if (may_need_origin(softmax_.maxima[i], softmax_.sums[i])) return true;
    }
    return false;
  }

  void start(Range queries) {
    has_outputs_ = false;
    std::fill_n(softmax_.maxima, tile_queries, no_maximum<S>);
    std::fill_n(softmax_.sums, tile_queries, S{0});
    if (!skips(call_) || queries_.seen().empty()) return;
    negligible_.emplace(call_, queries_.seen().count());
    simd::bound_norms<S>(queries_.rows(0), queries.size(), call_.dim, norms_);
  }

  /// What no tile of keys will ask for: the outputs, and all that the next task starts with.
  void look_ahead(const QueryTile& job, const AnyView& out, const QueryTile& next,
                  const KeyPanel<S>& next_panel) {
    Lookahead& ahead = queries_.ahead();
    if (next.unit) {
      const Index first = next_panel.filled();
      const Index end = queries_.sees_alike(next)
                            ? queries_.seen().end
                            : Visibility(call_, next.unit->sequence).keys_for_any(next.queries).end;
      if (next.unit != job.unit || first >= queries_.seen().end)
        next_panel.look_ahead({first, std::min(end, first + tile_keys)}, 0, ahead);
      call_.q.look_ahead(next.place(), next.queries.size(), ahead);
    }
    out.look_ahead(job.place(), job.queries.size(), ahead);
  }

  void clear_outputs() {
    set_zero(outputs_, call_.value_dim);
    has_outputs_ = true;
  }

  SoftmaxSum sum_of(Index lane) const {
    return {softmax_.maxima[lane], softmax_.sums[lane], queries_.origin(lane)};
  }

  bool can_skip(const Tile& tile, double key_norm) const {
    const PairBlock pairs = queries_.pairs(tile);
    const double bound = call_.score_bound(queries_.sequence(), tile, pairs.distances());
    for (Index i = 0; i < pairs.queries; ++i) {
      if (!(*negligible_)(norms_[i] * std::abs(call_.scale) * key_norm, bound, sum_of(i).log()))
        return false;
    }
    return true;
  }

  void attend(const LaneTile& tile, const KeyPanel<S>& panel, Index queries) {
    queries_.multiply_keys(tile, panel);
    queries_.add_terms(tile, panel);
    const Rows<S> weights = queries_.scores(tile);
    const SoftmaxLanes<S> softmax = softmax_.from(tile.lane);
    simd::exponentiate_lanes(weights, tile.keys.size(), tile.queries.size(), softmax);
    queries_.drop(tile, weights);
    if (!has_outputs_ && tile.queries.size() < queries) clear_outputs();
    queries_.weigh_values(tile, panel, outputs_,
                          {.exist = std::exchange(has_outputs_, true), .factors = softmax.keep});
    if (call_.tables.value_slots == 0) return;
    simd::scale_columns(by_value_slot_.from(0, tile.lane), value_terms().slot_count(),
                        tile.queries.size(), softmax.keep);
    value_terms().scatter(queries_.pairs(tile), grid_of(weights),
                          grid_of(by_value_slot_).from(tile.lane));
  }

  void add_value_vectors(Index queries) {
    value_terms().for_each_slotted([&](const DistanceTerm<S>& term, Index slot) {
      if (!has_outputs_) clear_outputs();
      LaneTables<S>::weigh(term, by_value_slot_.from(slot), queries, outputs_);
    });
  }

  /// What each query's sums are multiplied by. It also writes their log-sum-exps.
  S* final_factors(Location first, Index count) {
    S* factors = softmax_.keep;
    if (call_.options.log_sum_exp || call_.options.sinks) {
      for (Index i = 0; i < count; ++i)
        factors[i] = static_cast<S>(
            finish_row(call_, {first.batch, first.head, first.token + i}, sum_of(i)));
    } else {
      for (Index i = 0; i < count; ++i)
        factors[i] = softmax_.sums[i] == 0 ? 0 : 1 / softmax_.sums[i];
    }
    std::fill(factors + count, factors + padded<S>(count), S{0});
    return factors;
  }

  void finish(Location first, Index count, const AnyView& out) {
    if (!has_outputs_) clear_outputs();
    const Index width = call_.value_dim;
    set_zero(outputs_.from(width), padded<S>(width) - width);
    const S* factors = final_factors(first, count);
    const Index direct = out.in_whole_squares<S>(count);
    if (direct > 0) simd::transpose<S>(outputs_, out.rows<S>(first), width, direct, {factors, 1});
    if (direct == count) return;
    simd::transpose<S>(outputs_.from(0, direct), output_rows_, width, count - direct,
                       {factors + direct, 1});
    out.write({first.batch, first.head, first.token + direct}, count - direct, output_rows_);
  }

  const EncodedCall<S>& call_;
  QueryLanes<S> queries_;
  Rows<S> outputs_;
  Rows<S> output_rows_;
  Rows<S> by_value_slot_;
  SoftmaxLanes<S> softmax_;
  S* norms_;
  std::optional<NegligibleKeys<S>> negligible_;
  bool has_outputs_ = false;  // The first tile overwrites them, which saves clearing them.
};

}  // namespace posenc::detail

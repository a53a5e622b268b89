// The kernel for many queries: FlashAttention's tiling, with the queries in the vector lanes.
//
// A task takes 64 queries through their keys, 96 at a time, keeping for each query a running
// maximum, a sum of weights and a weighted sum of values. For each tile of keys it forms S = K Q^T,
// turns S into weights P in place, and adds V^T P to the outputs. Q^T, S and the outputs have one
// lane for each query, so both products broadcast K and V from where they lie, and the softmax
// never sums across a vector.
//
// At width 128 in float, Q^T and the outputs take 40 KiB each and S takes 30 KiB, so a task's own
// data stays in the first two levels of cache. K and V stream past once for each task, prefetched a
// tile ahead. Each of their values serves 64 multiply-adds, so arithmetic sets the pace, not
// memory.
#pragma once

#include "posenc/detail/prefill/query_lanes.hpp"
#include "posenc/detail/scores/skipping.hpp"

namespace posenc::detail {

template <class S>
class PrefillTask {
 public:
  PrefillTask(Arena& arena, const EncodedCall<S>& call)
      : call_(call),
        queries_(arena, call),
        outputs_(take_lanes<S>(arena, call.value_dim)),
        output_rows_(take_rows<S>(arena, call.value_dim)),
        by_value_row_(take_lanes<S>(arena, call.value_table_rows)),
        softmax_{.maxima = arena.take<S>({tile_queries}),
                 .sums = arena.take<S>({tile_queries}),
                 .keep = arena.take<S>({tile_queries})},
        norms_(arena.take<S>({tile_queries})) {}

  static bool skips(const EncodedCall<S>& call) {
    return call.has_bound() && call.options.skip_negligible;
  }

  void run(Bfloat16Product<S> bfloat16_product, const KeyPanels<S>& panels, const Unit& unit,
           Index head, Range queries, const AnyView& out) {
    queries_.use(bfloat16_product);
    queries_.load(unit, head, queries, out);
    start(queries);
    const NegligibleKeys<S> negligible(call_, queries_.seen().size());
    const bool skipping = skips(call_);
    queries_.walk(
        [&](Range keys) {
          return skipping &&
                 can_skip({head, queries, keys}, panels.norm_bound(unit, keys), negligible);
        },
        [&](const LaneTile& tile) { attend(tile, panels, unit); });
    finish(unit.sequence.query_place(head, queries.begin), queries.size(), out);
  }

 private:
  void start(Range queries) {
    set_zero(outputs_, padded<S>(call_.value_dim));
    set_zero(by_value_row_, queries_.value_terms().rows());
    std::fill_n(softmax_.maxima, tile_queries, no_maximum<S>);
    std::fill_n(softmax_.sums, tile_queries, S{0});
    if (!skips(call_) || queries_.seen().empty()) return;
    for (Index i = 0; i < queries.size(); ++i)
      norms_[i] = simd::norm_bound(queries_.rows(0)[i], call_.dim);
  }

  SoftmaxSum sum_of(Index lane) const {
    return {queries_.origin() + softmax_.maxima[lane], softmax_.sums[lane]};
  }

  bool can_skip(const Tile& tile, double key_norm, const NegligibleKeys<S>& negligible) const {
    const PairBlock pairs = queries_.pairs(tile);
    const double bound = call_.hooks.score_bound({pairs.head, pairs.distances()});
    for (Index i = 0; i < pairs.queries; ++i) {
      if (!negligible(norms_[i] * key_norm, bound, sum_of(i).log())) return false;
    }
    return true;
  }

  void attend(const LaneTile& tile, const KeyPanels<S>& panels, const Unit& unit) {
    const double old_origin = queries_.origin();
    queries_.multiply_keys(tile, panels);
    queries_.add_terms(tile);
    if (queries_.origin() != old_origin) {
      for (Index i = 0; i < tile_queries; ++i) {
        softmax_.maxima[i] = rebased(softmax_.maxima[i], old_origin, queries_.origin());
      }
    }
    const Rows<S> weights = queries_.scores(tile);
    const SoftmaxLanes<S> softmax = softmax_.from(tile.lane);
    simd::exponentiate_lanes(weights, tile.keys.size(), tile.queries.size(), softmax);
    simd::scale_lanes(by_value_row_.from(0, tile.lane), queries_.value_terms().rows(),
                      tile.queries.size(), softmax.keep);
    queries_.weigh_visible(tile, panels.values(unit), call_.value_dim, weights, outputs_,
                           softmax.keep);
    scatter_rows(queries_.value_terms(), queries_.pairs(tile), grid_of(weights),
                 grid_of(by_value_row_).from(tile.lane));
  }

  void finish(Place first, Index count, const AnyView& out) const {
    queries_.weigh_terms(queries_.value_terms(), by_value_row_, outputs_);
    S factors[tile_queries] = {};
    for (Index i = 0; i < count; ++i) {
      const Place query{first.batch, first.head, first.token + i};
      factors[i] = static_cast<S>(finish_row(call_, query, sum_of(i)));
    }
    simd::scale_lanes(outputs_, call_.value_dim, count, factors);
    simd::transpose<S>(outputs_, output_rows_, call_.value_dim, count);
    out.write(first, count, output_rows_);
  }

  const EncodedCall<S>& call_;
  QueryLanes<S> queries_;
  Rows<S> outputs_;
  Rows<S> output_rows_;
  Rows<S> by_value_row_;
  SoftmaxLanes<S> softmax_;
  S* norms_;
};

}  // namespace posenc::detail

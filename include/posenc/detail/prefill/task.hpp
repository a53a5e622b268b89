// The kernel for many queries. A task takes one tile of queries through all its keys, keeping for
// each query a running maximum, a sum of weights and a weighted sum of values.
#pragma once

#include "posenc/detail/prefill/query_lanes.hpp"

namespace posenc::detail {

template <class S>
class PrefillTask {
 public:
  PrefillTask(Arena& arena, const Problem<S>& problem)
      : problem_(problem),
        queries_(arena, problem),
        outputs_(take_lanes<S>(arena, problem.value_dim)),
        output_rows_(take_rows<S>(arena, problem.value_dim)),
        by_value_row_(take_lanes<S>(arena, problem.value_vector_rows)),
        softmax_{.maxima = arena.take<S>({tile_queries}),
                 .sums = arena.take<S>({tile_queries}),
                 .keep = arena.take<S>({tile_queries})},
        norms_(arena.take<S>({tile_queries})) {}

  static bool skips(const Problem<S>& problem) {
    return problem.has_bound() && problem.options.skip_negligible;
  }

  void run(Bfloat16Product<S> bfloat16_product, const KeyPanels<S>& panels, Index slot,
           const Unit& unit, Index head, Range queries, const Tensor& out) {
    queries_.use(bfloat16_product);
    queries_.load(unit, head, queries, out);
    start(queries);
    const NegligibleKeys<S> negligible(problem_, queries_.seen().size());
    const bool skipping = skips(problem_);
    queries_.walk(
        [&](Range keys) {
          return skipping &&
                 can_skip({head, queries, keys}, panels.norm_bound(slot, keys), negligible);
        },
        [&](const LaneTile& tile) { attend(tile, panels, slot, unit); });
    finish(unit.sequence.query_place(head, queries.begin), queries.size(), out);
  }

 private:
  void start(Range queries) {
    set_zero(outputs_, padded<S>(problem_.value_dim));
    set_zero(by_value_row_, queries_.value_terms().rows());
    std::fill_n(softmax_.maxima, tile_queries, no_maximum<S>);
    std::fill_n(softmax_.sums, tile_queries, S{0});
    if (!skips(problem_) || queries_.seen().empty()) return;
    for (Index i = 0; i < queries.size(); ++i)
      norms_[i] = simd::norm_of(queries_.rows(0)[i], problem_.dim);
  }

  SoftmaxSum sum_of(Index lane) const {
    return {queries_.origin() + softmax_.maxima[lane], softmax_.sums[lane]};
  }

  bool can_skip(const Tile& tile, double key_norm, const NegligibleKeys<S>& negligible) const {
    const PairBlock pairs = queries_.pairs(tile);
    const double bound = problem_.hooks.score_bound({pairs.head, pairs.distances()});
    for (Index i = 0; i < pairs.queries; ++i) {
      if (!negligible(norms_[i] * key_norm, bound, sum_of(i).log())) return false;
    }
    return true;
  }

  void attend(const LaneTile& tile, const KeyPanels<S>& panels, Index slot, const Unit& unit) {
    const double old_origin = queries_.origin();
    queries_.multiply_keys(tile, panels, slot);
    queries_.add_terms(tile);
    for (Index i = 0; queries_.origin() != old_origin && i < tile_queries; ++i) {
      softmax_.maxima[i] = rebased(softmax_.maxima[i], old_origin, queries_.origin());
    }
    const Rows<S> weights = queries_.scores(tile);
    const SoftmaxLanes<S> softmax = softmax_.from(tile.lane);
    simd::exponentiate_lanes(weights, tile.keys.size(), tile.queries.size(), softmax);
    simd::scale_lanes(by_value_row_.from(0, tile.lane), queries_.value_terms().rows(),
                      tile.queries.size(), softmax.keep);
    queries_.weigh_visible(tile, panels.values(slot, unit), problem_.value_dim, weights, outputs_,
                           softmax.keep);
    scatter_rows(queries_.value_terms(), queries_.pairs(tile), grid_of(weights),
                 grid_of(by_value_row_).from(tile.lane));
  }

  void finish(Place first, Index count, const Tensor& out) const {
    queries_.weigh_terms(queries_.value_terms(), by_value_row_, outputs_);
    S factors[tile_queries] = {};
    for (Index i = 0; i < count; ++i) {
      const Place query{first.batch, first.head, first.token + i};
      factors[i] = static_cast<S>(finish_row(problem_, query, sum_of(i)));
    }
    simd::scale_lanes(outputs_, problem_.value_dim, count, factors);
    simd::transpose<S>(outputs_, output_rows_, problem_.value_dim, count);
    out.write(first, count, output_rows_);
  }

  const Problem<S>& problem_;
  QueryLanes<S> queries_;
  Rows<S> outputs_;
  Rows<S> output_rows_;
  Rows<S> by_value_row_;
  SoftmaxLanes<S> softmax_;
  S* norms_;
};

/// Runs the sequences that have more than `few` queries.
template <class S>
class Prefill {
 public:
  Prefill(Arena& arena, const Problem<S>& problem, Longest longest, Index few, Index workers)
      : problem_(problem),
        few_(few),
        workers_(workers),
        units_(problem.sequences * problem.kv_heads),
        tiles_(ceil_div(longest.queries, tile_queries)),
        slots_(wave_size()),
        panels_(arena, problem, slots_, longest.keys, PrefillTask<S>::skips(problem)),
        tasks_(arena, workers, problem) {}

  void run(Bfloat16Product<S> bfloat16_product, const Tensor& out) const {
    const Executor& executor = problem_.options.executor;
    const Index per_slot = tiles_ * problem_.group;
    for (Index first = 0; first < units_; first += slots_) {
      const Index slots = std::min(slots_, units_ - first);
      parallel_for(executor, workers_, slots * panels_.tasks(), [&](Index task, Index) {
        const Index slot = task / panels_.tasks();
        const Unit unit(problem_, first + slot);
        if (unit.sequence.queries.count > few_) panels_.prepare(slot, unit, task % panels_.tasks());
      });
      parallel_for(executor, workers_, slots * per_slot, [&](Index task, Index worker) {
        const Index slot = task / per_slot;
        const Unit unit(problem_, first + slot);
        const Index count = unit.sequence.queries.count;
        // The last queries see the most keys, so they start first and the threads end together.
        const Index begin = (tiles_ - 1 - task % per_slot / problem_.group) * tile_queries;
        if (count <= few_ || begin >= count) return;
        const Index head = unit.kv_head * problem_.group + task % problem_.group;
        tasks_.make(worker, problem_)
            .run(bfloat16_product, panels_, slot, unit, head,
                 {begin, std::min(count, begin + tile_queries)}, out);
      });
    }
  }

 private:
  /// Enough slots to give each worker many tasks, while all their panels stay within the size of K.
  Index wave_size() const {
    const Index copies = KeyPanels<S>::copies(problem_);
    if (copies == 0) return units_;
    const Index wanted = ceil_div(16 * (workers_ - 1), tiles_ * problem_.group);
    return std::max<Index>(1, std::min(wanted, units_ / copies));
  }

  const Problem<S>& problem_;
  Index few_;
  Index workers_;
  Index units_;
  Index tiles_;
  Index slots_;
  KeyPanels<S> panels_;
  PerWorker<PrefillTask<S>> tasks_;
};

}  // namespace posenc::detail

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
        maxima_(arena.take<S>({tile_queries})),
        sums_(arena.take<S>({tile_queries})),
        keep_(arena.take<S>({tile_queries})),
        norms_(arena.take<S>({tile_queries})) {}

  static bool skips(const Problem<S>& problem) {
    return problem.has_bound() && problem.options.skip_negligible;
  }

  void run(PairProduct<S> pair_product, const KeyPanels<S>& panels, Index slot, const Unit& unit,
           Index head, Range queries, const Tensor& out) {
    queries_.use(pair_product);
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
  using V = Vec<S>;

  void start(Range queries) {
    set_zero(outputs_, padded<S>(problem_.value_dim));
    set_zero(by_value_row_, queries_.value_terms().rows());
    std::fill_n(maxima_, tile_queries, no_maximum<S>);
    std::fill_n(sums_, tile_queries, S{0});
    if (!skips(problem_) || queries_.seen().empty()) return;
    for (Index i = 0; i < queries.size(); ++i)
      norms_[i] = norm_of(queries_.rows(0)[i], problem_.dim);
  }

  SoftmaxSum sum_of(Index lane) const { return {queries_.origin() + maxima_[lane], sums_[lane]}; }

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
      maxima_[i] = rebased(maxima_[i], old_origin, queries_.origin());
    }
    const Rows<S> weights = queries_.scores(tile);
    for (Index lane = 0; lane < tile.queries.size(); lane += V::size) {
      exponentiate(weights.from(0, lane), tile.keys.size(), tile.lane + lane);
    }
    queries_.weigh_visible(tile, panels.values(slot, unit), problem_.value_dim, weights, outputs_,
                           keep_ + tile.lane);
    scatter_rows(queries_.value_terms(), queries_.pairs(tile), grid_of(weights),
                 grid_of(by_value_row_).from(tile.lane));
  }

  /// Turns one vector of lanes from scores into weights, and leaves in `keep_` the factor by which
  /// a new maximum shrinks all that came before.
  void exponentiate(Rows<S> scores, Index keys, Index lane) const {
    const V old_maximum = V::load(maxima_ + lane);
    V even = old_maximum;
    V odd = V::load(scores[keys - 1]);
    for (Index key = 0; key + 1 < keys; key += 2) {
      even = max(even, V::load(scores[key]));
      odd = max(odd, V::load(scores[key + 1]));
    }
    const V maximum = max(even, odd);
    V total = V::all(0);
    for (Index key = 0; key < keys; ++key) {
      const V weight = weight_of(V::load(scores[key]) - maximum);
      weight.store(scores[key]);
      total = total + weight;
    }
    const V keep = weight_of(old_maximum - maximum);
    maximum.store(maxima_ + lane);
    keep.store(keep_ + lane);
    fma(V::load(sums_ + lane), keep, total).store(sums_ + lane);
    scale_lanes(by_value_row_.from(0, lane), queries_.value_terms().rows(), keep);
  }

  static void scale_lanes(Rows<S> lanes, Index rows, V factor) {
    for (Index row = 0; row < rows; ++row) (V::load(lanes[row]) * factor).store(lanes[row]);
  }

  void finish(Place first, Index count, const Tensor& out) const {
    queries_.weigh_terms(queries_.value_terms(), by_value_row_, outputs_);
    std::fill_n(keep_, tile_queries, S{0});
    for (Index i = 0; i < count; ++i) {
      const Place query{first.batch, first.head, first.token + i};
      keep_[i] = static_cast<S>(finish_row(problem_, query, sum_of(i)));
    }
    for (Index lane = 0; lane < count; lane += V::size) {
      scale_lanes(outputs_.from(0, lane), problem_.value_dim, V::load(keep_ + lane));
    }
    transpose<S>(outputs_, output_rows_, problem_.value_dim, count);
    out.write(first, count, output_rows_);
  }

  const Problem<S>& problem_;
  QueryLanes<S> queries_;
  Rows<S> outputs_;
  Rows<S> output_rows_;
  Rows<S> by_value_row_;
  S* maxima_;
  S* sums_;
  S* keep_;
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

  void run(PairProduct<S> pair_product, const Tensor& out) const {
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
            .run(pair_product, panels_, slot, unit, head,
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

// The log-sum-exps of a tile of queries, from which the backward pass recomputes their weights.
//
// They come from the caller, so they may belong to another call. That shows where a query's weights
// sum to clearly more than 1. A smaller sum proves nothing, since a shard of the keys has one.
//
// They are also rounded, and a large one by enough to matter. Such a query's softmax is summed
// again, and that sum replaces the caller's if the two agree as far as rounding lets them.
#pragma once

#include "posenc/impl/prefill/query_lanes.hpp"

namespace posenc::detail {

template <class S>
class LogSums {
 public:
  LogSums(Arena& arena, const EncodedCall<S>& call)
      : call_(call),
        rows_(arena.take<Row>({tile_queries})),
        of_lanes_(arena.take<S>({tile_queries})),
        weight_sums_(arena.take<S>({tile_queries})) {}

  /// A query that is not set afterwards saw nothing.
  void clear(double sink) {
    sink_ = sink;
    largest_ = 0;
    std::fill_n(rows_, tile_queries, Row{});
    std::fill_n(of_lanes_, tile_queries, infinity<S>);
    std::fill_n(weight_sums_, tile_queries, S{0});
  }

  void set(Index lane, double log_sum) {
    const double sink_weight = sink_ > -infinity<double> ? std::exp(sink_ - log_sum) : 0;
    rows_[lane] = {.given = log_sum, .sink_weight = sink_weight};
    of_lanes_[lane] = static_cast<S>(log_sum);
    largest_ = std::max(largest_, std::abs(log_sum));
  }

  /// Gives the queries origins if they need any, and sums again where rounding has lost too much.
  void refine(QueryLanes<S>& queries, const KeyPanel<S>& panel, const QueryTile& job) {
    if (largest_ <= harmless_score) return;
    queries.find_origins();
    for (Index i = 0; i < job.queries.size(); ++i)
      of_lanes_[i] = static_cast<S>(rows_[i].given - queries.origin(i));
    if (largest_ > largest_precise) sum_again(queries, panel, job);
  }

  /// A pair's weight is e^(its score - this) times its query's factor.
  const S* of_lanes() const { return of_lanes_; }
  S factor(Index lane) const { return static_cast<S>(rows_[lane].factor); }

  double sink_weight(Index lane) const { return rows_[lane].sink_weight; }

  /// For the pass to add each query's weights to.
  S* weight_sums() const { return weight_sums_; }

  void require_sound_weights(const QueryLanes<S>& queries, const KeyPanel<S>& panel,
                             const QueryTile& job) const {
    for (Index i = 0; i < job.queries.size(); ++i) {
      const double sum = weight_sums_[i] + rows_[i].sink_weight;
      if (sum > 1 + harmless_excess && !rows_[i].is_checked)
        require_mere_rounding(std::log(sum), queries, panel, job, i);
    }
  }

 private:
  /// Up to this size, rounding a float log-sum-exp moves the weights by less than 1e-5.
  static constexpr double largest_precise = 256;

  static constexpr double harmless_excess = 0.01;
  static constexpr double epsilon = std::numeric_limits<S>::epsilon();

  struct Row {
    double given = infinity<double>;
    double sink_weight = 0;
    double factor = 1;
    bool is_checked = false;
  };

  EIGEN_DONT_INLINE void sum_again(QueryLanes<S>& queries, const KeyPanel<S>& panel,
                                   const QueryTile& job) {
    S maxima[tile_queries], sums[tile_queries] = {}, keep[tile_queries];
    std::fill_n(maxima, tile_queries, no_maximum<S>);
    const SoftmaxLanes<S> softmax{maxima, sums, keep};
    queries.for_each_scored(panel, [&](const LaneTile& tile) {
      simd::exponentiate_lanes(queries.scores(tile), tile.keys.size(), tile.queries.size(),
                               softmax.from(tile.lane));
    });
    for (Index i = 0; i < job.queries.size(); ++i) {
      const double given = rows_[i].given;
      const bool is_coarse = std::abs(given) > largest_precise && given < infinity<double>;
      if (!is_coarse) continue;
      rows_[i].is_checked = true;
      if (sums[i] > 0) reconcile({maxima[i], sums[i], queries.origin(i)}, queries, panel, job, i);
    }
  }

  /// Chooses between a query's own sum and the caller's.
  void reconcile(const SoftmaxSum& own, const QueryLanes<S>& queries, const KeyPanel<S>& panel,
                 const QueryTile& job, Index lane) {
    Row& row = rows_[lane];
    const double given_epsilon = epsilon_of(call_.options.log_sum_exp);
    const double excess =
        log_add_exp(own.shift + std::log(own.sum), sink_ - own.origin) - (row.given - own.origin);
    const double rounding = std::isinf(row.given) ? 0
                                                  : given_epsilon * std::abs(row.given) +
                                                        2 * epsilon * std::abs(own.shift);
    if (excess > rounding + harmless_excess)
      require_mere_rounding(excess - rounding, queries, panel, job, lane);
    if (excess >= -rounding) {
      of_lanes_[lane] = static_cast<S>(own.shift);
      row.factor = 1 / (own.sum + own.weight_of(sink_));
      row.sink_weight = sink_ > -infinity<double> ? 1 / (1 + own.sum / own.weight_of(sink_)) : 0;
      return;
    }
    // This is a shard, which only the caller's number can weigh. Where that is large because the
    // products are, it is as precise as they are, so only the origin counts.
    const Location place = job.place();
    require(std::exp(excess + rounding) * given_epsilon * std::abs(own.origin) <= 0x1p-13,
            call_.name, ": the log-sum-exp of query ", place.token + lane, " in head ", place.head,
            " of batch entry ", place.batch, ", ", row.given,
            ", is too large for its type to say how much these keys weigh; keep log_sum_exp in "
            "doubles");
  }

  /// `excess` is the logarithm of the sum of a query's weights. The forward call may have summed
  /// each product in another order, which explains an excess only where the products are huge.
  EIGEN_DONT_INLINE void require_mere_rounding(double excess, const QueryLanes<S>& queries,
                                               const KeyPanel<S>& panel, const QueryTile& job,
                                               Index lane) const {
    const Location place = job.place();
    require(excess <= harmless_excess + 8 * epsilon * product_bound(queries, panel, job, lane),
            call_.name, ": the weights of query ", place.token + lane, " in head ", place.head,
            " of batch entry ", place.batch,
            " sum to more than 1, so log_sum_exp is not that of this call; pass the forward call's "
            "tensors, encoding and options, and give each layer a log_sum_exp of its own");
  }

  /// A query's norm times the largest finite norm of the keys that it sees.
  double product_bound(const QueryLanes<S>& queries, const KeyPanel<S>& panel, const QueryTile& job,
                       Index lane) const {
    const Visibility mask(call_, queries.sequence());
    const auto norm_of = [&](Rows<const S> row) {
      S norm = 0;
      simd::bound_norms(row, 1, call_.dim, &norm);
      return double{norm};
    };
    double bound = 0;
    for (Index region = queries.regions().begin; region < queries.regions().end; ++region) {
      const double query_norm = norm_of(queries.rows(region).from(lane));
      for (const Range keys : std::array{queries.seen().front, queries.seen().run()}) {
        for (Index key = keys.begin; key < keys.end; ++key) {
          if (!mask.sees(job.head, job.queries.begin + lane, key)) continue;
          const double product = query_norm * norm_of(panel.keys(region).from(key));
          if (product < infinity<double>) bound = std::max(bound, product);
        }
      }
    }
    return bound;
  }

  const EncodedCall<S>& call_;
  Row* rows_;
  S* of_lanes_;  // Less the queries' origins. Infinite for a query that saw nothing.
  S* weight_sums_;
  double sink_ = -infinity<double>;
  double largest_ = 0;  // In size.
};

}  // namespace posenc::detail

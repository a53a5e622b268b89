// The backward pass of one tile of queries. It recomputes each tile's weights P from the
// log-sum-exp. With g the gradient with respect to the output o, and h that with respect to the
// log-sum-exp,
//
//   dP = <g, v>     dS = P (dP - <g, o> + h)     dv += P g     dq += dS k     dk += dS q
//
// Dropout multiplies dP, and the P in dv.
//
// The tiles are prefill's, and all five products are its one register-blocked loop. S, dP and dq
// have a lane for each query. dk and dv have a row for each key, so Q and g are kept both ways
// round. Beside K and V, a task reads and writes its sums of dk and dv once for each tile of
// queries, and no other task touches those, so it needs no locks.
#pragma once

#include "posenc/impl/backward/log_sums.hpp"
#include "posenc/impl/backward/table_gradients.hpp"
#include "posenc/impl/backward/transforms.hpp"
#include "posenc/impl/backward/validation.hpp"

namespace posenc::detail {

/// What the tiles of one task add up: no other task touches it.
template <class S>
struct TaskSums {
  Rows<S> keys;  // One block of `capacity` rows for each region of the keys.
  Rows<S> values;
  Index capacity = 0;
  double* sinks = nullptr;  // One for each head of the group.
  const DataGradients* data = nullptr;
  Index split = 0;

  const GradientFinder<S>* tables = nullptr;
  bool learns_tables = false;
  bool adds_to_bias = false;
};

template <class S>
class BackwardTask {
 public:
  BackwardTask(Arena& arena, const EncodedCall<S>& call, const BackwardTensors& tensors)
      : call_(call),
        tensors_(tensors),
        queries_(arena, call),
        tables_(arena, call),
        g_rows_(take_rows<S>(arena, call.value_dim)),
        g_lanes_(take_lanes<S>(arena, call.value_dim)),
        d_scores_(take_lanes<S>(arena, tile_keys)),
        capped_(take_lanes<S>(arena, call.softcap ? tile_keys : 0)),
        d_lanes_(take_lanes<S>(arena, call.dim, call.regions)),
        d_rows_(take_rows<S>(arena, call.dim)),
        scratch_rows_(take_rows<S>(arena, std::max(call.dim, call.value_dim))),
        d_bias_rows_(take_rows<S>(arena, tensors.d_bias ? tile_keys : 0)),
        log_sums_(arena, call),
        deltas_(arena.take<S>({tile_queries})),
        bias_sums_(arena.take<S>({most_differences(tile_queries * tile_keys)})),
        places_(arena.take<Position>({tile_queries + tile_keys})) {}

  /// Returns the gradients with respect to the queries, with one row for each.
  Rows<S> run(const KeyPanel<S>& panel, const QueryTile& job, const TaskSums<S>& sums) {
    start(panel, job, sums.sinks[job.head % call_.group]);
    const Range regions = queries_.regions();
    set_zero(d_lanes(regions.begin), regions.size() * padded<S>(call_.dim));
    set_zero(d_rows_, job.queries.size());
    const Rows<double> d_data = sums.data->of_tile(sequence(), {job.head, job.queries, {}},
                                                   sums.split)[DataKind::query_data];
    queries_.for_each_stretch([&](const SeenKeys& keys) {
      tables_.start(queries_.tables(), sums.learns_tables ? sums.tables : nullptr, g_lanes_,
                    job.queries.size());
      for_each_tile(keys, panel, [&](const LaneTile& tile) { pass_on(tile, panel, sums); });
      tables_.finish(job, log_sums_.of_lanes(), g_rows_, d_rows_, d_data);
    });
    log_sums_.require_sound_weights(queries_, panel, job);
    finish_queries(job, sums);
    return d_rows_;
  }

  /// Only adds to the dense bias's gradient.
  void run_for_bias(const KeyPanel<S>& panel, const QueryTile& job) {
    double d_sink = 0;
    start(panel, job, d_sink);
    queries_.for_each_stretch([&](const SeenKeys& keys) {
      tables_.start(queries_.tables(), nullptr, g_lanes_, job.queries.size());
      for_each_tile(keys, panel, [&](const LaneTile& tile) { add_to_bias(tile); });
    });
  }

 private:
  const Sequence& sequence() const { return queries_.sequence(); }
  Rows<S> d_lanes(Index region) const { return d_lanes_.from(region * padded<S>(call_.dim)); }
  Rows<S> d_scores(const LaneTile& tile) const { return d_scores_.from(0, tile.lane); }

  void start(const KeyPanel<S>& panel, const QueryTile& job, double& d_sink) {
    const AttentionOptions& options = call_.options;
    const Location first = job.place();
    const Index count = job.queries.size(), width = call_.value_dim;
    const double sink = options.sinks ? options.sinks[first.head] : -infinity<double>;
    queries_.load(job, true);
    queries_.scale_rows();
    tensors_.d_out.read(first, count, g_rows_);
    tensors_.out.read(first, count, scratch_rows_);
    log_sums_.clear(sink);
    std::fill_n(deltas_, tile_queries, S{0});
    for (Index i = 0, row = call_.row_of(first); i < count; ++i, ++row) {
      const double log_sum = options.log_sum_exp[row];
      const double d_log_sum = tensors_.d_log_sum_exp ? tensors_.d_log_sum_exp[row] : 0;
      const bool sink_alone = log_sum == sink || log_sum == static_cast<float>(sink);
      if (sink_alone && simd::dot<S>(scratch_rows_[i], scratch_rows_[i], width) == 0) {
        // A query that saw nothing must add nothing, whatever it holds.
        set_zero(g_rows_.from(i), 1);
        for (Index region = 0; region < call_.regions; ++region)
          set_zero(queries_.rows(region).from(i), 1);
        if (sink > -infinity<double>) d_sink += d_log_sum;
        continue;
      }
      log_sums_.set(i, log_sum);
      deltas_[i] = static_cast<S>(simd::dot<S>(g_rows_[i], scratch_rows_[i], width) - d_log_sum);
    }
    log_sums_.refine(queries_, panel, job);
    for (Index i = 0; i < count; ++i) {
      if (options.sinks) d_sink -= log_sums_.sink_weight(i) * deltas_[i];
      // Multiplying g and h has the same effect as multiplying P.
      if (const S factor = log_sums_.factor(i); factor != 1) {
        simd::scale_row(g_rows_[i], width, factor);
        deltas_[i] *= factor;
      }
    }
    to_lanes<S>(g_rows_, count, width, 1, g_lanes_);
    if (call_.tables.counts) add_up_counts(panel, count);
  }

  /// The first pass of a count of gates, which ends where all the queries have reached the last
  /// row.
  POSENC_RARE void add_up_counts(const KeyPanel<S>& panel, Index queries) {
    tables_.start_counting(true);
    queries_.for_each_stretch([&](const SeenKeys& keys) {
      tables_.start(queries_.tables(), nullptr, g_lanes_, queries);
      for_each_tile(
          keys, panel, [](const LaneTile&) {}, /*while_counting=*/queries);
    });
    tables_.start_counting(false);
    std::fill_n(log_sums_.weight_sums(), tile_queries, S{0});
  }

  /// Calls visit(tile) once the tile's scores have become P, and d_scores(tile) dS. Given a number
  /// of queries, it stops once their counts are complete.
  void for_each_tile(const SeenKeys& stretch, const KeyPanel<S>& panel,
                     FunctionRef<void(const LaneTile&)> visit, Index while_counting = 0) {
    const auto differentiate = [&](const LaneTile& tile) {
      const Rows<S> weights = queries_.scores(tile);
      const Index keys = tile.keys.size();
      queries_.clear_ahead();
      queries_.look_past(tile, panel);
      queries_.multiply_keys(tile, panel);
      if (call_.softcap)
        simd::convert_rows<S, S>(weights, capped_, keys, padded<S>(tile.queries.size()));
      queries_.add_terms(tile, panel);
      queries_.project(tile, {0, keys}, panel.values(), call_.value_dim, g_lanes_, d_scores(tile));
      tables_.add_value_products(tile, queries_.pairs(tile), d_scores(tile));
      queries_.drop(tile, d_scores(tile));
      simd::differentiate_softmax(weights, d_scores(tile), keys, tile.queries.size(),
                                  log_sums_.of_lanes() + tile.lane, deltas_ + tile.lane,
                                  log_sums_.weight_sums() + tile.lane);
      if (call_.tables.counts)
        tables_.take_in_counts(tile, queries_.key_tables(tile, panel), d_scores(tile));
      visit(tile);
    };
    const auto skip = [&](Range) {
      return while_counting > 0 && tables_.has_counted(while_counting);
    };
    queries_.walk(stretch, skip, differentiate);
  }

  /// Takes a tile's P and dS to all that they depend on.
  void pass_on(const LaneTile& tile, const KeyPanel<S>& panel, const TaskSums<S>& sums) {
    const PairBlock pairs = queries_.pairs(tile);
    const Rows<S> weights = queries_.scores(tile);
    queries_.drop(tile, weights);
    simd::multiply(summing_over_lanes<S>(weights, pairs.queries, g_rows_.from(tile.lane),
                                         sums.values.from(tile.keys.begin)),
                   pairs.keys, call_.value_dim);
    tables_.take_in(tile, pairs, queries_.key_tables(tile, panel).content, weights, d_scores(tile),
                    sums.keys.from(tile.keys.begin));
    if (sums.learns_tables || tensors_.d_query_data || tensors_.d_key_data) {
      const ScoreGradients<S> gradients{d_scores(tile), bias_sums_, places_,
                                        sums.data->of_tile(sequence(), tile, sums.split)};
      ScoreGradientTile<S> gradient_tile(pairs, queries_.tile_data(), gradients, *sums.tables);
      call_.hooks.add_scores_backward(gradient_tile);
    }
    if (sums.adds_to_bias) add_to_bias(tile);
    if (const std::optional<double>& softcap = call_.softcap)
      simd::differentiate_softcap<S>(*softcap, capped_, d_scores(tile), pairs.keys, pairs.queries);
    differentiate_products(tile, pairs, panel, sums);
  }

  void add_to_bias(const LaneTile& tile) const {
    const S one = 1;
    const AnyView d_bias = under_tile(view_of(tensors_.d_bias), sequence(), tile.keys);
    simd::transpose<S>(d_scores(tile), d_bias_rows_, tile.keys.size(), tile.queries.size(),
                       {&one, 0});
    simd::add_rows<S>(d_bias.rows<S>(sequence().query_location(tile.head, tile.queries.begin)),
                      d_bias_rows_, tile.queries.size(), tile.keys.size());
  }

  void differentiate_products(const LaneTile& tile, const PairBlock& pairs,
                              const KeyPanel<S>& panel, const TaskSums<S>& sums) {
    const Range regions = call_.regions_of(sequence(), tile);
    for (Index region = regions.begin; region < regions.end; ++region) {
      Rows<S> part = d_scores(tile);
      if (regions.size() > 1) {
        part = queries_.spare(tile);
        for (Index key = 0; key < pairs.keys; ++key)
          std::fill_n(part[key], padded<S>(pairs.queries), S{0});
        copy_at(call_, pairs, distances_of(call_, {region, region + 1}), grid_of(d_scores(tile)),
                grid_of(part));
      }
      queries_.weigh_visible(tile, panel.keys(region), call_.dim, part, d_lanes(region));
      const Index first_key = call_.key_region(region) * sums.capacity + tile.keys.begin;
      simd::multiply(
          summing_over_lanes<S>(part, pairs.queries, queries_.rows(region).from(tile.lane),
                                sums.keys.from(first_key)),
          pairs.keys, call_.dim);
    }
  }

  /// Takes each region's gradient back through its own transform, and adds them to d_rows_.
  void finish_queries(const QueryTile& job, const TaskSums<S>& sums) const {
    const Index count = job.queries.size();
    const auto scale = static_cast<S>(call_.scale);
    for (Index region = queries_.regions().begin; region < queries_.regions().end; ++region) {
      simd::transpose<S>(d_lanes(region), scratch_rows_, call_.dim, count, {&scale, 0});
      // The transformed queries are no longer needed, so the raw ones can take their place.
      if (call_.uses(Stage::queries)) {
        differentiate_transform<S>(
            call_, sequence(), {Stage::queries, {job.head, job.head + 1}, job.queries, region},
            scratch_rows_, {*sums.tables, *sums.data, sums.split, queries_.rows(region)});
      }
      simd::add_rows<S>(d_rows_, scratch_rows_, count, call_.dim);
    }
  }

  const EncodedCall<S>& call_;
  const BackwardTensors& tensors_;
  QueryLanes<S> queries_;
  LaneTableGradients<S> tables_;
  Rows<S> g_rows_;
  Rows<S> g_lanes_;
  Rows<S> d_scores_;
  Rows<S> capped_;
  Rows<S> d_lanes_;  // dq for each region.
  Rows<S> d_rows_;
  Rows<S> scratch_rows_;
  Rows<S> d_bias_rows_;
  LogSums<S> log_sums_;
  S* deltas_;  // <g, o> - h
  S* bias_sums_;
  Position* places_;
};

}  // namespace posenc::detail

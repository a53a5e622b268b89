// The backward pass of one tile of queries. It recomputes each tile's weights P from the
// log-sum-exp, and with g the gradient with respect to the output o,
//
//   dP = <g, v>     dS = P (dP - <g, o>)     dv += P g     dq += dS k     dk += dS q
//
// The tiles are prefill's, and all five products are its one register-blocked loop. S, dP and dq
// have a lane for each query. dk and dv have a row for each key, so Q and g are kept both ways
// round. Beside K and V, a task reads and writes its sums of dk and dv once for each tile of
// queries, and no other task touches those, so it needs no locks.
#pragma once

#include "posenc/detail/prefill/query_lanes.hpp"

namespace posenc::detail {

struct BackwardTensors {
  AnyView out;
  AnyView d_out;
  AnyView d_q;
  AnyView d_k;
  AnyView d_v;
};

/// What the tiles of one task add up: no other task touches it.
template <class S>
struct KeyGradients {
  Rows<S> keys;  // One block of `capacity` rows for each region.
  Rows<S> values;
  Index capacity = 0;
  double* sinks = nullptr;  // One for each head of the group.
  const GradientFinder<S>* tables = nullptr;
};

template <class S>
class BackwardTask {
 public:
  BackwardTask(Arena& arena, const EncodedCall<S>& call)
      : call_(call),
        queries_(arena, call),
        g_rows_(take_rows<S>(arena, call.value_dim)),
        g_lanes_(take_lanes<S>(arena, call.value_dim)),
        d_scores_(take_lanes<S>(arena, tile_keys)),
        capped_(take_lanes<S>(arena, call.options.softcap ? tile_keys : 0)),
        d_lanes_(take_lanes<S>(arena, call.dim, call.regions + 1)),
        d_rows_(take_rows<S>(arena, call.dim)),
        scratch_rows_(take_rows<S>(arena, std::max(call.dim, call.value_dim))),
        d_by_key_row_(take_lanes<S>(arena, call.key_table_rows)),
        g_by_value_row_(take_lanes<S>(arena, call.value_table_rows)),
        p_by_value_row_(take_lanes<S>(arena, call.value_table_rows)),
        log_sums_(arena.take<double>({tile_queries})),
        deltas_(arena.take<S>({tile_queries})),
        diagonals_(arena.take<S>({tile_queries + tile_keys})) {}

  void run(const BackwardTensors& tensors, const KeyPanel<S>& panel, const QueryTile& job,
           const KeyGradients<S>& sums) {
    const Unit& unit = *job.unit;
    const Range queries = job.queries;
    const Place first = job.place();
    queries_.load(job, true);
    queries_.scale_rows();
    start(tensors, first, queries.size(), sums);
    queries_.walk([](Range) { return false; },
                  [&](const LaneTile& tile) { attend(tile, panel, unit, sums); });
    finish_queries(unit, job.head, queries);
    tensors.d_q.write(first, queries.size(), d_rows_);
    if (!sums.tables) return;
    add_table_gradients(queries_.key_terms(), d_by_key_row_, queries_.rows(raw), queries.size(),
                        *sums.tables);
    add_table_gradients(queries_.value_terms(), p_by_value_row_, g_rows_, queries.size(),
                        *sums.tables);
  }

 private:
  static constexpr Index raw = EncodedCall<S>::raw;

  Rows<S> d_lanes(Index region) const { return d_lanes_.from((region + 1) * padded<S>(call_.dim)); }

  void start(const BackwardTensors& tensors, Place first, Index count,
             const KeyGradients<S>& sums) {
    const AttentionOptions& options = call_.options;
    const Index width = call_.value_dim;
    tensors.d_out.read(first, count, g_rows_);
    tensors.out.read(first, count, scratch_rows_);
    std::fill_n(log_sums_, tile_queries, infinity<double>);
    std::fill_n(deltas_, tile_queries, S{0});
    for (Index i = 0; i < count; ++i) {
      const double log_sum = options.log_sum_exp[call_.row_of(first) + i];
      const double sink = options.sinks ? options.sinks[first.head] : -infinity<double>;
      const bool sink_alone = log_sum == sink || log_sum == static_cast<float>(sink);
      if (sink_alone && simd::dot<S>(scratch_rows_[i], scratch_rows_[i], width) == 0) {
        // A query that saw nothing must add nothing, whatever it holds.
        set_zero(g_rows_.from(i), 1);
        for (Index region = raw; region < call_.regions; ++region)
          set_zero(queries_.rows(region).from(i), 1);
        continue;
      }
      log_sums_[i] = log_sum;
      deltas_[i] = simd::dot<S>(g_rows_[i], scratch_rows_[i], width);
      if (options.sinks)
        sums.sinks[first.head % call_.group] -= std::exp(sink - log_sum) * deltas_[i];
    }
    to_lanes<S>(g_rows_, count, width, 1, g_lanes_);
    const Range regions = queries_.regions();
    set_zero(d_lanes(regions.begin), regions.size() * padded<S>(call_.dim));
    set_zero(d_by_key_row_, call_.key_table_rows);
    set_zero(p_by_value_row_, call_.value_table_rows);
    queries_.project_terms(queries_.value_terms(), g_lanes_, g_by_value_row_);
  }

  void attend(const LaneTile& tile, const KeyPanel<S>& panel, const Unit& unit,
              const KeyGradients<S>& sums) {
    const PairBlock pairs = queries_.pairs(tile);
    const Rows<S> weights = queries_.scores(tile);
    const Rows<S> d_scores = d_scores_.from(0, tile.lane);
    const std::optional<double>& softcap = call_.options.softcap;

    queries_.ahead().clear();
    queries_.look_past(tile, panel);
    queries_.multiply_keys(tile, panel);
    if (softcap) simd::convert_rows<S, S>(weights, capped_, pairs.keys, padded<S>(pairs.queries));
    queries_.add_terms(tile);
    queries_.project(tile, {0, pairs.keys}, panel.values(), call_.value_dim, g_lanes_, d_scores);
    gather_rows(queries_.value_terms(), pairs, grid_of(g_by_value_row_).from(tile.lane),
                grid_of(d_scores));
    differentiate_softmax(tile, weights, d_scores);
    add_over_queries(weights, pairs.keys, g_rows_.from(tile.lane), pairs.queries, call_.value_dim,
                     sums.values.from(tile.keys.begin));

    scatter_rows(queries_.key_terms(), pairs, grid_of(d_scores),
                 grid_of(d_by_key_row_).from(tile.lane));
    if (sums.tables) {
      scatter_rows(queries_.value_terms(), pairs, grid_of(weights),
                   grid_of(p_by_value_row_).from(tile.lane));
      ScoreGradientTile<S> gradient_tile(pairs, d_scores.data, d_scores.stride, diagonals_,
                                         *sums.tables);
      call_.hooks.add_scores_backward(gradient_tile);
    }
    if (softcap)
      simd::differentiate_softcap<S>(*softcap, capped_, d_scores, pairs.keys, pairs.queries);

    const Range regions = call_.regions_of(unit.sequence, tile);
    for (Index region = regions.begin; region < regions.end; ++region) {
      Rows<S> part = d_scores;
      if (regions.size() > 1) {
        part = queries_.spare(tile);
        for (Index key = 0; key < pairs.keys; ++key)
          std::fill_n(part[key], padded<S>(pairs.queries), S{0});
        copy_at(pairs, distances_of(call_, {region, region + 1}), grid_of(d_scores), grid_of(part));
      }
      queries_.weigh_visible(tile, panel.keys(region), call_.dim, part, d_lanes(region));
      add_over_queries(part, pairs.keys, queries_.rows(region).from(tile.lane), pairs.queries,
                       call_.dim, sums.keys.from(region * sums.capacity + tile.keys.begin));
    }
  }

  /// Turns scores into P, and dP into dS. A hidden pair gets zeros even if its dP is NaN.
  void differentiate_softmax(const LaneTile& tile, Rows<S> scores, Rows<S> d_scores) const {
    S log_sums[tile_queries];
    for (Index i = 0; i < padded<S>(tile.queries.size()); ++i) {
      log_sums[i] = static_cast<S>(log_sums_[tile.lane + i] - queries_.origin());
    }
    simd::differentiate_softmax(scores, d_scores, tile.keys.size(), tile.queries.size(), log_sums,
                                deltas_ + tile.lane);
  }

  /// sums[row][channel] += the sum over queries of lanes[row][query] * rows[query][channel]
  static void add_over_queries(Rows<const S> lanes, Index count, Rows<const S> rows, Index queries,
                               Index width, Rows<S> sums) {
    simd::multiply<S>({.c = sums,
                       .a = lanes.data,
                       .a_row_stride = lanes.stride,
                       .a_step_stride = 1,
                       .b = rows,
                       .steps = queries,
                       .accumulate = true},
                      count, width);
  }

  /// Takes each region's gradient back through its own transform, and adds them up in d_rows_.
  void finish_queries(const Unit& unit, Index head, Range queries) const {
    const Index dim = call_.dim;
    const auto scale = static_cast<S>(call_.scale);
    set_zero(d_rows_, queries.size());
    const auto add = [&](Index region) {
      simd::transpose<S>(d_lanes(region), scratch_rows_, dim, queries.size(), {&scale, 0});
      TokenTile<S> tile = call_.query_tile(unit.sequence, head, queries, region, scratch_rows_);
      if (region != raw) call_.hooks.encode_queries_backward(tile);
      simd::add_rows<S>(d_rows_, scratch_rows_, queries.size(), dim);
    };
    for (Index region = queries_.regions().begin; region < queries_.regions().end; ++region)
      add(region);
    if (call_.key_table_rows > 0) {
      set_zero(d_lanes(raw), padded<S>(dim));
      queries_.weigh_terms(queries_.key_terms(), d_by_key_row_, d_lanes(raw));
      add(raw);
    }
  }

  void add_table_gradients(const DistanceTerms<S>& terms, Rows<S> by_row, Rows<S> rows,
                           Index queries, const GradientFinder<S>& finder) const {
    for_each_term(terms, [&](const DistanceTerm<S>& term, Rows<const S> table, Index first) {
      if (!finder.learns(*term.table)) return;
      const Index width = table.stride;
      const Rows<S> gradient = finder(*term.table, term.block());
      // Through padded scratch, as a table's rows are not padded.
      for (Index row = 0; row < term.rows(); row += tile_queries) {
        const Index count = std::min(tile_queries, term.rows() - row);
        set_zero(scratch_rows_, count);
        add_over_queries(by_row.from(first + row), count, rows, queries, width, scratch_rows_);
        simd::add_rows<S>(gradient.from(row), scratch_rows_, count, width);
      }
    });
  }

  const EncodedCall<S>& call_;
  QueryLanes<S> queries_;
  Rows<S> g_rows_;
  Rows<S> g_lanes_;
  Rows<S> d_scores_;
  Rows<S> capped_;
  Rows<S> d_lanes_;  // dq for the key vectors, and then for each region.
  Rows<S> d_rows_;
  Rows<S> scratch_rows_;
  Rows<S> d_by_key_row_;
  Rows<S> g_by_value_row_;
  Rows<S> p_by_value_row_;
  double* log_sums_;
  S* deltas_;  // <g, o>
  S* diagonals_;
};

}  // namespace posenc::detail

// The kernel for a few queries. A task makes one pass over one chunk of one KV head, for all the
// queries of all the heads that share it. Each (head, query) is a row.
#pragma once

#include "posenc/detail/prefill/key_panels.hpp"
#include "posenc/detail/scores/bias.hpp"
#include "posenc/detail/scores/distance_rows.hpp"
#include "posenc/detail/scores/softmax.hpp"
#include "posenc/detail/simd/leaves.hpp"

namespace posenc::detail {

/// simd::score_stream and simd::weigh_stream for some storage type.
template <class S>
struct DecodeProducts {
  using Function = void (*)(const Stream&, Rows<const S>, Index, Rows<S>);

  Function score = nullptr;
  Function weigh = nullptr;
};

/// A chunk's result: for each row a softmax sum, and the values weighted on the same scale.
template <class S>
struct Partial {
  SoftmaxSum* sums = nullptr;
  Rows<S> outputs;
};

template <class S>
class DecodeTask {
 public:
  /// Memory streams best in long tiles. Short ones serve where rows are copied or may be skipped.
  static constexpr Index longest_tile = 2048;
  static constexpr Index short_tile = 256;

  DecodeTask(Arena& arena, const Problem<S>& problem, Index most_queries)
      : problem_(problem),
        most_rows_(problem.group * most_queries),
        long_tile_(
            std::clamp(most_scores / std::max<Index>(most_rows_, 1) / short_tile * short_tile,
                       short_tile, longest_tile)),
        bias_(arena, problem, most_queries, long_tile_),
        queries_(take(arena, (problem.regions + 1) * most_rows_, problem.dim)),
        scores_(take(arena, most_rows_, long_tile_ + skew)),
        spare_(take(arena, problem.regions > 1 ? most_rows_ : 0, long_tile_ + skew)),
        by_key_row_(take(arena, most_rows_, problem.key_vector_rows)),
        by_value_row_(take(arena, most_rows_, problem.value_vector_rows)),
        copied_(take(arena, short_tile, std::max(problem.dim, problem.value_dim))),
        cleaned_(arena.take<S>({short_tile, problem.value_dim})),
        rows_(arena.take<Row>({most_rows_})),
        origins_(arena.take<double>({problem.group})) {}

  /// Skipping needs the norms of the keys as they are multiplied, which only a cache has.
  static bool skips(const Problem<S>& problem) {
    return problem.has_bound() && problem.options.skip_negligible && problem.cached &&
           !problem.encodes_keys;
  }

  /// `nearest` holds the sums of a chunk that is done already, if any.
  void run(const DecodeProducts<S>& products, const Unit& unit, Range chunk,
           const SoftmaxSum* nearest, Partial<S> result) {
    products_ = products;
    unit_ = &unit;
    count_ = unit.sequence.queries.count;
    outputs_ = result.outputs;
    start(chunk);
    const bool skipping = skips(problem_);
    const bool skips_all = skipping && nearest && can_skip(chunk, nearest);
    Range rest = skips_all ? Range{} : chunk;
    const Index size = tile_size(rest);
    for (Range keys = take_tile(rest, size); !keys.empty(); keys = next_) {
      next_ = take_tile(rest, size);
      if (!skipping || !can_skip(keys, nearest)) attend(keys);
    }
    finish(result.sums);
  }

 private:
  static constexpr Index most_scores = 1 << 15;  // In a long tile, so that they stay in the cache.
  static constexpr Index skew = line_values<S>;  // Spreads the rows over the cache's sets.

  struct Row {
    S maximum;
    S sum;
    S norm;
  };

  static Rows<S> take(Arena& arena, Index rows, Index width) {
    const Index stride = padded<S>(width);
    return {arena.take<S>({rows, stride}), stride};
  }

  static Stream stream_of(Rows<const S> rows, Index count, Index width) {
    return {rows.data, rows.stride, count, width};
  }

  Index row_count() const { return problem_.group * count_; }
  Index head_of(Index member) const { return unit_->kv_head * problem_.group + member; }
  Tile tile_of(Index member, Range keys) const { return {head_of(member), {0, count_}, keys}; }
  Rows<S> queries(Index region) const { return queries_.from((region + 1) * most_rows_); }

  PairBlock pairs(Index member, Range keys) const {
    return problem_.pairs(unit_->sequence, tile_of(member, keys));
  }

  /// The rows of one head.
  Grid<S> grid(Rows<S> rows, Index member) const { return {rows[member * count_], rows.stride, 1}; }

  SoftmaxSum sum_of(Index row) const {
    return {origins_[row / count_] + rows_[row].maximum, rows_[row].sum};
  }

  void start(Range chunk) {
    const Range regions = problem_.regions_of(unit_->sequence, tile_of(0, chunk));
    for (Index member = 0; member < problem_.group; ++member) {
      const Index row = member * count_;
      const auto read = [&](Index region) {
        const Rows<S> to = queries(region).from(row);
        problem_.read_queries(unit_->sequence, head_of(member), {0, count_}, region, to);
        return to;
      };
      for (Index region = regions.begin; region < regions.end; ++region) read(region);
      origins_[member] = BiasAdder<S>::no_origin;
      if (problem_.key_vector_rows == 0) continue;
      const Rows<S> raw = read(Problem<S>::raw);
      for_each_term(problem_.key_vectors(head_of(member)),
                    [&](const VectorTerm<S>& term, Rows<const S> table, Index first) {
                      simd::score_stream<S, S>(stream_of(table, term.rows(), problem_.dim), raw,
                                               count_, by_key_row_.from(row, first));
                    });
    }
    for (Index row = 0; row < row_count(); ++row) {
      rows_[row] = {no_maximum<S>, 0, simd::norm_of(queries(regions.begin)[row], problem_.dim)};
      std::fill_n(outputs_[row], problem_.value_dim, S{0});
      std::fill_n(by_value_row_[row], problem_.value_vector_rows, S{0});
    }
  }

  bool can_skip(Range keys, const SoftmaxSum* nearest) const {
    float key_norm = 0;
    for_each_run(keys, [&](const KeyRun& run, Index) {
      const float* norms =
          problem_.cached->norms.row(run.place.batch, run.place.head, run.place.token);
      key_norm = simd::largest_of(norms, run.count, key_norm);
    });
    const NegligibleKeys<S> negligible(problem_, unit_->sequence.keys.count);
    const Interval distances = pairs(0, keys).distances();
    for (Index row = row_count() - 1; row >= 0; --row) {
      const Index head = problem_.first_head + head_of(row / count_);
      const double log_sum = (nearest ? nearest[row] : sum_of(row)).log();
      const double bound = problem_.hooks.score_bound({head, distances});
      if (!negligible(double{rows_[row].norm} * key_norm, bound, log_sum)) return false;
    }
    return true;
  }

  /// Over all the heads.
  Coverage coverage(Range keys) const {
    const Visibility mask(problem_, unit_->sequence);
    const Coverage first = mask.coverage(tile_of(0, keys));
    for (Index member = 1; problem_.mask.boolean && member < problem_.group; ++member) {
      if (mask.coverage(tile_of(member, keys)) != first) return Coverage::some;
    }
    return first;
  }

  Index tile_size(Range chunk) const {
    if (chunk.empty() || problem_.has_bound() || problem_.encodes_keys) return short_tile;
    return coverage(chunk) == Coverage::some ? short_tile : long_tile_;
  }

  Range take_tile(Range& rest, Index size) const {
    if (rest.empty()) return {};
    // Near keys first, so that their sum can prove the far ones negligible.
    if (problem_.has_bound()) {
      const Range last{std::max(rest.begin, rest.end - size), rest.end};
      rest.end = last.begin;
      return last;
    }
    const Range first{rest.begin, std::min(rest.end, rest.begin + size)};
    rest.begin = first.end;
    return first;
  }

  /// Without any, nothing needs to know which key a score belongs to.
  bool has_pair_terms() const {
    return problem_.uses(Stage::scores) || problem_.regions > 1 || problem_.key_vector_rows > 0 ||
           problem_.value_vector_rows > 0;
  }

  void attend(Range keys) {
    const Coverage seen = coverage(keys);
    if (seen == Coverage::none) return;
    const bool all = seen == Coverage::all;
    const Visibility mask(problem_, unit_->sequence);
    order_ = all && !problem_.encodes_keys && !has_pair_terms() ? ScoreOrder::as_read
                                                                : ScoreOrder::as_keys;
    multiply_keys(keys);
    for (Index member = 0; member < problem_.group; ++member) {
      add_terms(member, keys);
      if (!all) mask.hide(tile_of(member, keys), grid(scores_, member));
    }
    for (Index row = 0; row < row_count(); ++row) exponentiate(row, keys.size());
    weigh_values(keys, all);
    for (Index member = 0; problem_.value_vector_rows > 0 && member < problem_.group; ++member) {
      scatter_rows(problem_.value_vectors(head_of(member)), pairs(member, keys),
                   grid(scores_, member), grid(by_value_row_, member));
    }
  }

  template <class Visit>
  void for_each_run(Range keys, const Visit& visit) const {
    problem_.store.for_each_run(unit_->sequence.keys, unit_->kv_head, keys, visit);
  }

  /// How far ahead to prefetch, in bytes. The distances were tuned on Zen 4.
  Address lead(const Tensor& tensor, const KeyRun& run, Range later) const {
    if (run.count <= short_tile && !later.empty()) {  // The same spot in the next page or tile.
      const Place next = problem_.store.run(unit_->sequence.keys, unit_->kv_head, later).place;
      return address_of(tensor.address(next)) - address_of(tensor.address(run.place));
    }
    const Index stride = tensor.strides().token;
    if (stride != tensor.shape().dim) return 2 * stride * tensor.element_size();
    // With little arithmetic for each byte, the processor's own prefetcher does better.
    return row_count() <= tensor.element_size() ? 1024 : 2048;
  }

  /// Calls visit(stream, offset) for the keys or values where they are stored.
  template <class Visit>
  void for_each_stream(const Tensor& tensor, Range keys, const Visit& visit) const {
    for_each_run(keys, [&](const KeyRun& run, Index offset) {
      const Range rest{keys.begin + offset + run.count, keys.end};
      visit(Stream{tensor.address(run.place), tensor.strides().token, run.count, tensor.shape().dim,
                   lead(tensor, run, rest.empty() ? next_ : rest), order_},
            offset);
    });
  }

  void multiply_keys(Range keys) const {
    const PairBlock block = pairs(0, keys);
    const Range regions = problem_.regions_of(unit_->sequence, tile_of(0, keys));
    for (Index region = regions.begin; region < regions.end; ++region) {
      const Rows<S> to = region == regions.begin ? scores_ : spare_;
      if (problem_.encodes_keys) {
        problem_.read_keys(unit_->sequence, unit_->kv_head, keys, region, copied_);
        simd::score_stream<S, S>(stream_of(copied_, keys.size(), problem_.dim), queries(region),
                                 row_count(), to);
      } else {
        for_each_stream(problem_.k, keys, [&](const Stream& stream, Index offset) {
          products_.score(stream, queries(region), row_count(), to.from(0, offset));
        });
      }
      for (Index member = 0; region > regions.begin && member < problem_.group; ++member) {
        copy_region(problem_, block, region, grid(spare_, member), grid(scores_, member));
      }
    }
    if (const auto& cap = problem_.options.softcap) {
      simd::apply_softcap(*cap, scores_, row_count(), keys.size());
    }
  }

  void add_terms(Index member, Range keys) const {
    double& origin = origins_[member];
    const double old_origin = origin;
    const PairBlock block = pairs(member, keys);
    bias_.add(block, grid(scores_, member), origin);
    for (Index i = 0; origin != old_origin && i < count_; ++i) {
      S& maximum = rows_[member * count_ + i].maximum;
      maximum = rebased(maximum, old_origin, origin);
    }
    if (problem_.key_vector_rows == 0) return;
    gather_rows(problem_.key_vectors(head_of(member)), block, grid(by_key_row_, member),
                grid(scores_, member));
  }

  /// Turns a row from scores into weights. A new maximum shrinks all that came before.
  void exponentiate(Index row, Index keys) const {
    S* scores = scores_[row];
    Row& state = rows_[row];
    if (const S maximum = simd::largest_of(scores, keys, state.maximum); maximum > state.maximum) {
      const S keep = std::exp(state.maximum - maximum);
      simd::scale_row(outputs_[row], problem_.value_dim, keep);
      simd::scale_row(by_value_row_[row], problem_.value_vector_rows, keep);
      state.sum *= keep;
      state.maximum = maximum;
    }
    state.sum += simd::exponentiate_row(scores, keys, state.maximum);
  }

  void weigh_values(Range keys, bool all_visible) const {
    if (all_visible) {
      return for_each_stream(problem_.v, keys, [&](const Stream& stream, Index offset) {
        products_.weigh(stream, scores_.from(0, offset), row_count(), outputs_);
      });
    }
    const Index width = problem_.value_dim;
    problem_.store.read(problem_.v, unit_->sequence.keys, unit_->kv_head, keys, copied_);
    multiply_visible<S>(copied_, keys.size(), width, grid(scores_, 0), row_count(),
                        grid(outputs_, 0), cleaned_, [&](Rows<const S> values) {
                          simd::weigh_stream<S, S>(stream_of(values, keys.size(), width), scores_,
                                                   row_count(), outputs_);
                        });
  }

  void finish(SoftmaxSum* sums) const {
    for (Index member = 0; problem_.value_vector_rows > 0 && member < problem_.group; ++member) {
      const Index row = member * count_;
      for_each_term(problem_.value_vectors(head_of(member)), [&](const VectorTerm<S>& term,
                                                                 Rows<const S> table, Index first) {
        simd::weigh_stream<S, S>(stream_of(table, term.rows(), problem_.value_dim),
                                 by_value_row_.from(row, first), count_, outputs_.from(row));
      });
    }
    for (Index row = 0; row < row_count(); ++row) sums[row] = sum_of(row);
  }

  const Problem<S>& problem_;
  Index most_rows_;
  Index long_tile_;
  BiasAdder<S> bias_;
  Rows<S> queries_;
  Rows<S> scores_;
  Rows<S> spare_;
  Rows<S> by_key_row_;
  Rows<S> by_value_row_;
  Rows<S> copied_;
  S* cleaned_;
  Row* rows_;
  double* origins_;  // One for each head.

  DecodeProducts<S> products_;
  const Unit* unit_ = nullptr;
  Index count_ = 0;                         // Queries in each head.
  Range next_;                              // The tile to prefetch.
  ScoreOrder order_ = ScoreOrder::as_keys;  // Of the tile at hand.
  Rows<S> outputs_;
};

}  // namespace posenc::detail

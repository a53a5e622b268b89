// The kernel for a few queries, too few to fill a vector, so channels lie in the lanes instead.
//
// A task makes one pass over one chunk of one KV head, for all the queries of all the heads that
// share it. Each (head, query) is a row. A tile of up to 2048 keys is scored into rows that stay in
// the second-level cache, the rows become weights, and the tile's values are weighed.
//
// Each key and value is read from memory once, in its storage type, and serves only as many
// multiply-adds as there are rows. So memory sets the pace, and simd/loops/streams.hpp orders the
// reads for it. Keys are copied only where the call must encode them, and values where a mask hides
// some of a tile.
#pragma once

#include "posenc/detail/call/scheduling.hpp"
#include "posenc/detail/call/storage_products.hpp"
#include "posenc/detail/scores/hidden_rows.hpp"
#include "posenc/detail/scores/skipping.hpp"
#include "posenc/detail/scores/softmax.hpp"
#include "posenc/detail/scores/steps.hpp"

namespace posenc::detail {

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

  DecodeTask(Arena& arena, const EncodedCall<S>& call, Index most_queries)
      : call_(call),
        most_rows_(call.group * most_queries),
        long_tile_(
            std::clamp(most_scores / std::max<Index>(most_rows_, 1) / short_tile * short_tile,
                       short_tile, longest_tile)),
        steps_(arena, call, most_queries, long_tile_),
        queries_(take(arena, (call.regions + 1) * most_rows_, call.dim)),
        scores_(take(arena, most_rows_, long_tile_ + skew)),
        spare_(take(arena, call.regions > 1 ? most_rows_ : 0, long_tile_ + skew)),
        by_key_row_(take(arena, most_rows_, call.key_table_rows)),
        by_value_row_(take(arena, most_rows_, call.value_table_rows)),
        copied_(take(arena, short_tile, std::max(call.dim, call.value_dim))),
        cleaned_(arena.take<S>({short_tile, call.value_dim})),
        rows_(arena.take<Row>({most_rows_})),
        origins_(arena.take<double>({call.group})) {}

  /// Skipping needs the norms of the keys as they are multiplied, which only a cache has.
  static bool skips(const EncodedCall<S>& call) {
    return call.has_bound() && call.options.skip_negligible && call.cached && !call.encodes_keys;
  }

  /// `nearest` holds the sums of a chunk that is done already, if any.
  EIGEN_DONT_INLINE void run(const DecodeProducts<S>& products, const Unit& unit, Range chunk,
                             const SoftmaxSum* nearest, Partial<S> result) {
    products_ = products;
    unit_ = &unit;
    count_ = unit.sequence.queries.count;
    outputs_ = result.outputs;
    start(chunk);
    const bool skipping = skips(call_);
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

  Index row_count() const { return call_.group * count_; }
  Index head_of(Index member) const { return unit_->kv_head * call_.group + member; }
  Tile tile_of(Index member, Range keys) const { return {head_of(member), {0, count_}, keys}; }
  Rows<S> queries(Index region) const { return queries_.from((region + 1) * most_rows_); }

  PairBlock pairs(Index member, Range keys) const {
    return call_.pairs(unit_->sequence, tile_of(member, keys));
  }

  /// The rows of one head.
  Grid<S> grid(Rows<S> rows, Index member) const { return {rows[member * count_], rows.stride, 1}; }

  SoftmaxSum sum_of(Index row) const {
    return {origins_[row / count_] + rows_[row].maximum, rows_[row].sum};
  }

  void start(Range chunk) {
    const Range regions = call_.regions_of(unit_->sequence, tile_of(0, chunk));
    for (Index member = 0; member < call_.group; ++member) {
      const Index row = member * count_;
      const auto read = [&](Index region) {
        const Rows<S> to = queries(region).from(row);
        call_.read_queries(unit_->sequence, head_of(member), {0, count_}, region, to);
        return to;
      };
      for (Index region = regions.begin; region < regions.end; ++region) read(region);
      origins_[member] = BiasAdder<S>::no_origin;
      if (call_.key_table_rows == 0) continue;
      const Rows<S> raw = read(EncodedCall<S>::raw);
      for_each_term(call_.key_vectors(head_of(member)),
                    [&](const DistanceTerm<S>& term, Rows<const S> table, Index first) {
                      simd::score_stream<S, S>(stream_of(table, term.rows(), call_.dim), raw,
                                               count_, by_key_row_.from(row, first));
                    });
    }
    for (Index row = 0; row < row_count(); ++row) {
      rows_[row] = {no_maximum<S>, 0, simd::norm_bound(queries(regions.begin)[row], call_.dim)};
      std::fill_n(outputs_[row], call_.value_dim, S{0});
      std::fill_n(by_value_row_[row], call_.value_table_rows, S{0});
    }
  }

  bool can_skip(Range keys, const SoftmaxSum* nearest) const {
    float key_norm = 0;
    for_each_run(keys, [&](const KeyRun& run, Index) {
      const float* norms =
          call_.cached->norms.row(run.place.batch, run.place.head, run.place.token);
      key_norm = simd::largest_of(norms, run.count, key_norm);
    });
    const NegligibleKeys<S> negligible(call_, unit_->sequence.keys.count);
    const Interval distances = pairs(0, keys).distances();
    for (Index row = row_count() - 1; row >= 0; --row) {
      const Index head = call_.first_head + head_of(row / count_);
      const double log_sum = (nearest ? nearest[row] : sum_of(row)).log();
      const double bound = call_.hooks.score_bound({head, distances});
      if (!negligible(double{rows_[row].norm} * key_norm, bound, log_sum)) return false;
    }
    return true;
  }

  /// What the mask leaves of these keys, over all the heads of the group.
  Coverage coverage(Range keys) const {
    const Visibility mask(call_, unit_->sequence);
    const Coverage first = mask.coverage(tile_of(0, keys));
    if (!call_.mask.boolean) return first;
    for (Index member = 1; member < call_.group; ++member) {
      if (mask.coverage(tile_of(member, keys)) != first) return Coverage::some;
    }
    return first;
  }

  Index tile_size(Range chunk) const {
    if (chunk.empty() || call_.has_bound() || call_.encodes_keys) return short_tile;
    return coverage(chunk) == Coverage::some ? short_tile : long_tile_;
  }

  Range take_tile(Range& rest, Index size) const {
    if (rest.empty()) return {};
    // Near keys first, so that their sum can prove the far ones negligible.
    if (call_.has_bound()) {
      const Range last{std::max(rest.begin, rest.end - size), rest.end};
      rest.end = last.begin;
      return last;
    }
    const Range first{rest.begin, std::min(rest.end, rest.begin + size)};
    rest.begin = first.end;
    return first;
  }

  /// Without terms that depend on the pair, nothing needs to know which key a score belongs to.
  bool has_pair_terms() const {
    return call_.uses(Stage::scores) || call_.regions > 1 || call_.key_table_rows > 0 ||
           call_.value_table_rows > 0;
  }

  void attend(Range keys) {
    const Coverage seen = coverage(keys);
    if (seen == Coverage::none) return;
    const bool all = seen == Coverage::all;
    order_ =
        all && !call_.encodes_keys && !has_pair_terms() ? ScoreOrder::as_read : ScoreOrder::as_keys;
    multiply_keys(keys);
    for (Index member = 0; member < call_.group; ++member) add_terms(member, keys, seen);
    for (Index row = 0; row < row_count(); ++row) exponentiate(row, keys.size());
    weigh_values(keys, all);
    if (call_.value_table_rows == 0) return;
    for (Index member = 0; member < call_.group; ++member) {
      scatter_rows(call_.value_vectors(head_of(member)), pairs(member, keys), grid(scores_, member),
                   grid(by_value_row_, member));
    }
  }

  template <class Visit>
  void for_each_run(Range keys, const Visit& visit) const {
    call_.store.for_each_run(unit_->sequence.keys, unit_->kv_head, keys, visit);
  }

  /// How far ahead to prefetch, in bytes. The distances were tuned on Zen 4.
  Address lead(const AnyView& tensor, const KeyRun& run, Range later) const {
    if (run.count <= short_tile && !later.empty()) {  // The same spot in the next page or tile.
      const Place next = call_.store.run(unit_->sequence.keys, unit_->kv_head, later).place;
      return address_of(tensor.address(next)) - address_of(tensor.address(run.place));
    }
    const Index stride = tensor.strides().token;
    if (stride != tensor.shape().dim) return 2 * stride * tensor.element_size();
    // With little arithmetic for each byte, the processor's own prefetcher does better.
    return row_count() <= tensor.element_size() ? 1024 : 2048;
  }

  /// Calls visit(stream, offset) for the keys or values where they are stored.
  template <class Visit>
  void for_each_stream(const AnyView& tensor, Range keys, const Visit& visit) const {
    for_each_run(keys, [&](const KeyRun& run, Index offset) {
      const Range rest{keys.begin + offset + run.count, keys.end};
      visit(Stream{tensor.address(run.place), tensor.strides().token, run.count, tensor.shape().dim,
                   lead(tensor, run, rest.empty() ? next_ : rest), order_},
            offset);
    });
  }

  void multiply_keys(Range keys) const {
    const auto product = [&](Index region, Grid<S> grid) {
      const Rows<S> to = grid.by_query();
      if (call_.encodes_keys) {
        call_.read_keys(unit_->sequence, unit_->kv_head, keys, region, copied_);
        simd::score_stream<S, S>(stream_of(copied_, keys.size(), call_.dim), queries(region),
                                 row_count(), to);
        return;
      }
      for_each_stream(call_.k, keys, [&](const Stream& stream, Index offset) {
        products_.score(stream, queries(region), row_count(), to.from(0, offset));
      });
    };
    steps_.multiply(unit_->sequence, tile_of(0, keys), call_.group, grid(scores_, 0),
                    grid(spare_, 0), product);
  }

  void add_terms(Index member, Range keys, Coverage seen) const {
    double& origin = origins_[member];
    const double old_origin = origin;
    const DistanceTerms<S>& terms =
        call_.key_table_rows > 0 ? call_.key_vectors(head_of(member)) : DistanceTerms<S>{};
    steps_.add_terms(unit_->sequence, tile_of(member, keys), seen,
                     {terms, grid(by_key_row_, member)}, grid(scores_, member), origin);
    if (origin == old_origin) return;
    for (Row& row : std::span(rows_ + member * count_, static_cast<std::size_t>(count_))) {
      row.maximum = rebased(row.maximum, old_origin, origin);
    }
  }

  /// Turns a row from scores into weights. A new maximum shrinks all that came before.
  void exponentiate(Index row, Index keys) const {
    S* scores = scores_[row];
    Row& state = rows_[row];
    if (const S maximum = simd::largest_of(scores, keys, state.maximum); maximum > state.maximum) {
      const S keep = std::exp(state.maximum - maximum);
      simd::scale_row(outputs_[row], call_.value_dim, keep);
      simd::scale_row(by_value_row_[row], call_.value_table_rows, keep);
      state.sum *= keep;
      state.maximum = maximum;
    }
    state.sum += simd::exponentiate_row(scores, keys, state.maximum);
  }

  void weigh_values(Range keys, bool all_visible) const {
    if (all_visible) {
      return for_each_stream(call_.v, keys, [&](const Stream& stream, Index offset) {
        products_.weigh(stream, scores_.from(0, offset), row_count(), outputs_);
      });
    }
    const Index width = call_.value_dim;
    call_.store.read(call_.v, unit_->sequence.keys, unit_->kv_head, keys, copied_);
    multiply_visible<S>(copied_, keys.size(), width, grid(scores_, 0), row_count(),
                        grid(outputs_, 0), cleaned_, [&](Rows<const S> values) {
                          simd::weigh_stream<S, S>(stream_of(values, keys.size(), width), scores_,
                                                   row_count(), outputs_);
                        });
  }

  void finish(SoftmaxSum* sums) const {
    for (Index row = 0; row < row_count(); ++row) sums[row] = sum_of(row);
    if (call_.value_table_rows == 0) return;
    for (Index member = 0; member < call_.group; ++member) {
      const Index row = member * count_;
      for_each_term(call_.value_vectors(head_of(member)), [&](const DistanceTerm<S>& term,
                                                              Rows<const S> table, Index first) {
        simd::weigh_stream<S, S>(stream_of(table, term.rows(), call_.value_dim),
                                 by_value_row_.from(row, first), count_, outputs_.from(row));
      });
    }
  }

  const EncodedCall<S>& call_;
  Index most_rows_;
  Index long_tile_;
  ScoreSteps<S> steps_;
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
  ScoreOrder order_ = ScoreOrder::as_keys;  // How the current tile's scores are ordered.
  Rows<S> outputs_;
};

}  // namespace posenc::detail

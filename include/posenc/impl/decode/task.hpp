// The kernel for a few queries over many keys. Keys or channels lie in the lanes, so no lane is
// wasted.
//
// A task makes one pass over one segment of one KV head, for all the queries of the heads that
// share it. Each (head, query) is a row. A tile of up to 2048 keys is scored into rows that stay in
// the second-level cache, the rows become weights, and the tile's values are weighed.
//
// Each key and value is read from memory once, in its storage type, and serves as many
// multiply-adds as there are rows. A cache is laid out for that (detail/blocks.hpp). The
// caller's own rows are streamed if the queries are few (streams.hpp), and else converted in strips
// (strips.hpp). Keys are copied only where the call must encode them.
#pragma once

#include "posenc/impl/decode/row_tables.hpp"
#include "posenc/impl/decode/tile_products.hpp"
#include "posenc/impl/scores/dropout.hpp"
#include "posenc/impl/scores/skipping.hpp"
#include "posenc/impl/scores/softmax.hpp"
#include "posenc/impl/scores/steps.hpp"

namespace posenc::detail {

/// A segment's result: for each row a softmax sum, and the values weighted on the same scale.
template <class S>
struct Partial {
  SoftmaxSum* sums = nullptr;
  Rows<S> outputs;

  Partial from(Index row) const { return {sums + row, outputs.from(row)}; }
};

template <class S>
class DecodeTask {
 public:
  /// Memory streams best in long tiles. Short ones serve where rows are copied or may be skipped.
  static constexpr Index longest_tile = 2048;
  static constexpr Index short_tile = 256;

  /// In a task. One head's queries must fit.
  static constexpr Index most_rows = most_decoded_rows;

  DecodeTask(Arena& arena, const EncodedCall<S>& call, Index most_queries)
      : call_(call),
        room_(room_for_rows(std::min(call.group * most_queries, most_rows))),
        steps_(arena, call, most_queries, longest_tile, most_scores),
        products_(arena, call, room_, longest_tile),
        queries_(take(arena, call.regions * room_, call.dim)),
        scores_(take_scores(arena, true)),
        spare_(take_scores(arena, call.regions > 1 || call.tables.counts)),
        tables_(arena, call, room_),
        rows_(arena.take<Row>({room_})),
        norms_(arena.take<S>({room_})),
        origins_(arena.take<double>({room_})),
        counts_(call.tables.counts ? arena.take<double>({room_}) : nullptr) {}

  /// Skipping needs the norms of the keys as they are multiplied, which only a cache has.
  static bool skips(const EncodedCall<S>& call) {
    return call.has_bound() && call.options.skip_negligible && call.cached && !call.encodes_keys;
  }

  /// `nearest` holds the sums of a segment that is done already, if any. With `refines`, this
  /// segment is done too, and is run again only if its queries turn out to need origins.
  EIGEN_DONT_INLINE void run(const StorageProducts<S>& products, const Unit& unit, Range heads,
                             const SeenKeys& segment, const SoftmaxSum* nearest, Partial<S> result,
                             bool refines) {
    unit_ = &unit;
    heads_ = heads;
    count_ = unit.sequence.queries.count;
    products_.start(products, unit, row_count());
    outputs_ = result.outputs;
    has_origins_ = false;
    if (refines && !find_origins(segment)) return;
    start(segment);
    const bool skipping = skips(call_);
    const bool skips_all = skipping && nearest && can_skip(segment, nearest);
    SeenKeys rest{skips_all ? Range{} : segment.run(), segment.front};
    if (!refines && surely_needs_origins(call_, unit.sequence, tile_of(0, unit.seen.hull())))
      find_origins(rest);
    const Index size = tile_size();
    scores_.stride = spare_.stride = size + skew;
    bool in_front = false;
    for (Range keys = take_tile(rest, size); !keys.empty(); keys = next_) {
      next_ = take_tile(rest, size);
      if (keys.begin < segment.begin && !std::exchange(in_front, true))
        move_tables_to(segment.front);
      if (!skipping || !can_skip(keys, nearest)) attend(keys);
    }
    finish(result.sums);
  }

 private:
  static constexpr Index most_scores =
      2 * most_rows * short_tile;  // So that they stay in the cache.

  /// Spreads the rows over the cache's sets, and takes what a product writes past its keys.
  static constexpr Index skew = block_slots;

  struct Row {
    S maximum;
    S sum;
  };

  /// The products write whole blocks of rows, and one head's block may start at any row.
  static Index room_for_rows(Index rows) { return round_up(rows, 4) + 4; }

  static Rows<S> take(Arena& arena, Index rows, Index width) {
    const Index stride = padded<S>(width);
    return {arena.take<S>({rows, stride}), stride};
  }

  /// Their stride is set with the size of a tile.
  Rows<S> take_scores(Arena& arena, bool needed) const {
    const Index scores = std::min(room_ * longest_tile, 2 * most_scores);
    return {arena.take<S>({needed ? scores + room_ * skew : 0})};
  }

  Index row_count() const { return heads_.size() * count_; }
  Index head_of(Index member) const { return heads_.begin + member; }
  Tile tile_of(Index member, Range keys) const { return {head_of(member), {0, count_}, keys}; }
  Rows<S> queries(Index region) const { return queries_.from(region * room_); }

  PairBlock pairs(Index member, Range keys) const {
    return call_.pairs(unit_->sequence, tile_of(member, keys));
  }

  /// The rows of one head.
  PairMatrix<S> grid(Rows<S> rows, Index member) const {
    return {rows[member * count_], rows.stride, 1};
  }

  SoftmaxSum sum_of(Index row) const {
    return {rows_[row].maximum, rows_[row].sum, has_origins_ ? origins_[row] : 0};
  }

  void start(const SeenKeys& segment) {
    const Index rows = row_count();
    const Range regions = call_.regions_of(unit_->sequence, tile_of(0, segment.hull()));
    for (Index region = regions.begin; region < regions.end; ++region) {
      call_.read_queries(unit_->sequence, heads_, {0, count_}, region, queries(region));
      simd::scale_rows(queries(region), rows, call_.dim, static_cast<S>(call_.scale));
    }
    if (skips(call_)) simd::bound_norms<S>(queries(0), rows, call_.dim, norms_);
    for (Index region = regions.begin; region < regions.end; ++region)
      products_.rotate_queries(queries(region));
    if (counts_) std::fill_n(counts_, rows, 0.0);
    std::fill_n(rows_, rows, Row{no_maximum<S>, 0});
    std::fill_n(outputs_.data, rows * outputs_.stride, S{0});
    if (call_.uses(distance_table_stages)) tables_.start(unit_->sequence, heads_, segment.run());
  }

  /// The first keys get tables of their own, which spares all the rows between them and a window.
  void move_tables_to(Range front) {
    if (!call_.uses(distance_table_stages)) return;
    finish_outputs();
    products_.rotate_outputs(outputs_);
    tables_.start(unit_->sequence, heads_, front);
  }

  /// Gives an origin to each row that needs one, and returns whether any does.
  POSENC_RARE bool find_origins(SeenKeys rest) {
    std::fill_n(origins_, row_count(), -infinity<double>);
    for (Range keys; !(keys = take_tile(rest, tile_size())).empty();) {
      for (Index member = 0; member < heads_.size(); ++member) {
        double* largest = origins_ + member * count_;
        if (!cannot_raise(call_, unit_->sequence, tile_of(member, keys), largest))
          steps_.find_largest_biases(unit_->sequence, tile_of(member, keys), largest);
      }
    }
    return has_origins_ = settle_origins<S>(origins_, row_count());
  }

  bool can_skip(Range keys, const SoftmaxSum* nearest) const {
    float key_norm = 0;
    call_.store.for_each_run(unit_->sequence, unit_->kv_head, keys, [&](const KeyRun& run, Index) {
      const float* norms = call_.cached->norms[run.place.head] + run.place.token;
      key_norm = simd::largest_of(norms, run.count, key_norm);
    });
    const NegligibleKeys<S> negligible(call_, unit_->sequence.keys.count);
    const Interval distances = pairs(0, keys).distances();
    for (Index row = row_count() - 1; row >= 0; --row) {
      const double log_sum = (nearest ? nearest[row] : sum_of(row)).log();
      const double bound =
          call_.score_bound(unit_->sequence, tile_of(row / count_, keys), distances);
      if (!negligible(double{norms_[row]} * key_norm, bound, log_sum)) return false;
    }
    return true;
  }

  /// What the mask leaves of these keys, over all the task's heads.
  Coverage coverage(Range keys) const {
    const Visibility mask(call_, unit_->sequence);
    const Coverage first = mask.coverage(tile_of(0, keys));
    if (!call_.mask.boolean) return first;
    for (Index member = 1; member < heads_.size(); ++member) {
      if (mask.coverage(tile_of(member, keys)) != first) return Coverage::some;
    }
    return first;
  }

  /// The near keys' sum can prove the far ones negligible, and a count starts from them.
  bool starts_near() const { return call_.has_bound() || call_.tables.counts; }

  Index tile_size() const {
    if (starts_near() || TileProducts<S>::copies_keys(call_)) return short_tile;
    Index size = longest_tile;
    while (size > short_tile && size * row_count() > most_scores) size /= 2;
    return size;
  }

  Range take_tile(SeenKeys& rest, Index size) const {
    if (rest.empty()) rest = {rest.front};
    if (rest.empty()) return {};
    if (starts_near()) {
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
    return call_.uses(Stage::scores) || call_.regions > 1 || call_.tables.key_slots > 0 ||
           call_.tables.value_slots > 0 || call_.drops;
  }

  void attend(Range keys) {
    const Coverage seen = coverage(keys);
    if (seen == Coverage::none) return;
    bool all = seen == Coverage::all;
    const bool any_order = all && !call_.encodes_keys && !has_pair_terms();
    products_.move_to(keys, next_, any_order ? ScoreOrder::as_read : ScoreOrder::as_keys);
    multiply_keys(keys);
    for (Index member = 0; member < heads_.size(); ++member)
      all &= add_terms(member, keys, seen) == Coverage::all;
    for (Index row = 0; row < row_count(); ++row) exponentiate(row, keys.size());
    for (Index member = 0; call_.drops && member < heads_.size(); ++member)
      apply_dropout(call_, unit_->sequence, tile_of(member, keys), grid(scores_, member));
    all ? products_.weigh(scores_, outputs_) : products_.weigh_visible(scores_, outputs_);
    for (Index member = 0; call_.tables.value_slots > 0 && member < heads_.size(); ++member)
      tables_.add_weights(member, pairs(member, keys), grid(scores_, member));
  }

  void multiply_keys(Range keys) {
    const auto product = [&](Index region, Range part, PairMatrix<S> grid) {
      products_.score(region, part, queries(region), grid.by_query());
    };
    steps_.multiply(unit_->sequence, tile_of(0, keys), heads_.size(), grid(scores_, 0),
                    grid(spare_, 0), product);
  }

  Coverage add_terms(Index member, Range keys, Coverage seen) {
    KeyTables<S> tables = tables_.key_tables(member);
    if (counts_) {
      tables.gates = grid(spare_, member);
      tables.counts = counts_ + member * count_;
    }
    return steps_.add_terms(unit_->sequence, tile_of(member, keys), seen, tables,
                            grid(scores_, member),
                            has_origins_ ? origins_ + member * count_ : nullptr);
  }

  /// Turns a row from scores into weights. A new maximum shrinks all that came before.
  void exponentiate(Index row, Index keys) const {
    S* scores = scores_[row];
    Row& state = rows_[row];
    if (const S maximum = simd::largest_of(scores, keys, state.maximum); maximum > state.maximum) {
      if (state.sum == 0) {
        state = {maximum, simd::exponentiate_row(scores, keys, maximum)};
        return;
      }
      const S keep = std::exp(state.maximum - maximum);
      simd::scale_row(outputs_[row], call_.value_dim, keep);
      tables_.shrink(row, keep);
      state.sum *= keep;
      state.maximum = maximum;
    }
    state.sum += simd::exponentiate_row(scores, keys, state.maximum);
  }

  void finish(SoftmaxSum* sums) {
    for (Index row = 0; row < row_count(); ++row) sums[row] = sum_of(row);
    finish_outputs();
  }

  void finish_outputs() {
    products_.rotate_outputs(outputs_);
    if (call_.tables.value_slots > 0) tables_.finish(outputs_);
  }

  const EncodedCall<S>& call_;
  Index room_;  // For rows.
  ScoreSteps<S> steps_;
  TileProducts<S> products_;
  Rows<S> queries_;
  Rows<S> scores_;
  Rows<S> spare_;
  RowTables<S> tables_;
  Row* rows_;
  S* norms_;
  double* origins_;  // One for each row; see scores/origins.hpp.
  double* counts_;

  const Unit* unit_ = nullptr;
  Range heads_;
  Index count_ = 0;  // Queries in each head.
  Range next_;       // The tile to prefetch.
  Rows<S> outputs_;
  bool has_origins_ = false;
};

}  // namespace posenc::detail

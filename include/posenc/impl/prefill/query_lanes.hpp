// A tile of queries, transposed so that each query has a vector lane, and their scores against
// tiles of keys. With queries in the lanes a softmax needs no sums across a vector.
#pragma once

#include "posenc/impl/prefill/key_panels.hpp"
#include "posenc/impl/prefill/key_walk.hpp"
#include "posenc/impl/prefill/lane_tables.hpp"
#include "posenc/impl/scores/dropout.hpp"
#include "posenc/impl/scores/hidden_rows.hpp"
#include "posenc/impl/scores/softmax.hpp"
#include "posenc/impl/scores/steps.hpp"

namespace posenc::detail {

template <class S>
struct OldSums {
  bool exist = true;
  const S* factors = nullptr;  // If set, one for each lane.
};

template <class S>
class QueryLanes {
 public:
  QueryLanes(Arena& arena, const EncodedCall<S>& call)
      : call_(call),
        steps_(arena, call, tile_queries, tile_keys, tile_queries * tile_keys),
        rows_(take_rows<S>(arena, call.dim, call.regions)),
        lanes_(take_lanes<S>(arena, call.dim, call.regions)),
        scores_(take_lanes<S>(arena, tile_keys)),
        spare_(take_lanes<S>(arena, call.regions > 1 || call.tables.counts ? tile_keys : 0)),
        tables_(arena, call),
        origins_(arena.take<double>({tile_queries})),
        counts_(arena.take<double>({call.tables.counts ? tile_queries : 0})),
        cleaned_(arena.take<S>({tile_keys, widest(call)})),
        packed_lanes_(take_lanes<S>(arena, call.packs ? ceil_div(call.dim, 2) : 0, call.regions)),
        packed_units_(arena.take<S>({call.packs ? call.regions : 0, tile_queries})),
        for_int16_(take_lanes<S>(arena, call.packs ? tile_keys : 0)) {}

  /// What the next products will prefetch.
  Lookahead& ahead() { return ahead_; }
  void clear_ahead() { ahead_.clear(call_.has_bias ? 1 : 0); }

  /// Asks for the keys, values and dense bias of the tile after this one.
  void look_past(const LaneTile& tile, const KeyPanel<S>& panel) {
    if (tile.next_keys.empty()) return;
    if (call_.has_bias)
      steps_.dense_bias().look_ahead(unit_->sequence, {head_, queries_, tile.next_keys}, ahead_);
    panel.look_ahead(tile.next_keys,
                     call_.regions_of(unit_->sequence, {head_, queries_, tile.next_keys}).begin,
                     ahead_);
  }

  /// Without `keeps_rows`, rows(region) may be left unfilled.
  void load(const QueryTile& job, bool keeps_rows) {
    keeps_rows_ = keeps_rows;
    const bool is_alike = sees_alike(job);
    unit_ = job.unit;
    head_ = job.head;
    has_origins_ = is_packed_ = false;
    if (!is_alike) find_keys(job.queries);
    for (Index region = regions_.begin; region < regions_.end; ++region) read(region);
  }

  /// Whether these are the same queries in another head, and so reach the same keys.
  bool sees_alike(const QueryTile& job) const {
    return sequence_number_ == job.unit->sequence.number && queries_.begin == job.queries.begin &&
           queries_.end == job.queries.end;
  }

  /// The keys that any of the queries may see, and the regions that those pairs lie in.
  const SeenKeys& seen() const { return seen_; }
  Range regions() const { return regions_; }

  bool all_reach(Range keys) const {
    return inside_.begin <= keys.begin && keys.end <= inside_.end;
  }

  /// All the queries with all the keys seen, which they must all reach.
  LaneTile whole_tile() const {
    const Tile tile{head_, queries_, seen_.run()};
    const bool has_flags = call_.mask.padding || call_.mask.boolean || call_.has_bias;
    return {tile, 0, {}, has_flags ? visibility().coverage(tile) : Coverage::all};
  }

  /// Of the latest tile, once its terms have been added.
  bool hides_any() const { return coverage_ != Coverage::all; }

  /// Multiplies `rows` by the scale, which the lanes carry already.
  void scale_rows() const {
    for (Index region = regions_.begin; region < regions_.end; ++region)
      simd::scale_rows(rows(region), queries_.size(), call_.dim, static_cast<S>(call_.scale));
  }

  /// The queries of a region, with one row each.
  Rows<S> rows(Index region) const { return rows_.from(region * tile_queries); }

  Rows<S> scores(const LaneTile& tile) const { return scores_.from(0, tile.lane); }
  Rows<S> spare(const LaneTile& tile) const { return spare_.from(0, tile.lane); }
  const LaneTables<S>& tables() const { return tables_; }
  const Sequence& sequence() const { return unit_->sequence; }
  const TileData<const double>& tile_data() const { return steps_.bias().tile_data(); }
  PairBlock pairs(const Tile& tile) const { return call_.pairs(unit_->sequence, tile); }

  /// What is subtracted from a query's scores; see scores/origins.hpp.
  double origin(Index lane) const { return has_origins_ ? origins_[lane] : 0; }
  bool has_origins() const { return has_origins_; }

  /// Gives an origin to each query that needs one, and returns whether any does.
  POSENC_RARE bool find_origins() {
    if (!adds_bias(call_)) return false;
    std::fill_n(origins_, queries_.size(), -infinity<double>);
    walk(
        seen_,
        [&](Range keys) {
          return cannot_raise(call_, sequence(), {head_, queries_, keys}, origins_);
        },
        [&](const LaneTile& tile) {
          steps_.find_largest_biases(sequence(), tile, origins_ + tile.lane);
        });
    return has_origins_ = settle_origins<S>(origins_, queries_.size());
  }

  /// Calls visit(keys) for stretches that make up the keys seen, with tables() loaded for each. The
  /// first keys are a stretch of their own, or a table would be multiplied by all the rows between
  /// them and a window, which takes quadratic time.
  template <class Visit>
  void for_each_stretch(const Visit& visit) {
    if (seen_.empty()) return;
    if (call_.tables.counts) std::fill_n(counts_, tile_queries, 0.0);
    for (const SeenKeys& keys : {SeenKeys{seen_.run()}, SeenKeys{{}, seen_.front}}) {
      if (keys.count() == 0) continue;
      if (call_.uses(distance_table_stages))
        tables_.load(sequence(), {head_, queries_, keys.empty() ? keys.front : keys.run()});
      visit(keys);
    }
  }

  /// Calls visit(tile) for tiles that cover what is visible of these keys, but for those that
  /// skip(keys) gives up.
  template <class Skip, class Visit>
  void walk(const SeenKeys& some, const Skip& skip, const Visit& visit) const {
    if (seen_.empty()) return;
    const Index start = std::clamp(unit_->sequence.diagonal + queries_.begin, some.begin, some.end);
    KeySide future{start, true, some.end - start, inside_.end - start};
    if (call_.tables.counts)
      future = {some.end, false, future.length, future.open < future.length ? 0 : future.length};
    const KeySide past{start, false, start - some.begin, start - inside_.begin};
    const KeySide front{some.front.end, false, some.front.size(), some.front.size()};
    walk_keys(future, past, front, skip, [&](Range keys, Range next) {
      LaneTile tile = tile_for(keys);
      tile.next_keys = next;
      if (tile.coverage != Coverage::none) visit(tile);
    });
  }

  /// Calls visit(tile) for tiles that cover all the visible keys, once scores(tile) is complete.
  void for_each_scored(const KeyPanel<S>& panel, FunctionRef<void(const LaneTile&)> visit) {
    const auto score = [&](const LaneTile& tile) {
      clear_ahead();
      look_past(tile, panel);
      multiply_keys(tile, panel);
      add_terms(tile, panel);
      visit(tile);
    };
    for_each_stretch([&](const SeenKeys& keys) {
      walk(
          keys, [](Range) { return false; }, score);
    });
  }

  /// to[key][lane] = <rows[key], lanes[.][lane]>, for some keys or values of a tile.
  void project(const LaneTile& tile, Range keys, KeyRows<const S> rows, Index width, Rows<S> lanes,
               Rows<S> to) {
    simd::multiply(projection_of(tile, keys, rows, width, lanes, to), keys.size(),
                   tile.queries.size());
  }

  /// Fills scores(tile) with the scaled products, after softcap.
  void multiply_keys(const LaneTile& tile, const KeyPanel<S>& panel) {
    const Int16Loops<S>* int16 = panel.int16(tile.keys);
    if (int16 && !std::exchange(is_packed_, true)) {
      for (Index region = regions_.begin; region < regions_.end; ++region)
        int16->pack_queries(lanes(region), queries_.size(), call_.dim, packed(region, 0));
    }
    const auto multiply = [&](Index region, Range keys, PairMatrix<S> to) {
      const Product<S> product =
          projection_of(tile, keys, panel.keys(region), call_.dim, lanes(region), to.by_key());
      if (!int16) return simd::multiply(product, keys.size(), tile.queries.size());
      int16->score(product, panel.packed_keys(region, tile.keys.begin + keys.begin),
                   packed(region, tile.lane), keys.size(), tile.queries.size(), for_int16_.data);
    };
    steps_.multiply(unit_->sequence, tile, 1, grid_of(scores(tile)), grid_of(spare(tile)),
                    multiply);
  }

  /// Completes scores(tile) with the encoding's terms and the mask.
  void add_terms(const LaneTile& tile, const KeyPanel<S>& panel) {
    coverage_ =
        steps_.add_terms(unit_->sequence, tile, tile.coverage, key_tables(tile, panel),
                         grid_of(scores(tile)), has_origins_ ? origins_ + tile.lane : nullptr);
  }

  KeyTables<S> key_tables(const LaneTile& tile, const KeyPanel<S>& panel) const {
    const bool reads_keys = call_.tables.key_content_slots > 0;
    KeyTables<S> tables =
        tables_.for_tile(tile, reads_keys ? panel.keys(0).from(tile.keys.begin) : Rows<const S>{});
    if (call_.tables.counts) {
      tables.gates = grid_of(spare(tile));
      tables.counts = counts_ + tile.lane;
    }
    return tables;
  }

  /// On a tile's weights, or on their gradients.
  void drop(const LaneTile& tile, Rows<S> weights) const {
    if (call_.drops) apply_dropout(call_, unit_->sequence, tile, grid_of(weights));
  }

  /// Adds a tile's keys or values, weighted, to the sums, which `old` rescales first. Hidden ones
  /// have no effect.
  void weigh_visible(const LaneTile& tile, KeyRows<const S> all_rows, Index width, Rows<S> weights,
                     Rows<S> all_sums, OldSums<S> old = {}) {
    const Rows<const S> rows = all_rows.from(tile.keys.begin);
    const Rows<S> sums = all_sums.from(0, tile.lane);
    const auto multiply = [&](Rows<const S> finite_rows) {
      simd::multiply(weighing_of(tile, finite_rows, weights, sums, old), width,
                     tile.queries.size());
    };
    if (coverage_ == Coverage::all) return multiply(rows);
    multiply_visible(rows, tile.keys.size(), width, grid_of(weights), tile.queries.size(),
                     grid_of(sums), cleaned_, multiply);
  }

  /// The same with the tile's values, and scores(tile) for their weights.
  void weigh_values(const LaneTile& tile, const KeyPanel<S>& panel, Rows<S> sums, OldSums<S> old) {
    const Index width = call_.value_dim;
    const Int16Loops<S>* int16 = panel.int16(tile.keys);
    if (!int16) return weigh_visible(tile, panel.values(), width, scores(tile), sums, old);
    // It leaves the weights of the values that need floats in for_int16_, if there are any.
    if (int16->weigh(weighing_of(tile, {}, scores(tile), sums.from(0, tile.lane), old),
                     panel.packed_values(), panel.packed_number(tile.keys.begin), width,
                     tile.queries.size(), for_int16_.data))
      weigh_visible(tile, panel.values(), width, for_int16_, sums);
  }

 private:
  static Index widest(const EncodedCall<S>& call) { return std::max(call.dim, call.value_dim); }

  void find_keys(Range queries) {
    sequence_number_ = sequence().number;
    queries_ = queries;
    const Visibility mask = visibility();
    seen_ = mask.keys_for_any(queries);
    inside_ = mask.keys_for_all(queries);
    regions_ = {};
    if (seen_.empty()) return;
    regions_ = call_.regions_of(sequence(), {head_, queries, seen_.run()});
    if (seen_.front.empty()) return;
    const Range more = call_.regions_of(sequence(), {head_, queries, seen_.front});
    regions_ = {std::min(regions_.begin, more.begin), std::max(regions_.end, more.end)};
  }

  Product<S> projection_of(const LaneTile& tile, Range keys, KeyRows<const S> rows, Index width,
                           Rows<S> lanes, Rows<S> to) {
    Product<S> product = projection<S>(rows.from(tile.keys.begin + keys.begin), width,
                                       lanes.from(0, tile.lane), to.from(keys.begin));
    product.ahead = &ahead_;
    return product;
  }

  Product<S> weighing_of(const LaneTile& tile, Rows<const S> rows, Rows<S> weights, Rows<S> sums,
                         OldSums<S> old) {
    Product<S> product = weighing<S>(rows, tile.keys.size(), weights, sums);
    product.accumulate = old.exist;
    product.keep = old.factors;
    product.ahead = &ahead_;
    return product;
  }

  Int16Rows<S> packed(Index region, Index lane) const {
    return {packed_lanes_.from(region * padded<S>(ceil_div(call_.dim, 2)), lane),
            packed_units_ + region * tile_queries + lane};
  }

  /// The tile of these keys, without the cache lines of queries that see none of them.
  LaneTile tile_for(Range keys) const {
    const Visibility mask = visibility();
    const Range seeing = mask.queries_for_any(queries_, keys);
    const Index lane = (seeing.begin - queries_.begin) / line_values<S> * line_values<S>;
    const Index end =
        std::min(queries_.end, queries_.begin + padded<S>(seeing.end - queries_.begin));
    const Tile tile{head_, {queries_.begin + lane, end}, keys};
    return {tile, lane, {}, mask.coverage(tile)};
  }

  Visibility visibility() const { return {call_, unit_->sequence}; }
  Rows<S> lanes(Index region) const { return lanes_.from(region * padded<S>(call_.dim)); }

  void read(Index region) const {
    const Rows<S> to = lanes(region);
    const auto scale = static_cast<S>(call_.scale);
    const bool copies = keeps_rows_ || call_.uses(Stage::queries);
    const Index direct = copies ? 0 : call_.q.template in_whole_squares<S>(queries_.size());
    if (direct > 0) {
      simd::transpose<S>(
          call_.q.template rows<const S>(unit_->sequence.query_location(head_, queries_.begin)), to,
          direct, call_.dim, {&scale, 0});
    }
    // A block at a time, and in the same place if it may be, so that it stays in the first-level
    // cache.
    constexpr Index block = 32;
    for (Index done = direct; done < queries_.size(); done += block) {
      const Range part{queries_.begin + done,
                       std::min(queries_.end, queries_.begin + done + block)};
      const Rows<S> copy = rows(region).from(keeps_rows_ ? done : 0);
      call_.read_queries(unit_->sequence, {head_, head_ + 1}, part, region, copy);
      to_lanes(copy, part.size(), call_.dim, scale, to.from(0, done));
    }
  }

  const EncodedCall<S>& call_;
  ScoreSteps<S> steps_;
  Rows<S> rows_;
  Rows<S> lanes_;
  Rows<S> scores_;
  Rows<S> spare_;
  LaneTables<S> tables_;
  double* origins_;
  double* counts_;
  S* cleaned_;
  Rows<S> packed_lanes_;
  S* packed_units_;
  Rows<S> for_int16_;

  const Unit* unit_ = nullptr;
  Index sequence_number_ = -1;
  bool keeps_rows_ = true;
  Index head_ = 0;
  Range queries_;
  SeenKeys seen_;
  Range inside_;
  Range regions_;
  bool has_origins_ = false;
  bool is_packed_ = false;
  Coverage coverage_ = Coverage::all;  // Of the latest tile, once its terms have been added.
  Lookahead ahead_;
};

}  // namespace posenc::detail

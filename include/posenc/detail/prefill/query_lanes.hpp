// A tile of queries, transposed so that each query has a vector lane, and their scores against
// tiles of keys. With queries in the lanes a softmax needs no sums across a vector.
#pragma once

#include "posenc/detail/prefill/key_panels.hpp"
#include "posenc/detail/prefill/lane_tiles.hpp"
#include "posenc/detail/scores/bias.hpp"
#include "posenc/detail/scores/distance_rows.hpp"
#include "posenc/detail/scores/softmax.hpp"
#include "posenc/detail/simd/leaves.hpp"

namespace posenc::detail {

template <class S>
class QueryLanes {
 public:
  QueryLanes(Arena& arena, const Problem<S>& problem)
      : problem_(problem),
        bias_(arena, problem, tile_queries, tile_keys),
        rows_(take_rows<S>(arena, problem.dim, problem.regions + 1)),
        lanes_(take_lanes<S>(arena, problem.dim, problem.regions)),
        scores_(take_lanes<S>(arena, tile_keys)),
        spare_(take_lanes<S>(arena, tile_keys, problem.regions > 1)),
        by_key_row_(take_lanes<S>(arena, problem.key_vector_rows)),
        cleaned_(arena.take<S>({tile_keys, widest(problem)})),
        bfloat16_scratch_(
            arena.take<S>({problem.q.template holds<Eigen::bfloat16>(),
                           bfloat16_scratch(widest(problem), tile_keys, tile_queries)})) {}

  /// Makes the products with keys and values round their operands to bfloat16.
  void use(Bfloat16Product<S> product) { bfloat16_product_ = product; }

  /// Call it once. `results` is where these queries' results will be written.
  void load(const Unit& unit, Index head, Range queries, const Tensor& results) {
    results_ = address_of(results.address(unit.sequence.query_place(head, queries.begin)));
    unit_ = &unit;
    head_ = head;
    queries_ = queries;
    origin_ = BiasAdder<S>::no_origin;
    const Visibility mask = visibility();
    seen_ = mask.keys_for_any(queries);
    inside_ = mask.keys_for_all(queries);
    if (seen_.empty()) return;
    const Tile all{head, queries, seen_};
    regions_ = problem_.regions_of(unit.sequence, all);
    if (problem_.uses(vector_stages)) {
      const Interval distances = problem_.visible_distances(unit.sequence, all);
      key_terms_ = problem_.key_vectors(head).within(distances);
      value_terms_ = problem_.value_vectors(head).within(distances);
    }
    if (problem_.key_vector_rows > 0) {
      read(Problem<S>::raw, lanes_);
      project_terms(key_terms_, lanes_, by_key_row_);
    }
    for (Index region = regions_.begin; region < regions_.end; ++region)
      read(region, lanes(region));
  }

  /// The keys that the band lets any of the queries see, and the regions that those pairs lie in.
  Range seen() const { return seen_; }
  Range regions() const { return regions_; }

  /// The scaled queries of a region, or the raw ones, with one row each.
  Rows<S> rows(Index region) const { return rows_.from((region + 1) * tile_queries); }

  Rows<S> scores(const LaneTile& tile) const { return scores_.from(0, tile.lane); }
  Rows<S> spare(const LaneTile& tile) const { return spare_.from(0, tile.lane); }
  const VectorTerms<S>& key_terms() const { return key_terms_; }
  const VectorTerms<S>& value_terms() const { return value_terms_; }
  PairBlock pairs(const Tile& tile) const { return problem_.pairs(unit_->sequence, tile); }

  /// What has been taken out of the scores. It may change with each tile.
  double origin() const { return origin_; }

  /// Calls visit(tile) for tiles that cover the visible keys, from the diagonal outwards. Before
  /// each it asks skip(keys), about ever longer ranges while the answer is yes.
  template <class Skip, class Visit>
  void walk(const Skip& skip, const Visit& visit) const {
    if (seen_.empty()) return;
    const Index start =
        std::clamp(unit_->sequence.diagonal + queries_.begin, seen_.begin, seen_.end);
    const KeySide future{start, true, seen_.end - start, inside_.end - start};
    const KeySide past{start, false, start - seen_.begin, start - inside_.begin};
    for (const KeySide& side : {future, past}) {
      Index leap = tile_keys;
      for (Index done = 0; done < side.length;) {
        if (skip(side.keys(done, leap))) {
          done += std::exchange(leap, 2 * leap);
        } else if (leap > tile_keys) {
          leap /= 2;
        } else {
          LaneTile tile = tile_for(side.tile(done));
          done += tile.keys.size();
          const Range next = side.forwards && done == side.length ? past.tile(0) : side.tile(done);
          if (!next.empty()) tile.next_key = next.begin;
          if (tile.coverage != Coverage::none) visit(tile);
        }
      }
    }
  }

  /// to[key][lane] = <rows[key], lanes[.][lane]>, for the keys or values of a tile.
  void project(const LaneTile& tile, Rows<const S> rows, Index width, Rows<S> lanes, Rows<S> to,
               double scale = 1) const {
    Product<S> product =
        projection<S>(rows.from(tile.keys.begin), width, lanes.from(0, tile.lane), to);
    product.ahead = tile.next_key ? address_of(rows[*tile.next_key]) : next_queries();
    // Rounding encoded queries or keys would give an error that grows with the scores.
    const bool as_stored = !problem_.uses(Stage::queries) && !problem_.encodes_keys;
    if (!as_stored) return simd::multiply(product, tile.keys.size(), tile.queries.size());
    run(product, tile.keys.size(), tile.queries.size(), scale);
  }

  /// Fills scores(tile) with the scaled products, after softcap.
  void multiply_keys(const LaneTile& tile, const KeyPanels<S>& panels, Index slot) const {
    const PairBlock block = pairs(tile);
    const Range regions = problem_.regions_of(unit_->sequence, tile);
    for (Index region = regions.begin; region < regions.end; ++region) {
      const bool first = region == regions.begin;
      project(tile, panels.keys(slot, *unit_, region), problem_.dim, lanes(region),
              first ? scores(tile) : spare(tile), problem_.scale);
      if (!first) copy_region(problem_, block, region, grid_of(spare(tile)), grid_of(scores(tile)));
    }
    if (const auto& cap = problem_.options.softcap) {
      simd::apply_softcap(*cap, scores(tile), block.keys, block.queries);
    }
  }

  /// Completes scores(tile) with the encoding's terms and the mask.
  void add_terms(const LaneTile& tile) {
    const PairBlock block = pairs(tile);
    const Grid<S> grid = grid_of(scores(tile));
    bias_.add(block, grid, origin_);
    gather_rows(key_terms_, block, grid_of(by_key_row_).from(tile.lane), grid);
    if (tile.coverage != Coverage::all) visibility().hide(tile, grid);
  }

  /// Multiplies the sums by `keep`, and adds a tile's keys or values, weighted. Hidden ones have no
  /// effect.
  void weigh_visible(const LaneTile& tile, Rows<const S> all_rows, Index width, Rows<S> weights,
                     Rows<S> all_sums, const S* keep = nullptr) const {
    const Rows<const S> rows = all_rows.from(tile.keys.begin);
    const Rows<S> sums = all_sums.from(0, tile.lane);
    const auto multiply = [&](Rows<const S> finite_rows) {
      Product<S> product = weighing<S>(finite_rows, tile.keys.size(), weights, sums);
      product.keep = keep;
      product.ahead = tile.next_key ? address_of(all_rows[*tile.next_key]) : results_;
      run(product, width, tile.queries.size(), 1);
    };
    if (tile.coverage == Coverage::all) return multiply(rows);
    multiply_visible(rows, tile.keys.size(), width, grid_of(weights), tile.queries.size(),
                     grid_of(sums), cleaned_, multiply);
  }

  /// Multiplies each table row of the terms by each lane.
  void project_terms(const VectorTerms<S>& terms, Rows<S> lanes, Rows<S> by_row) const {
    for_each_term(terms, [&](const VectorTerm<S>& term, Rows<const S> table, Index first) {
      simd::multiply(projection<S>(table, table.stride, lanes, by_row.from(first)), term.rows(),
                     queries_.size());
    });
  }

  /// Adds to each lane the terms' table rows, weighted.
  void weigh_terms(const VectorTerms<S>& terms, Rows<S> by_row, Rows<S> sums) const {
    for_each_term(terms, [&](const VectorTerm<S>& term, Rows<const S> table, Index first) {
      simd::multiply(weighing<S>(table, term.rows(), by_row.from(first), sums), table.stride,
                     queries_.size());
    });
  }

 private:
  static Index widest(const Problem<S>& problem) {
    return std::max(problem.dim, problem.value_dim);
  }

  /// Tasks take the last queries first.
  Address next_queries() const {
    const Index first = std::max<Index>(0, queries_.begin - tile_queries);
    return address_of(problem_.q.address(unit_->sequence.query_place(head_, first)));
  }

  /// `scale` is a factor that B carries.
  void run(const Product<S>& product, Index rows, Index lanes, double scale) const {
    if (!bfloat16_product_) return simd::multiply(product, rows, lanes);
    bfloat16_product_(product, rows, lanes, static_cast<S>(scale), bfloat16_scratch_);
  }

  /// These keys, with the vectors of queries that see any of them.
  LaneTile tile_for(Range keys) const {
    const Visibility mask = visibility();
    const Range seeing = mask.queries_for_any(queries_, keys);
    const Index lane = (seeing.begin - queries_.begin) / line_values<S> * line_values<S>;
    const Index end =
        std::min(queries_.end, queries_.begin + padded<S>(seeing.end - queries_.begin));
    const Tile tile{head_, {queries_.begin + lane, end}, keys};
    return {tile, lane, {}, mask.coverage(tile)};
  }

  Visibility visibility() const { return {problem_, unit_->sequence}; }
  Rows<S> lanes(Index region) const { return lanes_.from(region * padded<S>(problem_.dim)); }

  void read(Index region, Rows<S> to) const {
    problem_.read_queries(unit_->sequence, head_, queries_, region, rows(region));
    to_lanes(rows(region), queries_.size(), problem_.dim, to);
  }

  const Problem<S>& problem_;
  BiasAdder<S> bias_;
  Rows<S> rows_;
  Rows<S> lanes_;
  Rows<S> scores_;
  Rows<S> spare_;
  Rows<S> by_key_row_;
  S* cleaned_;
  S* bfloat16_scratch_;
  Bfloat16Product<S> bfloat16_product_ = nullptr;

  const Unit* unit_ = nullptr;
  Address results_ = 0;
  Index head_ = 0;
  Range queries_;
  Range seen_;
  Range inside_;
  Range regions_;
  VectorTerms<S> key_terms_;
  VectorTerms<S> value_terms_;
  double origin_ = 0;
};

}  // namespace posenc::detail

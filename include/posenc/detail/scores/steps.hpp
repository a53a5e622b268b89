// The steps from queries and keys to the scores that a softmax takes, in their order, for every
// kernel:
//
//   multiply    1. the product of each region that the tile spans    2. softcap
//   add_terms   3. the encoding's bias    4. its key tables    5. the dense bias    6. the mask
//
// A kernel supplies the product, and says with a Grid how it lays out its scores.
#pragma once

#include "posenc/detail/call/visibility.hpp"
#include "posenc/detail/scores/bias.hpp"
#include "posenc/detail/scores/dense_bias.hpp"
#include "posenc/detail/scores/regions.hpp"

namespace posenc::detail {

/// A head's key tables, with what they are multiplied by.
template <class S>
struct KeyTables {
  const DistanceTerms<S>& terms;
  Grid<S> by_slot;             // The queries' products with their rows.
  KeyContent<S> content = {};  // Only where the queries lie in the lanes.
};

template <class S>
class ScoreSteps {
 public:
  /// For tiles with at most this many queries, keys and pairs of them.
  ScoreSteps(Arena& arena, const EncodedCall<S>& call, Index queries, Index keys, Index pairs)
      : call_(call),
        bias_(arena, call, queries, keys, std::min(queries * keys, pairs)),
        dense_bias_(arena, call, keys) {}

  const BiasAdder<S>& bias() const { return bias_; }
  const DenseBias<S>& dense_bias() const { return dense_bias_; }

  /// The grids hold the tile's queries for `heads` heads, one head after another.
  /// product(region, keys, grid) must fill the grid with that region's products, for at least these
  /// keys of the tile.
  template <class Multiply>
  void multiply(const Sequence& sequence, const Tile& tile, Index heads, Grid<S> scores,
                Grid<S> spare, const Multiply& product) const {
    const Range regions = call_.regions_of(sequence, tile);
    const Index queries = tile.queries.size();
    if (regions.size() == 1) {
      product(regions.begin, {0, tile.keys.size()}, scores);
    } else {
      multiply_regions(call_.pairs(sequence, tile), regions, heads, scores, spare, product);
    }
    const std::optional<double>& softcap = call_.softcap;
    if (!softcap) return;
    if (scores.query_stride == 1) {
      simd::apply_softcap(*softcap, scores.by_key(), tile.keys.size(), heads * queries);
    } else {
      simd::apply_softcap(*softcap, scores.by_query(), heads * queries, tile.keys.size());
    }
  }

  /// For one head. `origin` is what has been taken out of these queries' scores, and may move.
  void add_terms(const Sequence& sequence, const Tile& tile, Coverage coverage,
                 const KeyTables<S>& tables, Grid<S> scores, double& origin) {
    if (call_.uses(Stage::scores)) {
      bias_.add(sequence, tile, scores, origin);
    } else {
      origin = 0;
    }
    if (call_.tables.reach_scores()) add_tables(call_.pairs(sequence, tile), tables, scores);
    if (call_.has_bias) dense_bias_.add(sequence, tile, scores);
    if (coverage != Coverage::all) Visibility(call_, sequence).hide(tile, scores);
  }

 private:
  EIGEN_DONT_INLINE static void add_tables(const PairBlock& pairs, const KeyTables<S>& tables,
                                           Grid<S> scores) {
    tables.terms.gather(pairs, tables.by_slot, scores);
    for (const DistanceTerm<S>& term : tables.terms) {
      if (term.content == Content::key) term.add_keys(term, pairs, tables.content, scores.by_key());
    }
  }

  template <class Multiply>
  void multiply_regions(const PairBlock& pairs, Range regions, Index heads, Grid<S> scores,
                        Grid<S> spare, const Multiply& product) const {
    for (Index region = regions.begin; region < regions.end; ++region) {
      // The outer regions also take the hidden pairs beyond them, so that every score is written.
      const bool first = region == regions.begin;
      const Range distances = distances_of(
          call_, {first ? 0 : region, region + 1 == regions.end ? call_.regions : region + 1});
      product(region, keys_at(call_, pairs, distances), first ? scores : spare);
      for (Index row = 0; !first && row < heads * pairs.queries; row += pairs.queries)
        copy_at(call_, pairs, distances, spare.from(row), scores.from(row));
    }
  }

  const EncodedCall<S>& call_;
  BiasAdder<S> bias_;
  DenseBias<S> dense_bias_;
};

}  // namespace posenc::detail

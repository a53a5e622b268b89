// The steps from queries and keys to the scores that a softmax takes, in their order, for every
// kernel:
//
//   multiply    1. the product of each region that the tile spans    2. softcap
//   add_terms   3. the encoding's key tables    4. its bias    5. the dense bias    6. the mask
//               7. the table that a count of the scores so far chooses from
//
// A kernel supplies the product, and says with a PairMatrix how it lays out its scores. For queries
// that have origins (origins.hpp), steps 4 and 5 are summed in double and rounded once.
#pragma once

#include "posenc/impl/call/visibility.hpp"
#include "posenc/impl/scores/bias.hpp"
#include "posenc/impl/scores/dense_bias.hpp"
#include "posenc/impl/scores/origins.hpp"
#include "posenc/impl/scores/regions.hpp"

namespace posenc::detail {

/// A head's key tables, with what they are multiplied by.
template <class S>
struct KeyTables {
  const DistanceTerms<S>& terms;
  PairMatrix<S> by_slot;       // The queries' products with their rows.
  KeyContent<S> content = {};  // Only where the queries lie in the lanes.

  // For a table that a count chooses from.
  PairMatrix<S> gates = {};
  double* counts = nullptr;
};

template <class S>
class ScoreSteps {
 public:
  /// For tiles with at most this many queries, keys and pairs of them, once their keys are padded.
  ScoreSteps(Arena& arena, const EncodedCall<S>& call, Index queries, Index keys, Index pairs)
      : call_(call),
        bias_(arena, call, queries, keys, std::min(queries * keys, pairs)),
        dense_bias_(arena, call, keys, adds_bias(call)) {
    if (!adds_bias(call)) return;
    exact_ = arena.take<double>({std::min(queries * keys, pairs)});
    dense_row_ = arena.take<double>({keys});
  }

  const BiasAdder<S>& bias() const { return bias_; }
  const DenseBias<S>& dense_bias() const { return dense_bias_; }

  /// The grids hold the tile's queries for `heads` heads, one head after another.
  /// product(region, keys, grid) must fill the grid with that region's products, for at least these
  /// keys of the tile.
  template <class Multiply>
  void multiply(const Sequence& sequence, const Tile& tile, Index heads, PairMatrix<S> scores,
                PairMatrix<S> spare, const Multiply& product) const {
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

  /// For one head. `origins` has one for each of the tile's queries, or is null. Returns the tile's
  /// coverage, which is less than the mask's if the encoding's bias may have hidden a pair.
  Coverage add_terms(const Sequence& sequence, const Tile& tile, Coverage coverage,
                     const KeyTables<S>& tables, PairMatrix<S> scores, const double* origins) {
    if (call_.tables.reach_scores()) add_tables(call_.pairs(sequence, tile), tables, scores);
    bool is_finite = true;
    if (origins) {
      is_finite = add_exactly(sequence, tile, origins, scores);
    } else {
      if (call_.uses(Stage::scores)) is_finite = bias_.add(sequence, tile, scores);
      if (!is_finite) hide_by_bias(sequence, tile, scores);
      if (call_.has_bias) dense_bias_.add(sequence, tile, scores);
    }
    if (coverage != Coverage::all) Visibility(call_, sequence).hide(tile, scores);
    if (call_.tables.counts) add_counted(tile, tables, origins, scores);
    return is_finite ? coverage : Coverage::some;
  }

  /// Raises each query's `largest` to the largest bias that it sees in this tile.
  EIGEN_DONT_INLINE void find_largest_biases(const Sequence& sequence, const Tile& tile,
                                             double* largest) {
    sum_biases(sequence, tile, nullptr);
    const PairMatrix<double> biases = exact(tile);
    Visibility(call_, sequence).hide(tile, biases);
    for (Index i = 0; i < tile.queries.size(); ++i)
      largest[i] = simd::largest_of(&biases(i, 0), tile.keys.size(), largest[i]);
  }

 private:
  PairMatrix<double> exact(const Tile& tile) const {
    return {exact_, padded<S>(tile.keys.size()), 1};
  }

  /// Fills exact(tile) with both biases, less any origins. Returns whether the encoding's is
  /// finite.
  EIGEN_DONT_INLINE bool sum_biases(const Sequence& sequence, const Tile& tile,
                                    const double* origins) {
    const Rows<double> sums = exact(tile).by_query();
    const Index queries = tile.queries.size(), keys = tile.keys.size();
    const auto origin = [&](Index query) { return origins ? origins[query] : 0; };
    // The origin goes with the dense bias if there is one, since that may swamp even a double.
    for (Index i = 0; i < queries; ++i)
      std::fill_n(sums[i], sums.stride, call_.has_bias ? 0 : -origin(i));
    const bool is_finite = !call_.uses(Stage::scores) || bias_.add(sequence, tile, exact(tile));
    if (!call_.has_bias) return is_finite;
    const AnyView dense = under_tile(view_of(call_.options.bias), sequence, tile.keys);
    for (Index i = 0; i < queries; ++i) {
      dense.read(sequence.query_location(tile.head, tile.queries.begin + i), 1,
                 Rows<double>{dense_row_});
      const double less = origin(i);
      for (Index key = 0; less != 0 && key < keys; ++key) dense_row_[key] -= less;
      simd::add_or_hide<double>(sums.from(i), {dense_row_}, 1, keys);
    }
    return is_finite;
  }

  EIGEN_DONT_INLINE bool add_exactly(const Sequence& sequence, const Tile& tile,
                                     const double* origins, PairMatrix<S> scores) {
    const bool is_finite = sum_biases(sequence, tile, origins);
    const Index queries = tile.queries.size();
    const AnyView sums = head_major(exact_, {1, 1, queries, exact(tile).query_stride});
    dense_bias_.add(sums.columns({0, tile.keys.size()}), {}, queries, scores);
    return is_finite;
  }

  /// Adding a bias of minus infinity has left a NaN as it was, so this overwrites those scores.
  EIGEN_DONT_INLINE void hide_by_bias(const Sequence& sequence, const Tile& tile,
                                      PairMatrix<S> scores) {
    sum_biases(sequence, tile, nullptr);
    const PairMatrix<double> biases = exact(tile);
    for (Index query = 0; query < tile.queries.size(); ++query) {
      for (Index key = 0; key < tile.keys.size(); ++key) {
        if (biases(query, key) == -infinity<double>) scores(query, key) = -infinity<S>;
      }
    }
  }

  EIGEN_DONT_INLINE static void add_tables(const PairBlock& pairs, const KeyTables<S>& tables,
                                           PairMatrix<S> scores) {
    tables.terms.gather(pairs, tables.by_slot, scores);
    for (const DistanceTerm<S>& term : tables.terms) {
      if (term.content == Content::key) term.add_keys(term, pairs, tables.content, scores.by_key());
    }
  }

  POSENC_RARE static void add_counted(const Tile& tile, const KeyTables<S>& tables,
                                      const double* origins, PairMatrix<S> scores) {
    tables.terms.for_counted([&](const DistanceTerm<S>& term, Index first) {
      term.count(term,
                 {tile.queries.size(), tile.keys.size(), scores, tables.gates,
                  tables.by_slot.from(0, first), tables.counts},
                 origins);
    });
  }

  template <class Multiply>
  void multiply_regions(const PairBlock& pairs, Range regions, Index heads, PairMatrix<S> scores,
                        PairMatrix<S> spare, const Multiply& product) const {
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
  double* exact_ = nullptr;
  double* dense_row_ = nullptr;
};

}  // namespace posenc::detail

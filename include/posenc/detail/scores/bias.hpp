// What happens to a tile between its products and its softmax, in every kernel: regions, softcap
// and bias.
#pragma once

#include <cmath>

#include "posenc/detail/call/encoded_call.hpp"
#include "posenc/detail/call/visibility.hpp"
#include "posenc/detail/simd/leaves.hpp"

namespace posenc::detail {

/// Copies the pairs whose distance is in [low, high).
template <class S>
void copy_by_distance(const PairBlock& pairs, Position low, Position high, Grid<S> from,
                      Grid<S> to) {
  const bool even = pairs.query_positions.consecutive(pairs.queries);
  for (Index key = 0; key < pairs.keys; ++key) {
    if (even) {
      const Position farthest = pairs.distance(0, key);
      const Index end = std::min(pairs.queries, farthest - low + 1);
      for (Index i = std::max<Index>(0, farthest - high + 1); i < end; ++i)
        to(i, key) = from(i, key);
    } else {
      for (Index i = 0; i < pairs.queries; ++i) {
        const Position distance = pairs.distance(i, key);
        if (distance >= low && distance < high) to(i, key) = from(i, key);
      }
    }
  }
}

template <class S>
void copy_region(const Problem<S>& problem, const PairBlock& pairs, Index region, Grid<S> from,
                 Grid<S> to) {
  constexpr Position beyond = 4 * max_position;
  const auto cut = [&](Index i) {
    if (i < 0 || i == problem.regions - 1) return i < 0 ? -beyond : beyond;
    return std::clamp(problem.cuts[static_cast<std::size_t>(i)], -beyond, beyond);
  };
  copy_by_distance(pairs, cut(region - 1), cut(region), from, to);
}

/// Runs the score hook and adds its bias, less an origin that the caller keeps for these queries.
///
/// Softmax ignores a constant, but a float does not: ALiBi over keys that are all a million
/// positions away would leave no bits for the products. So the origin is the bias closest to zero
/// so far, and just zero once any is small.
template <class S>
class BiasAdder {
 public:
  static constexpr double no_origin = -1e300;

  BiasAdder(Arena& arena, const Problem<S>& problem, Index queries, Index keys)
      : problem_(problem),
        by_diagonal_(arena.take<double>({queries + keys})),
        by_pair_(arena.take<double>({problem.uses(Stage::scores) ? queries : 0, keys})),
        rounded_(arena.take<S>({queries + keys})) {}

  void add(const PairBlock& pairs, Grid<S> scores, double& origin) const {
    Bias bias{by_diagonal_, by_pair_};
    ScoreTile tile(pairs, bias);
    if (problem_.uses(Stage::scores)) problem_.hooks.add_scores(tile);
    if (bias.uses_pairs) {
      add_pairs(pairs, bias.uses_diagonals, scores, origin);
    } else if (bias.uses_diagonals) {
      add_diagonals(pairs, scores, origin);
    } else {
      origin = 0;
    }
  }

 private:
  static void move_origin(const double* biases, Index count, double& origin) {
    constexpr double small = 32;
    for (Index i = 0; origin != 0 && i < count; ++i) {
      const double size = std::abs(biases[i]);
      if (size < std::abs(origin)) origin = size < small ? 0 : biases[i];
    }
  }

  void add_diagonals(const PairBlock& pairs, Grid<S> scores, double& origin) const {
    const Index count = pairs.diagonals();
    move_origin(by_diagonal_, count, origin);
    const double base = origin;
    // Each row of scores takes a window of the diagonals, one before that of the row before it.
    if (scores.query_stride == 1) {
      for (Index i = 0; i < count; ++i) rounded_[i] = static_cast<S>(by_diagonal_[i] - base);
      simd::add_rows<S>({scores.data, scores.key_stride}, {rounded_ + pairs.keys - 1, -1},
                        pairs.keys, pairs.queries);
    } else {
      const Index last = count - 1;
      for (Index i = 0; i < count; ++i) rounded_[i] = static_cast<S>(by_diagonal_[last - i] - base);
      simd::add_rows<S>({scores.data, scores.query_stride}, {rounded_ + pairs.queries - 1, -1},
                        pairs.queries, pairs.keys);
    }
  }

  void add_pairs(const PairBlock& pairs, bool with_diagonals, Grid<S> scores,
                 double& origin) const {
    const Rows<double> biases{by_pair_, pairs.queries};
    if (with_diagonals) {
      simd::add_rows<double>(biases, {by_diagonal_ + pairs.keys - 1, -1}, pairs.keys,
                             pairs.queries);
    }
    move_origin(by_pair_, pairs.queries * pairs.keys, origin);
    const double base = origin;
    for (Index key = 0; key < pairs.keys; ++key) {
      for (Index query = 0; query < pairs.queries; ++query) {
        scores(query, key) += static_cast<S>(biases[key][query] - base);
      }
    }
  }

  const Problem<S>& problem_;
  double* by_diagonal_;
  double* by_pair_;
  S* rounded_;
};

}  // namespace posenc::detail

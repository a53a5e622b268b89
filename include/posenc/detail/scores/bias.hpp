// Adds an encoding's bias to a tile of scores.
#pragma once

#include <cmath>

#include "posenc/detail/call/encoded_call.hpp"

namespace posenc::detail {

/// Runs the score hook and adds its bias, less an origin that the caller keeps for these queries.
///
/// Softmax ignores a constant, but a float does not: ALiBi over keys that are all a million
/// positions away would leave no bits for the products. So the origin is the bias closest to zero
/// so far, and just zero once any is small.
template <class S>
class BiasAdder {
 public:
  static constexpr double no_origin = -1e300;

  BiasAdder(Arena& arena, const EncodedCall<S>& call, Index diagonals, Index pairs)
      : call_(call),
        by_diagonal_(arena.take<double>({diagonals})),
        by_pair_(arena.take<double>({call.uses(Stage::scores) ? pairs : 0})),
        rounded_(arena.take<S>({diagonals})) {}

  void add(const PairBlock& pairs, Grid<S> scores, double& origin) const {
    Bias bias{by_diagonal_, by_pair_};
    ScoreTile tile(pairs, bias);
    call_.hooks.add_scores(tile);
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
    constexpr double harmless = 32;
    for (Index i = 0; origin != 0 && i < count; ++i) {
      const double size = std::abs(biases[i]);
      if (size < std::abs(origin)) origin = size < harmless ? 0 : biases[i];
    }
  }

  void add_diagonals(const PairBlock& pairs, Grid<S> scores, double& origin) const {
    const Index count = pairs.diagonals();
    move_origin(by_diagonal_, count, origin);
    const double base = origin;
    // Each row of scores takes a window of the diagonals, one before that of the row before it.
    if (scores.query_stride == 1) {
      for (Index i = 0; i < count; ++i) rounded_[i] = static_cast<S>(by_diagonal_[i] - base);
      simd::add_rows<S>(scores.by_key(), {rounded_ + pairs.keys - 1, -1}, pairs.keys,
                        pairs.queries);
    } else {
      const Index last = count - 1;
      for (Index i = 0; i < count; ++i) rounded_[i] = static_cast<S>(by_diagonal_[last - i] - base);
      simd::add_rows<S>(scores.by_query(), {rounded_ + pairs.queries - 1, -1}, pairs.queries,
                        pairs.keys);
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

  const EncodedCall<S>& call_;
  double* by_diagonal_;
  double* by_pair_;
  S* rounded_;
};

}  // namespace posenc::detail

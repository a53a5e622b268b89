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

  /// For tiles with at most this many queries, keys and pairs of them.
  BiasAdder(Arena& arena, const EncodedCall<S>& call, Index queries, Index keys, Index pairs)
      : call_(call) {
    if (!call.uses(Stage::scores)) return;
    by_diagonal_ = arena.take<double>({queries + keys});
    by_pair_ = arena.take<double>({pairs});
    places_ = arena.take<Position>({queries + keys});
    values_ = arena.take<double>({std::max(most_differences(pairs), queries + keys)});
    rounded_ = arena.take<S>({Bias::rounded_size(queries, keys, pairs)});
    data_ = call.data.take_room(arena, queries, keys);
  }

  /// The data of the tile that was last added to.
  const TileData<const double>& tile_data() const { return tile_data_; }

  void add(const Sequence& sequence, const Tile& where, Grid<S> scores, double& origin) {
    const PairBlock pairs = call_.pairs(sequence, where);
    if (call_.data.exists()) tile_data_ = call_.data.read(sequence, where, data_);
    Bias bias{.by_diagonal = by_diagonal_,
              .by_pair = by_pair_,
              .places = places_,
              .values = values_,
              .rounded = rounded_,
              .has_zero_origin = origin == 0};
    if constexpr (std::same_as<S, float>) {
      bias.float_scores = scores;
    } else {
      bias.double_scores = scores;
    }
    ScoreTile tile(pairs, tile_data_, bias);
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
    for (Index i = 0; origin != 0 && i < count; ++i) {
      const double size = std::abs(biases[i]);
      if (size < std::abs(origin)) origin = size < harmless_bias ? 0 : biases[i];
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
  double* by_diagonal_ = nullptr;
  double* by_pair_ = nullptr;
  Position* places_ = nullptr;
  double* values_ = nullptr;
  S* rounded_ = nullptr;
  double* data_ = nullptr;
  TileData<const double> tile_data_;
};

}  // namespace posenc::detail

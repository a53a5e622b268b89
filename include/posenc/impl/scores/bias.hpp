// Adds an encoding's bias to a tile of scores.
#pragma once

#include "posenc/impl/call/encoded_call.hpp"

namespace posenc::detail {

/// Runs the score hook and adds its bias.
template <class S>
class BiasAdder {
 public:
  /// For tiles with at most this many queries, keys and pairs of them.
  BiasAdder(Arena& arena, const EncodedCall<S>& call, Index queries, Index keys, Index pairs)
      : call_(call) {
    if (!call.uses(Stage::scores)) return;
    by_diagonal_ = arena.take<double>({queries + keys});
    by_pair_ = arena.take<double>({pairs});
    places_ = arena.take<Position>({queries + keys});
    values_ = arena.take<double>({std::max(most_differences(pairs), 2 * queries + keys)});
    rounded_ = arena.take<double>({Bias::rounded_size(queries, keys, pairs)});
    data_ = call.data.take_room(arena, queries, keys);
  }

  /// The data of the tile that was last added to.
  const TileData<const double>& tile_data() const { return tile_data_; }

  /// T is S or double. Returns whether the bias was finite throughout.
  template <class T>
  bool add(const Sequence& sequence, const Tile& where, PairMatrix<T> scores) {
    const PairBlock pairs = call_.pairs(sequence, where);
    if (call_.data.exists()) tile_data_ = call_.data.read(sequence, where, data_);
    Bias bias{.by_diagonal = by_diagonal_,
              .by_pair = by_pair_,
              .places = places_,
              .values = values_,
              .rounded = rounded_};
    if constexpr (std::same_as<T, float>) {
      bias.float_scores = scores;
    } else {
      bias.double_scores = scores;
    }
    ScoreTile tile(pairs, tile_data_, bias);
    call_.hooks.add_scores(tile);
    if (bias.uses_pairs) return add_pairs(pairs, bias.uses_diagonals, scores) && bias.is_finite;
    return (!bias.uses_diagonals || add_diagonals(pairs, scores)) && bias.is_finite;
  }

 private:
  template <class T>
  bool add_diagonals(const PairBlock& pairs, PairMatrix<T> scores) const {
    const Index count = pairs.diagonals();
    T* rounded = static_cast<T*>(rounded_);
    // Each row of scores takes a window of the diagonals, one before that of the row before it.
    if (scores.query_stride == 1) {
      for (Index i = 0; i < count; ++i) rounded[i] = static_cast<T>(by_diagonal_[i]);
      simd::add_rows<T>(scores.by_key(), {rounded + pairs.keys - 1, -1}, pairs.keys, pairs.queries);
    } else {
      for (Index i = 0; i < count; ++i) rounded[i] = static_cast<T>(by_diagonal_[count - 1 - i]);
      simd::add_rows<T>(scores.by_query(), {rounded + pairs.queries - 1, -1}, pairs.queries,
                        pairs.keys);
    }
    return simd::all_finite<T>({rounded}, 1, count);
  }

  template <class T>
  bool add_pairs(const PairBlock& pairs, bool with_diagonals, PairMatrix<T> scores) const {
    const Rows<double> biases{by_pair_, pairs.queries};
    if (with_diagonals) {
      simd::add_rows<double>(biases, {by_diagonal_ + pairs.keys - 1, -1}, pairs.keys,
                             pairs.queries);
    }
    for (Index key = 0; key < pairs.keys; ++key) {
      for (Index query = 0; query < pairs.queries; ++query)
        scores(query, key) += static_cast<T>(biases[key][query]);
    }
    return simd::all_finite<double>(biases, pairs.keys, pairs.queries);
  }

  const EncodedCall<S>& call_;
  double* by_diagonal_ = nullptr;
  double* by_pair_ = nullptr;
  Position* places_ = nullptr;
  double* values_ = nullptr;
  void* rounded_ = nullptr;  // For floats or doubles.
  double* data_ = nullptr;
  TileData<const double> tile_data_;
};

}  // namespace posenc::detail

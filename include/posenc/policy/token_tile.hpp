// What the hooks that change embeddings, queries and keys work on: some tokens of one sequence,
// in some heads. The library chooses how many, and in which order tiles come.
#pragma once

#include <cmath>
#include <span>
#include <utility>

#include "posenc/detail/leaves.hpp"
#include "posenc/detail/position_functions.hpp"
#include "posenc/detail/token_block.hpp"
#include "posenc/policy/table.hpp"

namespace posenc {

/// Which two channels form a pair, for a rotary width of r.
enum class Pairing {
  halves,    ///< m and m + r/2: Llama, Mistral, Qwen and Gemma as transformers stores them.
  adjacent,  ///< 2m and 2m + 1: RoFormer, GPT-J, Cohere, DeepSeek.
};

struct GivenRotationOptions {
  /// Where the rotated channels start. All of them must fit the tile's width.
  Index first_channel = 0;
  /// Negates the sines, as a backward pass does.
  bool backward = false;
};

/// A `token` is from 0 to tokens() - 1, a `head` from 0 to heads() - 1, and an `axis` from 0 to
/// axes() - 1.
template <class S>
class TokenTile {
 public:
  using Row = Eigen::Map<Eigen::RowVectorX<S>>;
  using ConstRow = Eigen::Map<const Eigen::RowVectorX<S>>;

  /// Only the library builds one.
  explicit TokenTile(const detail::TokenBlock<S>& block) : block_(block) {}

  Index heads() const { return block_.heads; }
  Index tokens() const { return block_.tokens; }
  Index dim() const { return block_.dim; }

  /// The model's number for head 0 of this tile. In a tile of keys, that is a KV head.
  Index first_head() const { return block_.first_head; }

  /// Which of the model's `kv_heads` a head is, or for queries uses. See Call::require_groups.
  Index kv_head(Index head, Index kv_heads) const {
    const Index group = block_.group > 0 ? block_.group : heads() / std::max<Index>(kv_heads, 1);
    require(first_head() + head < group * kv_heads, "TokenTile::kv_head: the call does not fit ",
            kv_heads, " KV heads; refuse it in `check`, with Call::require_groups");
    return (first_head() + head) / group;
  }

  /// The region that this tile is encoded for: 0 for distances below the first cut, 1 up to the
  /// second, and so on.
  Index region() const { return block_.region; }

  Index axes() const { return block_.positions.axes; }

  /// Where positions have a single axis, every `axis` gives that one.
  Position position(Index token, Index axis = 0) const { return block_.positions.at(token, axis); }

  /// With Stage::real_positions, use this. The other refuses a position that is not whole.
  double real_position(Index token, Index axis = 0) const {
    return block_.positions.real(token, axis);
  }

  /// With Stage::indices: the sequence's number in the call, and a token's index in it. A query has
  /// the index of its own key.
  Index sequence() const { return block_.indices.declared().sequence; }
  Index index(Index token) const { return block_.indices.declared().first_key + token; }

  /// One token in one head, to be changed in place.
  Row row(Index head, Index token) const {
    return {block_.data + head * block_.head_stride + token * block_.token_stride, block_.dim};
  }

  /// With TokenData::for_transforms: a query's row of query_data, or a key's of key_data.
  std::span<const double> data(Index head, Index token) const {
    return data_row(data_kind(), head, token);
  }

  /// With TokenData::summed too: the sums of the key data up to a key, or up to a query's own key.
  std::span<const double> sums(Index head, Index token) const {
    return data_row(sum_kind(), head, token);
  }

  /// Multiplies each token, in every head, by factor(position), which may take a double.
  template <class Factor>
  void scale(Factor&& factor) const {
    for (Index token = 0; token < tokens(); ++token) {
      const auto value = static_cast<S>(detail::at_position(factor, block_.positions, token));
      if (value == 1) continue;
      detail::simd::scale_rows<S>({block_.rows(0)[token], block_.head_stride}, heads(), dim(),
                                  value);
    }
  }

  /// Multiplies one token's channels from `first` on, in every head, each by its own factor.
  void scale_channels(Index token, std::span<const S> factors, Index first = 0) const {
    const auto count = static_cast<Index>(factors.size());
    require(first >= 0 && first <= dim() - count, "TokenTile::scale_channels: ", count,
            " factors from channel ", first, " do not fit a width of ", dim());
    detail::simd::scale_columns<S>(
        {block_.data + token * block_.token_stride + first, block_.head_stride}, heads(), count,
        factors.data());
  }

  /// Rotates one token's pairs of channels, in every head, each by its own cosine and sine.
  /// `cosines` and `sines` have one number for each pair.
  void rotate(Index token, std::span<const S> cosines, std::span<const S> sines, Pairing pairing,
              GivenRotationOptions options = {}) const {
    const auto pairs = static_cast<Index>(cosines.size());
    require(sines.size() == cosines.size() && options.first_channel >= 0 &&
                options.first_channel <= dim() - 2 * pairs,
            "TokenTile::rotate: ", pairs, " cosines and ", sines.size(), " sines from channel ",
            options.first_channel, " do not fit a width of ", dim());
    detail::simd::rotate_given<S>(
        {.heads = {block_.rows(0)[token] + options.first_channel, block_.head_stride},
         .head_count = heads(),
         .pairs = pairs,
         .cosines = cosines.data(),
         .sines = sines.data(),
         .sign = options.backward ? S{-1} : S{1},
         .adjacent = pairing == Pairing::adjacent});
  }

  /// Rotates the first `pairs` pairs of one token in one head, each by angle(pair) radians:
  /// (x, y) becomes (x cos - y sin, x sin + y cos).
  template <class Angle>
  void rotate_by(Index head, Index token, Index pairs, Pairing pairing, Angle&& angle) const {
    require(pairs >= 0 && pairs <= dim() / 2, "TokenTile::rotate_by: ", pairs,
            " pairs do not fit a width of ", dim());
    const bool adjacent = pairing == Pairing::adjacent;
    for (Index first = 0; first < pairs; first += detail::waves_per_block) {
      const Index count = std::min(detail::waves_per_block, pairs - first);
      double angles[detail::waves_per_block];
      for (Index m = 0; m < count; ++m) angles[m] = static_cast<double>(angle(first + m));
      std::fill(angles + count, angles + detail::padded<float>(count), 0.0);
      detail::WaveBlock<S> waves;
      detail::simd::waves_of_angles<S>(angles, count, waves);
      detail::simd::rotate_given<S>(
          {.heads = {block_.rows(head)[token] + (adjacent ? 2 : 1) * first},
           .pairs = count,
           .half = pairs,
           .cosines = waves.cosine,
           .sines = waves.sine,
           .adjacent = adjacent});
    }
  }

  // The rest is for encode_queries_backward and encode_keys_backward, in which `row` holds the
  // gradient with respect to a transformed token, and must leave that with respect to its input.

  /// The token as the forward hook was given it.
  ConstRow input(Index head, Index token) const {
    detail::TransformGradients<S>& gradients = backward();
    detail::TokenBlock<S> inputs = block_;
    inputs.data = gradients.inputs.data;
    inputs.token_stride = gradients.inputs.stride;
    inputs.gradients = nullptr;
    if (!std::exchange(gradients.has_inputs, true)) gradients.make_inputs(inputs);
    return {inputs.rows(head)[token], dim()};
  }

  /// The backward pass of rotate_by. It also calls visit(pair, gradient) for each angle.
  template <class Angle, class Visit>
  void rotate_by_backward(Index head, Index token, Index pairs, Pairing pairing, Angle&& angle,
                          Visit&& visit) const {
    const S *x = input(head, token).data(), *d = block_.rows(head)[token];
    // A hidden token's angles may be anything, but its gradient must stay zero.
    rotate_by(head, token, pairs, pairing, [&](Index m) {
      const auto own = static_cast<double>(angle(m));
      return std::isfinite(own) ? -own : 0;
    });
    const Index step = pairing == Pairing::adjacent ? 2 : 1, other = step == 2 ? 1 : pairs;
    for (Index m = 0; m < pairs; ++m, x += step, d += step)
      visit(m, x[0] * d[other] - x[other] * d[0]);
  }

  /// Add this table's gradient to the result, which has the table's shape.
  Eigen::Map<RowMatrix<S>> gradient(const Table<S>& table) const {
    return backward().tables(table);
  }

  /// The same for one block of it, as in Eigen's `block`.
  Eigen::Map<RowMatrix<S>, 0, Eigen::OuterStride<>> gradient(const Table<S>& table, Index row,
                                                             Index column, Index rows,
                                                             Index columns) const {
    return backward().tables(table, row, column, rows, columns);
  }

  // Add the gradients with respect to `data` and `sums` to these.

  std::span<double> data_gradient(Index head, Index token) const {
    return {&backward().data.at(data_kind(), token, 0), data(head, token).size()};
  }
  std::span<double> sums_gradient(Index head, Index token) const {
    return {&backward().data.at(sum_kind(), token, 0), sums(head, token).size()};
  }

 private:
  friend const detail::TokenBlock<S>& block_of(const TokenTile& self) { return self.block_; }

  detail::DataKind data_kind() const {
    return block_.holds_keys ? detail::DataKind::key_data : detail::DataKind::query_data;
  }
  detail::DataKind sum_kind() const {
    return block_.holds_keys ? detail::DataKind::key_sum : detail::DataKind::query_sum;
  }

  std::span<const double> data_row(detail::DataKind kind, Index head, Index token) const {
    require(block_.token_data != nullptr,
            "a transform asks for its tokens' data, which needs TokenData::for_transforms");
    return (*block_.token_data)(kind, head, token);
  }

  detail::TransformGradients<S>& backward() const {
    require(block_.gradients != nullptr,
            "a hook asks for an input or a gradient, which only a transform's backward pass has");
    return *block_.gradients;
  }

  detail::TokenBlock<S> block_;
};

/// The gradient of the loss with respect to some embeddings, for an encoding to pass on to its
/// tables. It also has TokenTile's heads, tokens, dim, axes, first_head, position, real_position,
/// sequence and index.
template <class S>
class EmbeddingGradientTile : private TokenTile<S> {
 public:
  /// Only the library builds one.
  EmbeddingGradientTile(const detail::TokenBlock<S>& block, detail::GradientFinder<S> finder)
      : TokenTile<S>(block), finder_(finder) {}

  using TokenTile<S>::heads;
  using TokenTile<S>::axes;
  using TokenTile<S>::tokens;
  using TokenTile<S>::dim;
  using TokenTile<S>::first_head;
  using TokenTile<S>::position;
  using TokenTile<S>::real_position;
  using TokenTile<S>::sequence;
  using TokenTile<S>::index;

  Eigen::Map<const Eigen::RowVectorX<S>> row(Index head, Index token) const {
    return {TokenTile<S>::row(head, token).data(), dim()};
  }

  /// Add this table's gradient to the result, which has the table's shape.
  Eigen::Map<RowMatrix<S>> gradient(const Table<S>& table) const { return finder_(table); }

 private:
  detail::GradientFinder<S> finder_;
};

}  // namespace posenc

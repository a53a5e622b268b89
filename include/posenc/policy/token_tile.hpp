// What the hooks that change embeddings, queries and keys work on: some tokens of one sequence,
// in some heads. The library chooses how many, and in which order tiles come.
#pragma once

#include <span>

#include "posenc/detail/leaves.hpp"
#include "posenc/detail/pair_block.hpp"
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

namespace detail {

template <class S>
struct TokenBlock {
  S* data = nullptr;
  Index heads = 1;
  Index tokens = 0;
  Index dim = 0;
  Index head_stride = 0;
  Index token_stride = 0;
  Index first_head = 0;
  PositionRun positions = {};
  Index region = 0;
  TileIndices indices = {};  // The tokens count as keys.

  Rows<S> rows(Index head) const { return {data + head * head_stride, token_stride}; }
};

}  // namespace detail

/// A `token` is from 0 to tokens() - 1, a `head` from 0 to heads() - 1, and an `axis` from 0 to
/// axes() - 1.
template <class S>
class TokenTile {
 public:
  using Row = Eigen::Map<Eigen::RowVectorX<S>>;

  /// Only the library builds one.
  explicit TokenTile(const detail::TokenBlock<S>& block) : block_(block) {}

  Index heads() const { return block_.heads; }
  Index tokens() const { return block_.tokens; }
  Index dim() const { return block_.dim; }

  /// The model's number for head 0 of this tile. In a tile of keys, that is a KV head.
  Index first_head() const { return block_.first_head; }

  /// The region that this tile is encoded for: 0 for distances below the first cut, 1 up to the
  /// second, and so on.
  Index region() const { return block_.region; }

  Index axes() const { return block_.positions.axes; }

  /// Where positions have a single axis, every `axis` gives that one.
  Position position(Index token, Index axis = 0) const { return block_.positions.at(token, axis); }

  /// With Stage::indices: the sequence's number in the call, and a token's index in it. A query has
  /// the index of its own key.
  Index sequence() const { return block_.indices.declared().sequence; }
  Index index(Index token) const { return block_.indices.declared().first_key + token; }

  /// One token in one head, to be changed in place.
  Row row(Index head, Index token) const {
    return {block_.data + head * block_.head_stride + token * block_.token_stride, block_.dim};
  }

  /// Multiplies each token, in every head, by factor(position).
  template <class Factor>
  void scale(Factor&& factor) const {
    for (Index token = 0; token < tokens(); ++token) {
      const auto value = static_cast<S>(factor(position(token)));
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

 private:
  friend const detail::TokenBlock<S>& block_of(const TokenTile& self) { return self.block_; }

  detail::TokenBlock<S> block_;
};

/// The gradient of the loss with respect to some embeddings, for an encoding to pass on to its
/// tables. It also has TokenTile's heads, tokens, dim, axes, first_head, position, sequence and
/// index.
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

// Rotation by angles that the model computes from each token. In Selective RoPE (Movahedi et al.
// 2025) they add up along the sequence: pair m of token t rotates, as a query and as a key, by
//
//   the sum over tokens s <= t of  angle[s, m].
//
// With the same angles for every token, that is RoPE. Channels past the pairs are kept.
//
//   options.key_data = angles;  // {batch, kv_heads, keys, pairs}, in radians
//   attention(q, k, v, out, SelectiveRope(64, Pairing::halves), options);
#pragma once

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct SelectiveRopeOptions {
  /// If not, a token rotates by its own angles alone. The queries then bring theirs as query_data,
  /// of {batch, heads, queries, pairs}.
  bool summed = true;
};

class SelectiveRope {
 public:
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::token_data | Stage::axes |
                                  Stage::real_positions | Stage::check | Stage::backward;

  /// `rotary_dim` is the number of channels that rotate: even, from 2 to the head's width.
  SelectiveRope(Index rotary_dim, Pairing pairing, SelectiveRopeOptions options = {})
      : pairs_(rotary_dim / 2), pairing_(pairing), summed_(options.summed) {
    require(rotary_dim > 0 && rotary_dim % 2 == 0 && rotary_dim <= max_dim,
            "SelectiveRope: the rotary width is ", rotary_dim, ", but must be even and in 2 to ",
            max_dim);
  }

  /// Past these limits, a double holds too little of an angle's last turn.
  TokenData token_data() const {
    return {.query_width = summed_ ? 0 : pairs_,
            .key_width = pairs_,
            .key_min = -0x1p40,
            .key_max = 0x1p40,
            .summed = summed_,
            .for_transforms = true};
  }

  void check(const Call& call) const {
    call.require(2 * pairs_ <= call.dim(), "SelectiveRope rotates ", 2 * pairs_,
                 " channels, but a head has only ", call.dim());
  }

  template <class S>
  void encode_queries(TokenTile<S>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token)
        tile.rotate_by(head, token, pairs_, pairing_, angles_of(tile, head, token));
    }
  }

  template <class S>
  void encode_queries_backward(TokenTile<S>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token) {
        double* gradient =
            (summed_ ? tile.sums_gradient(head, token) : tile.data_gradient(head, token)).data();
        tile.rotate_by_backward(head, token, pairs_, pairing_, angles_of(tile, head, token),
                                [gradient](Index pair, S d_angle) { gradient[pair] += d_angle; });
      }
    }
  }

  template <class S>
  void encode_keys(TokenTile<S>& tile) const {
    encode_queries(tile);
  }

  template <class S>
  void encode_keys_backward(TokenTile<S>& tile) const {
    encode_queries_backward(tile);
  }

  std::optional<Fingerprint> key_fingerprint() const {
    return Fingerprint("SelectiveRope").with(pairs_).with(pairing_).with(summed_);
  }

 private:
  struct Angles {
    const double* of_pair;

    double operator()(Index pair) const { return of_pair[pair]; }
  };

  template <class S>
  Angles angles_of(const TokenTile<S>& tile, Index head, Index token) const {
    return Angles{(summed_ ? tile.sums(head, token) : tile.data(head, token)).data()};
  }

  Index pairs_;
  Pairing pairing_;
  bool summed_;
};

}  // namespace posenc

// xPos (Sun et al. 2022): RoPE on adjacent pairs, where pair m's share of a score decays as
//
//   zeta^(distance / scale_base),      zeta = (2m / dim + 0.4) / 1.4.
//
// Queries and keys carry opposite powers of zeta, measured from a centre. Scores do not depend on
// the centre, but positions too far from it would overflow, and are refused. The factor grows for
// future keys, so xPos is for causal attention.
//
//   XPos<float> xpos(64, {.centre = tokens / 2});
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "posenc/encodings/rope.hpp"

namespace posenc {

struct XPosOptions {
  Position centre = 0;
  double base = 1e4;
  double scale_base = 512;
};

template <ComputeScalar S>
class XPos {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::check | Stage::backward;

  explicit XPos(Index dim, XPosOptions options = {})
      : rope_(dim, Pairing::adjacent, {.base = options.base}), options_(options) {
    require_positive("XPos: scale_base", options.scale_base);
    require(options.centre >= -max_position && options.centre <= max_position,
            "XPos: the centre is ", options.centre, ", but must be within +-2^32");
    for (Index m = 0; m < dim / 2; ++m) {
      const double zeta = (static_cast<double>(2 * m) / static_cast<double>(dim) + 0.4) / 1.4;
      rates_.push_back(std::log(zeta) / options.scale_base);
    }
  }

  /// The positions that it takes. Their factors leave a margin of 2^24 for the tokens' own size.
  Interval allowed_positions() const {
    const double room = std::log(std::numeric_limits<S>::max() / 0x1p24);
    const auto reach = static_cast<Position>(std::min(room / -rates_[0], 2.0 * max_position));
    return {options_.centre - reach, options_.centre + reach};
  }

  void check(const Call& call) const {
    rope_.check(call);
    call.require_positions("XPos around its centre", allowed_positions());
  }

  void encode_queries(TokenTile<S>& tile) const { rope_.encode_queries(decay(tile, 1)); }
  void encode_keys(TokenTile<S>& tile) const { rope_.encode_keys(decay(tile, -1)); }

  // Scaling a pair commutes with turning it.
  void encode_queries_backward(TokenTile<S>& tile) const {
    rope_.encode_queries_backward(decay(tile, 1));
  }
  void encode_keys_backward(TokenTile<S>& tile) const {
    rope_.encode_keys_backward(decay(tile, -1));
  }

  /// Scaled keys would soon overflow a half-precision cache, so they are cached raw.
  std::optional<Fingerprint> key_fingerprint() const { return std::nullopt; }

 private:
  /// On plain pointers, which stay quick in a debug build.
  TokenTile<S>& decay(TokenTile<S>& tile, Position sign) const {
    constexpr Index pairs_per_block = 64;  // Their factors then serve every head.
    const Index pairs = std::ssize(rates_);
    for (Index token = 0; token < tile.tokens(); ++token) {
      const auto steps = static_cast<double>(sign * (tile.position(token) - options_.centre));
      for (Index first = 0; first < pairs; first += pairs_per_block) {
        const Index count = std::min(pairs_per_block, pairs - first);
        const double* rates = rates_.data() + first;
        S factors[pairs_per_block];
        for (Index m = 0; m < count; ++m) factors[m] = static_cast<S>(std::exp(rates[m] * steps));
        for (Index head = 0; head < tile.heads(); ++head) {
          S* channels = tile.row(head, token).data() + 2 * first;
          for (Index m = 0; m < count; ++m) {
            channels[2 * m] *= factors[m];
            channels[2 * m + 1] *= factors[m];
          }
        }
      }
    }
    return tile;
  }

  Rope<S> rope_;
  XPosOptions options_;
  std::vector<double> rates_;  // ln(zeta) for each step of position
};

}  // namespace posenc

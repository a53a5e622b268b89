// xPos (Sun et al. 2022): RoPE on adjacent pairs, where pair m's share of a score decays as
//
//   zeta^(distance / scale_base),      zeta = (2m / dim + 0.4) / 1.4.
//
// Queries and keys carry opposite powers of zeta, measured from a centre. Scores do not depend on
// the centre, but positions too far from it would overflow, and are refused. The factor grows for
// future keys, so xPos is causal.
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
  /// Within +-2^32. Put it in the middle of the positions in use; see XPos::allowed_positions.
  Position centre = 0;
  /// RoPE's base. Positive and finite.
  double base = 1e4;
  /// The distance over which a pair decays by its zeta. Positive and finite.
  double scale_base = 512;
};

template <ComputeScalar S>
class XPos {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::needs |
                                  Stage::real_positions | Stage::check | Stage::backward;

  /// `dim` is the number of channels that rotate: even, from 2 to the head's width.
  explicit XPos(Index dim, XPosOptions options = {})
      : rope_(dim, Pairing::adjacent, {.base = options.base}), options_(options) {
    require_positive("XPos: scale_base", options.scale_base);
    require(options.centre >= -max_position && options.centre <= max_position,
            "XPos: the centre is ", options.centre, ", but must be within +-2^32");
    for (Index m = 0; m < dim / 2; ++m) {
      const double zeta = (static_cast<double>(2 * m) / static_cast<double>(dim) + 0.4) / 1.4;
      rates_.push_back(std::log(zeta) / options.scale_base);
    }
    near_factors_.resize(static_cast<std::size_t>((2 * stride - 1) * dim));
    for (Position steps = 1 - stride; steps < stride; ++steps)
      fill_factors(static_cast<double>(steps), 0, dim,
                   near_factors_.data() + (steps + stride - 1) * dim);
  }

  /// The positions that it takes. Their factors leave a margin of 2^24 for the tokens' own size.
  Interval allowed_positions() const {
    const double room = std::log(std::numeric_limits<S>::max() / 0x1p24);
    const auto reach = static_cast<Position>(std::min(room / -rates_[0], 2.0 * max_position));
    return {options_.centre - reach, options_.centre + reach};
  }

  static Needs needs(Index /*dim*/) { return {.mask = Mask::causal()}; }

  void check(const Call& call) const {
    rope_.check(call);
    call.require_positions("XPos around its centre", allowed_positions());
  }

  void encode_queries(TokenTile<S>& tile) const { rope_.encode_queries(decay(tile, 1)); }
  void encode_keys(TokenTile<S>& tile) const { rope_.encode_keys(decay(tile, -1)); }

  // Scaling a pair commutes with rotating it.
  void encode_queries_backward(TokenTile<S>& tile) const {
    rope_.encode_queries_backward(decay(tile, 1));
  }
  void encode_keys_backward(TokenTile<S>& tile) const {
    rope_.encode_keys_backward(decay(tile, -1));
  }

  /// Scaled keys would soon overflow a half-precision cache, so they are cached raw.
  std::optional<Fingerprint> key_fingerprint() const { return std::nullopt; }

 private:
  /// Exponentials are slow, so a power is that of a multiple of this, times one from a table.
  static constexpr Position stride = 32;

  /// For some channels. A factor too large for S belongs to no allowed position.
  void fill_factors(double steps, Index first, Index count, S* factors) const {
    const double* rates = rates_.data() + first / 2;
    for (Index c = 0; c < count; c += 2) {
      const double factor = std::exp(rates[c / 2] * steps);
      factors[c] = factors[c + 1] =
          static_cast<S>(std::min<double>(factor, std::numeric_limits<S>::max()));
    }
  }

  TokenTile<S>& decay(TokenTile<S>& tile, double sign) const {
    constexpr Index block = 128;
    const Index dim = 2 * std::ssize(rates_);
    for (Index first = 0; first < dim; first += block) {
      const Index count = std::min(block, dim - first);
      const auto size = static_cast<std::size_t>(count);
      S far_factors[block];
      double held = 0;
      for (Index token = 0; token < tile.tokens(); ++token) {
        const double steps =
            sign * (tile.real_position(token) - static_cast<double>(options_.centre));
        const Position rest = static_cast<Position>(steps) % stride;
        const double leap = steps - static_cast<double>(rest);
        tile.scale_channels(token, {near_factors_.data() + (rest + stride - 1) * dim + first, size},
                            first);
        if (leap == 0) continue;
        if (held != leap) fill_factors(held = leap, first, count, far_factors);
        tile.scale_channels(token, {far_factors, size}, first);
      }
    }
    return tile;
  }

  Rope<S> rope_;
  XPosOptions options_;
  std::vector<double> rates_;    // ln(zeta) for each step of position
  std::vector<S> near_factors_;  // [steps + stride - 1][channel]
};

}  // namespace posenc

// DINOv3's RoPE (Simeoni et al. 2025): axial RoPE on the patches' centres, with each side of the
// grid scaled to run from -1 to 1. On a side of n patches, pair m of that axis rotates by
//
//   2 pi base^(-4m / dim) (2 position + 1 - n) / n.
//
// Class and register tokens do not rotate.
//
//   GridRope<float> dinov3(64, {.rows = 14, .columns = 14, .prefix = 5});
#pragma once

#include "posenc/encodings/patch_grid.hpp"
#include "posenc/encodings/scaling.hpp"
#include "posenc/policy/encoding.hpp"
#include "posenc/policy/waves.hpp"

namespace posenc {

struct GridRopeOptions {
  /// Positive and finite.
  double base = 100;
  Pairing pairing = Pairing::halves;
};

template <ComputeScalar S>
class GridRope {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::queries | Stage::keys | Stage::axes | Stage::check | Stage::backward;

  /// `rotary_dim` is a positive multiple of 4, and at most the head's width.
  GridRope(Index rotary_dim, const PatchGrid& grid, GridRopeOptions options = {})
      : grid_(detail::checked_grid("GridRope", grid)),
        options_(options),
        waves_(make_waves(rotary_dim)) {}

  void check(const Call& call) const {
    call.require(2 * waves_.size() <= call.dim(), "GridRope rotates ", 2 * waves_.size(),
                 " channels, but a head has only ", call.dim());
    detail::require_on_grid(call, "GridRope's grid", grid_);
  }

  void encode_queries(TokenTile<S>& tile) const { rotate_by(tile, 1); }
  void encode_keys(TokenTile<S>& tile) const { rotate_by(tile, 1); }
  void encode_queries_backward(TokenTile<S>& tile) const { rotate_by(tile, -1); }
  void encode_keys_backward(TokenTile<S>& tile) const { rotate_by(tile, -1); }

  std::optional<Fingerprint> key_fingerprint() const {
    const Fingerprint of_grid = Fingerprint("GridRope").with(grid_.rows).with(grid_.columns);
    return of_grid.with(waves_.size()).with(options_.base).with(options_.pairing);
  }

 private:
  Index side(Index axis) const { return axis == 0 ? grid_.rows : grid_.columns; }

  Waves<S> make_waves(Index rotary_dim) const {
    require(rotary_dim > 0 && rotary_dim % 4 == 0 && rotary_dim <= max_dim,
            "GridRope: the rotary width is ", rotary_dim, ", but must be a multiple of 4 in 4 to ",
            max_dim);
    const Frequencies plain = plain_frequencies(rotary_dim / 2, options_.base);
    std::vector<double> frequencies;
    std::vector<Index> axes;
    for (const Index axis : {0, 1}) {
      for (const double turns : plain.values) {
        frequencies.push_back(2 * std::numbers::pi * turns / static_cast<double>(side(axis)));
        axes.push_back(axis);
      }
    }
    return Waves<S>(frequencies, axes);
  }

  void rotate_by(TokenTile<S>& tile, Position sign) const {
    waves_.rotate(tile, options_.pairing, [&](Position position, Index axis) {
      return position < 0 ? 0 : sign * (2 * position + 1 - side(axis));
    });
  }

  PatchGrid grid_;
  GridRopeOptions options_;
  Waves<S> waves_;
};

}  // namespace posenc

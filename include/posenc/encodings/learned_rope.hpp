// RoPE whose frequencies are learned. Pair m of a query or key in KV head h rotates by
//
//   the sum over axes a of  position[a] * frequencies[h, a, m].
//
// With two axes this is RoPE-Mixed (Heo et al. 2024). Channels past the pairs are kept.
//
//   LearnedRope<float> mixed(frequencies, Pairing::adjacent, {.axes = 2});
#pragma once

#include <array>

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct LearnedRopeOptions {
  /// The axes of a position, 1 to 8.
  Index axes = 1;
};

template <ComputeScalar S>
class LearnedRope {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::key_shift | Stage::axes |
                                  Stage::real_positions | Stage::check | Stage::tables |
                                  Stage::backward;

  /// The table has a column for each pair, in radians per position and at most 2^20 in size. It has
  /// a row for each axis, or those rows for each KV head in turn.
  template <class Derived>
  LearnedRope(const Eigen::DenseBase<Derived>& frequencies, Pairing pairing,
              LearnedRopeOptions options = {})
      : table_(frequencies), pairing_(pairing), axes_(options.axes) {
    require(axes_ > 0 && axes_ <= detail::max_axes, "LearnedRope: there are ", axes_,
            " axes, but must be 1 to ", detail::max_axes);
    require(frequencies.size() > 0 && table_.rows() % axes_ == 0, "LearnedRope: the table is ",
            table_.rows(), " x ", pairs(), ", but must be (KV heads or 1) * ", axes_, " x pairs");
    require_sound_table();
  }

  TableList<S> tables() { return {&table_}; }

  void check(const Call& call) const {
    call.require(2 * pairs() <= call.dim(), "LearnedRope rotates ", 2 * pairs(),
                 " channels, but a head has only ", call.dim());
    call.require(call.axes() == axes_ || (call.axes() == 1 && call.runs(Stage::key_shift)),
                 "LearnedRope needs positions with ", axes_, " axes, but they have ", call.axes());
    if (kv_heads() > 1) call.require_groups("LearnedRope", kv_heads());
    require_sound_table();
  }

  void encode_queries(TokenTile<S>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token)
        tile.rotate_by(head, token, pairs(), pairing_, angles_of(tile, head, token));
    }
  }

  void encode_queries_backward(TokenTile<S>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head) {
      auto gradient = tile.gradient(table_, first_row(tile, head), 0, axes_, pairs());
      for (Index token = 0; token < tile.tokens(); ++token) {
        const Angles angles = angles_of(tile, head, token);
        tile.rotate_by_backward(head, token, pairs(), pairing_, angles, [&](Index pair, S d_angle) {
          for (Index axis = 0; axis < angles.axes; ++axis)
            gradient(axis, pair) += static_cast<S>(angles.position.data()[axis] * d_angle);
        });
      }
    }
  }

  void encode_keys(TokenTile<S>& tile) const { encode_queries(tile); }
  void shift_keys(TokenTile<S>& tile) const { encode_queries(tile); }
  void encode_keys_backward(TokenTile<S>& tile) const { encode_queries_backward(tile); }

  std::optional<Fingerprint> key_fingerprint() const {
    return Fingerprint("LearnedRope").with(pairing_).with(axes_).with(table_);
  }

 private:
  /// Those of one token in one head. They are formed in double, so a far position loses nothing.
  struct Angles {
    const S* frequencies;
    Index pairs;
    Index axes;
    std::array<double, detail::max_axes> position;

    double operator()(Index pair) const {
      double angle = position[0] * frequencies[pair];
      for (Index axis = 1; axis < axes; ++axis)
        angle += position.data()[axis] * frequencies[axis * pairs + pair];
      return angle;
    }
  };

  Index pairs() const { return table_.cols(); }
  Index kv_heads() const { return table_.rows() / axes_; }

  Index first_row(const TokenTile<S>& tile, Index head) const {
    return kv_heads() > 1 ? tile.kv_head(head, kv_heads()) * axes_ : 0;
  }

  Angles angles_of(const TokenTile<S>& tile, Index head, Index token) const {
    Angles angles{&table_.values()(first_row(tile, head), 0), pairs(), axes_, {}};
    for (Index axis = 0; axis < axes_; ++axis)
      angles.position.data()[axis] = tile.real_position(token, axis);
    return angles;
  }

  void require_sound_table() const {
    for (const S frequency : table_.values().reshaped()) {
      require(std::abs(frequency) <= 0x1p20, "LearnedRope: a frequency is ", frequency,
              ", but must be finite and at most 2^20 in size");
    }
  }

  Table<S> table_;
  Pairing pairing_;
  Index axes_;
};

}  // namespace posenc

// ReRoPE and Leaky ReRoPE (Su 2023). They are RoPE in which a distance d of `window` or more
// counts as
//
//   window + (d - window) / leak,
//
// so that a model meets no distance that it was not trained on. Future keys mirror past ones.
// No single rotation of a token does this, so a cache keeps raw keys, and their forms.
//
//   ReRope<float> rerope(rope, /*window=*/1024, {.log_n_length = 4096});
#pragma once

#include <array>
#include <limits>

#include "posenc/encodings/query_scale.hpp"
#include "posenc/encodings/rope.hpp"

namespace posenc {

struct ReRopeOptions {
  /// At least 1. Infinite for ReRoPE, finite for Leaky ReRoPE, and 1 for plain RoPE.
  double leak = std::numeric_limits<double>::infinity();
  /// Set it to the trained length, above 1, to scale queries as LogNQueryScale does.
  std::optional<Position> log_n_length = {};
};

template <ComputeScalar S>
class ReRope {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::regions |
                                  Stage::real_positions | Stage::check | Stage::backward;

  /// `window` is positive. It should be below the trained length, such as half of it.
  ReRope(Rope<S> rope, Position window, ReRopeOptions options = {})
      : rope_(std::move(rope)), window_(static_cast<double>(window)), leak_(options.leak) {
    require(window > 0, "ReRope: the window is ", window, ", but must be positive");
    require(leak_ >= 1, "ReRope: the leak is ", leak_, ", but must be at least 1");
    // At the window both regions agree, so these cuts serve real distances too.
    cuts_ = {-window, window};
    if (options.log_n_length) log_n_.emplace(*options.log_n_length);
  }

  void check(const Call& call) const { rope_.check(call); }

  std::span<const Position> cuts() const { return cuts_; }

  void encode_queries(TokenTile<S>& tile) const {
    rope_.rotate(tile, query_remap(tile.region()));
    if (log_n_) log_n_->encode_queries(tile);
  }

  void encode_keys(TokenTile<S>& tile) const { rope_.rotate(tile, key_remap(tile.region())); }

  void encode_queries_backward(TokenTile<S>& tile) const {
    if (log_n_) log_n_->encode_queries_backward(tile);
    rope_.rotate_backward(tile, query_remap(tile.region()));
  }

  void encode_keys_backward(TokenTile<S>& tile) const {
    rope_.rotate_backward(tile, key_remap(tile.region()));
  }

  std::optional<Fingerprint> form_fingerprint() const {
    const std::optional<Fingerprint> of_rope = rope_.form_fingerprint();
    if (!of_rope) return std::nullopt;
    return Fingerprint("ReRope").with(leak_).with(*of_rope);
  }

 private:
  enum Region : Index { far_past, within, far_future };

  struct Remap {
    double divisor = 1;
    double offset = 0;

    double operator()(double position) const { return position / divisor + offset; }
  };

  Remap key_remap(Index region) const { return {.divisor = region == within ? 1 : leak_}; }

  Remap query_remap(Index region) const {
    if (region == within) return {};
    const double offset = window_ - window_ / leak_;
    return {.divisor = leak_, .offset = region == far_past ? offset : -offset};
  }

  Rope<S> rope_;
  double window_;
  double leak_;
  std::array<Position, 2> cuts_{};
  std::optional<LogNQueryScale> log_n_;
};

}  // namespace posenc

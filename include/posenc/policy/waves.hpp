// Sines and cosines of position x frequency, for any encoding to build on.
//
// An angle at position 2^32 needs 32 bits before its point and as many as the result after it. So
// each frequency is held in turns, as a coarse part whose product with a position is exact, plus
// the rest. Whole turns drop out of that product, and the error does not grow with the position.
//
// That is done in double, once for each 32 positions. A small table rotates the result on to the
// positions between.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <vector>

#include "posenc/detail/leaves.hpp"
#include "posenc/policy/token_tile.hpp"

namespace posenc {

struct RotationOptions {
  /// Where the rotated channels start. All of them must fit the tile's width.
  Index first_channel = 0;
  /// Multiplies the rotated channels.
  double amplitude = 1;
  /// Rotates the other way, as a backward pass does.
  bool backward = false;
};

template <ComputeScalar S>
class Waves {
 public:
  /// Frequencies are in radians per position, and at most 2^20 in size. Wave m reads axis axes[m]
  /// of a position, from 0 to 7. Without `axes`, all read axis 0.
  explicit Waves(const std::vector<double>& frequencies, const std::vector<Index>& axes = {})
      : size_(std::ssize(frequencies)) {
    require(axes.empty() || axes.size() == frequencies.size(), "Waves: there are ", size_,
            " frequencies, but axes for ", axes.size());
    for (const Index axis : axes) {
      require(axis >= 0 && axis < max_axes, "Waves: axis ", axis, " is not in 0 to ", max_axes - 1);
      axes_ = std::max(axes_, axis + 1);
    }
    coarse_.resize(static_cast<std::size_t>(axes_ * stride()));
    rest_ = coarse_;
    for (std::size_t m = 0; m < frequencies.size(); ++m) {
      require(std::abs(frequencies[m]) <= max_frequency, "Waves: frequency ", m, " is ",
              frequencies[m], ", but must be finite and at most ", max_frequency, " in size");
      const long double turns = frequencies[m] / (2 * std::numbers::pi_v<long double>);
      const long double coarse = std::round(turns * 0x1p20L) / 0x1p20L;
      const auto at = static_cast<std::size_t>(axes.empty() ? 0 : axes[m] * stride()) + m;
      coarse_[at] = static_cast<double>(coarse);
      rest_[at] = static_cast<double>(turns - coarse);
    }
    steps_.resize(coarse_.size() / waves_per_block * detail::wave_steps);
    for (Index axis = 0; axis < axes_; ++axis) {
      for (Index wave = 0; wave < size_; ++wave) make_steps(axis, wave);
    }
  }

  Index size() const { return size_; }

  /// Calls visit(m, sine, cosine) for each wave, at the position of one token of a tile, or at
  /// what a remap makes of it.
  template <class Visit, class Remap = std::identity>
  void sample(const TokenTile<S>& tile, Index token, Visit&& visit, Remap&& remap = {}) const {
    require_usable(tile);
    double position[max_axes];
    for (Index axis = 0; axis < axes_; ++axis)
      position[axis] = detail::at_position(remap, block_of(tile).positions, token, axis);
    for (Index first = 0; first < size_; first += waves_per_block) {
      detail::WaveBlock<S> block;
      detail::simd::evaluate_waves<S>(table(), first, position, block);
      const Index count = std::min(waves_per_block, size_ - first);
      for (Index m = 0; m < count; ++m) visit(first + m, block.sine[m], block.cosine[m]);
    }
  }

  /// Rotates pair m of each token by frequency m x remap(position), which may be fractional. A
  /// remap may also take (position, axis), and takes a double to serve real positions.
  template <class Remap>
  void rotate(const TokenTile<S>& tile, Pairing pairing, Remap&& remap,
              RotationOptions options = {}) const {
    require(options.first_channel >= 0 && options.first_channel <= tile.dim() - 2 * size_,
            "Waves::rotate: ", size_, " pairs from channel ", options.first_channel,
            " do not fit a width of ", tile.dim());
    require_usable(tile);
    constexpr Index max_tokens = detail::Rotation<S>::max_tokens;
    const detail::TokenBlock<S>& block = block_of(tile);
    const double sign = options.backward ? -1 : 1;
    for (Index first = 0; first < block.tokens; first += max_tokens) {
      const Index count = std::min(max_tokens, block.tokens - first);
      double positions[std::size_t{max_tokens * max_axes}];
      for (Index i = 0; i < count; ++i) {
        for (Index axis = 0; axis < axes_; ++axis) {
          positions[i * axes_ + axis] =
              sign * detail::at_position(remap, block.positions, first + i, axis);
        }
      }
      detail::simd::rotate<S>(table(), {.rows = block.rows(0).from(first, options.first_channel),
                                        .heads = block.heads,
                                        .head_stride = block.head_stride,
                                        .tokens = count,
                                        .positions = positions,
                                        .amplitude = options.amplitude,
                                        .adjacent = pairing == Pairing::adjacent});
    }
  }

 private:
  static constexpr Index max_axes = detail::max_axes;
  static constexpr Index waves_per_block = detail::waves_per_block;
  static constexpr double max_frequency = 0x1p20;

  Index stride() const { return detail::round_up(size_, waves_per_block); }

  detail::WaveTable<S> table() const {
    return {{coarse_.data(), stride()}, {rest_.data(), stride()}, steps_.data(), axes_, size_};
  }

  /// Fills a wave's column of the table on one axis. Each step is a product of at most five exact
  /// ones. No kernel is called, so a global encoding does not choose the instruction set.
  void make_steps(Index axis, Index wave) {
    const auto at = static_cast<std::size_t>(axis * stride() + wave);
    detail::WaveBlock<S>* blocks =
        steps_.data() + (wave / waves_per_block * axes_ + axis) * detail::wave_steps;
    double sines[detail::wave_steps] = {0}, cosines[detail::wave_steps] = {1};
    for (Index step = 0; step < detail::wave_steps; ++step) {
      const Index high = step & (step - 1), low = step - high;
      if (high > 0) {
        sines[step] = sines[high] * cosines[low] + cosines[high] * sines[low];
        cosines[step] = cosines[high] * cosines[low] - sines[high] * sines[low];
      } else if (step > 0) {
        const double turns = double(step) * coarse_[at];
        const double fraction = turns - std::round(turns) + double(step) * rest_[at];
        sines[step] = std::sin(2 * std::numbers::pi * fraction);
        cosines[step] = std::cos(2 * std::numbers::pi * fraction);
      }
      blocks[step].sine[wave % waves_per_block] = static_cast<S>(sines[step]);
      blocks[step].cosine[wave % waves_per_block] = static_cast<S>(cosines[step]);
    }
  }

  void require_usable(const TokenTile<S>& tile) const {
    require(size_ == 0 || !coarse_.empty(), "Waves: the encoding has been moved from");
    require(tile.axes() == 1 || tile.axes() >= axes_, "Waves: positions need ", axes_,
            " axes, but have ", tile.axes());
  }

  Index size_;
  Index axes_ = 1;
  std::vector<double> coarse_;
  std::vector<double> rest_;
  std::vector<detail::WaveBlock<S>> steps_;
};

}  // namespace posenc

// Sines and cosines of position x frequency, for any encoding to build on.
//
// An angle at position 2^32 needs 32 bits before its point and as many as the result after it. So
// each frequency is held in turns, as a coarse part whose product with a position is exact, plus
// the rest. Whole turns drop out of that product, and the error does not grow with the position.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "posenc/detail/simd/functions.hpp"
#include "posenc/policy/token_tile.hpp"

namespace posenc {

/// Which two channels turn together, of r that rotate.
enum class Pairing {
  halves,    ///< m and m + r/2: Llama, Mistral, Qwen and Gemma as transformers stores them.
  adjacent,  ///< 2m and 2m + 1: RoFormer, GPT-J, Cohere, DeepSeek.
};

struct RotationOptions {
  Index first_channel = 0;
  double amplitude = 1;
};

template <ComputeScalar S>
class Waves {
 public:
  /// Frequencies are in radians per position. Wave m reads axes[m] of a position, or else axis 0.
  explicit Waves(const std::vector<double>& frequencies, const std::vector<Index>& axes = {})
      : size_(std::ssize(frequencies)) {
    require(axes.empty() || axes.size() == frequencies.size(), "Waves: there are ", size_,
            " frequencies, but axes for ", axes.size());
    for (const Index axis : axes) {
      require(axis >= 0 && axis < max_axes, "Waves: axis ", axis, " is not in 0 to ", max_axes - 1);
      axes_ = std::max(axes_, axis + 1);
    }
    coarse_.setZero(axes_, detail::round_up(size_, block_size));
    rest_ = coarse_;
    for (std::size_t m = 0; m < frequencies.size(); ++m) {
      require(std::abs(frequencies[m]) <= max_frequency, "Waves: frequency ", m, " is ",
              frequencies[m], ", but must be finite and at most ", max_frequency, " in size");
      const long double turns = frequencies[m] / (2 * std::numbers::pi_v<long double>);
      const long double coarse = std::round(turns * 0x1p20L) / 0x1p20L;
      const Index axis = axes.empty() ? 0 : axes[m];
      coarse_(axis, static_cast<Index>(m)) = static_cast<double>(coarse);
      rest_(axis, static_cast<Index>(m)) = static_cast<double>(turns - coarse);
    }
  }

  Index size() const { return size_; }

  /// Calls visit(m, sine, cosine) for each wave, at the position of one token of a tile.
  template <class Visit>
  void sample(const TokenTile<S>& tile, Index token, Visit&& visit) const {
    const auto unchanged = [](Position position) { return position; };
    for (Index first = 0; first < size_; first += block_size) {
      Block block;
      evaluate(first, point_of(tile, token, unchanged), 1, block);
      const Index count = block_count(first);
      for (Index m = 0; m < count; ++m) visit(first + m, block.sine[m], block.cosine[m]);
    }
  }

  /// Turns pair m of each token by frequency m x remap(position), which may be fractional.
  template <class Remap>
  void rotate(const TokenTile<S>& tile, Pairing pairing, Remap&& remap,
              RotationOptions options = {}) const {
    require(options.first_channel >= 0 && options.first_channel <= tile.dim() - 2 * size_,
            "Waves::rotate: ", size_, " pairs from channel ", options.first_channel,
            " do not fit a width of ", tile.dim());
    for (Index token = 0; token < tile.tokens(); token += group_size) {
      const detail::Range group{token, std::min(token + group_size, tile.tokens())};
      Point points[group_size];
      for (Index i = 0; i < group.size(); ++i) points[i] = point_of(tile, token + i, remap);
      rotate_group(tile, group, points, pairing, options);
    }
  }

 private:
  using V = detail::Vec<S>;

  static constexpr Index max_axes = 8;
  static constexpr double max_frequency = 0x1p20;
  static constexpr Index block_size = 64;  // Waves evaluated at once, on the stack.
  static constexpr Index group_size = 16;  // Tokens whose waves all heads then share.

  using Point = std::array<double, max_axes>;

  struct alignas(detail::cache_line) Block {
    S sine[block_size];
    S cosine[block_size];
  };

  /// Cosines and sines in turn, as complex numbers.
  struct alignas(detail::cache_line) Phasors {
    S values[2 * block_size];
  };

  Index block_count(Index first) const { return std::min(block_size, size_ - first); }

  template <class Remap>
  Point point_of(const TokenTile<S>& tile, Index token, Remap& remap) const {
    require(tile.axes() == 1 || tile.axes() >= axes_, "Waves: positions need ", axes_,
            " axes, but have ", tile.axes());
    Point point{};
    for (Index axis = 0; axis < axes_; ++axis) {
      point[static_cast<std::size_t>(axis)] =
          static_cast<double>(remap(tile.position(token, axis)));
    }
    return point;
  }

  void evaluate(Index first, const Point& point, S amplitude, Block& block) const {
    using Wide = detail::Vec<double>;
    const Index count = detail::round_up(block_count(first), V::size);
    alignas(detail::cache_line) double wide_turns[block_size];
    for (Index m = 0; m < count; m += Wide::size) {
      Wide coarse = Wide::all(0);
      Wide rest = coarse;
      for (Index axis = 0; axis < axes_; ++axis) {
        const Wide position = Wide::all(point[static_cast<std::size_t>(axis)]);
        coarse = fma(position, Wide::load(&coarse_(axis, first + m)), coarse);
        rest = fma(position, Wide::load(&rest_(axis, first + m)), rest);
      }
      detail::fraction_of(detail::fraction_of(coarse) + rest).store(wide_turns + m);
    }
    for (Index m = 0; m < count; m += V::size) {
      const detail::SineCosine<S> wave = detail::sine_cosine_of(V::load(wide_turns + m));
      (wave.sine * V::all(amplitude)).store(block.sine + m);
      (wave.cosine * V::all(amplitude)).store(block.cosine + m);
    }
  }

  void rotate_group(const TokenTile<S>& tile, detail::Range group, const Point* points,
                    Pairing pairing, RotationOptions options) const {
    for (Index first = 0; first < size_; first += block_size) {
      const Index count = block_count(first);
      Block blocks[group_size];
      Phasors phasors[group_size];
      for (Index i = 0; i < group.size(); ++i) {
        if (i > 0 && points[i] == points[i - 1]) {
          blocks[i] = blocks[i - 1];
        } else {
          evaluate(first, points[i], static_cast<S>(options.amplitude), blocks[i]);
        }
        if (pairing == Pairing::adjacent) interleave(blocks[i], count, phasors[i]);
      }
      for (Index head = 0; head < tile.heads(); ++head) {
        for (Index i = 0; i < group.size(); ++i) {
          S* channels = tile.row(head, group.begin + i).data() + options.first_channel;
          if (head + 1 < tile.heads()) prefetch_row(tile.row(head + 1, group.begin + i));
          if (pairing == Pairing::halves) {
            turn_halves(channels + first, channels + first + size_, blocks[i], count);
          } else {
            turn_adjacent(channels + 2 * first, phasors[i], count);
          }
        }
      }
    }
  }

  /// Heads may lie too far apart for the processor to foresee the next.
  static void prefetch_row(typename TokenTile<S>::Row row) {
    constexpr Index step = detail::cache_line / Index{sizeof(S)};
    for (Index c = 0; c < row.size(); c += step) detail::prefetch(detail::address_of(&row[c]));
  }

  static void interleave(const Block& block, Index count, Phasors& phasors) {
    for (Index first = 0; first < count; first += V::size) {
      for (Index m = first; m < first + V::size; ++m) {
        phasors.values[2 * m] = block.cosine[m];
        phasors.values[2 * m + 1] = block.sine[m];
      }
    }
  }

  static void turn_pair(S& x, S& y, S sine, S cosine) {
    const S old_x = x;
    x = old_x * cosine - y * sine;
    y = old_x * sine + y * cosine;
  }

  static void turn_halves(S* x, S* y, const Block& block, Index count) {
    Index m = 0;
    for (; m + V::size <= count; m += V::size) {
      const V sine = V::load(block.sine + m);
      const V cosine = V::load(block.cosine + m);
      const V old_x = V::load(x + m);
      const V old_y = V::load(y + m);
      (old_x * cosine - old_y * sine).store(x + m);
      fma(old_x, sine, old_y * cosine).store(y + m);
    }
    for (; m < count; ++m) turn_pair(x[m], y[m], block.sine[m], block.cosine[m]);
  }

  static void turn_adjacent(S* x, const Phasors& phasors, Index count) {
    Index c = 0;
    if constexpr (V::size > 1) {
      for (; c + V::size <= 2 * count; c += V::size) {
        V::load(x + c).complex_product(V::load(phasors.values + c)).store(x + c);
      }
    }
    for (; c < 2 * count; c += 2)
      turn_pair(x[c], x[c + 1], phasors.values[c + 1], phasors.values[c]);
  }

  Index size_;
  Index axes_ = 1;
  RowMatrix<double> coarse_;  // [axis][wave], zero where the wave reads another axis.
  RowMatrix<double> rest_;
};

}  // namespace posenc

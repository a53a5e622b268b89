// Sinusoidal positions (Vaswani et al. 2017):  x += sines and cosines of position x frequency.
// They are computed on demand, so no table limits the position.
//
//   embed(x, Sinusoidal<float>(512));
#pragma once

#include <cmath>
#include <vector>

#include "posenc/policy/encoding.hpp"
#include "posenc/policy/waves.hpp"

namespace posenc {

enum class SinusoidalLayout {
  /// sin, cos, sin, ... with frequencies base^(-2m / dim): the paper's. An odd width ends on sin.
  interleaved,
  /// The same values, with all the sines first: Marian, Pegasus.
  concatenated,
  /// n = dim / 2 sines and then n cosines, with frequencies base^(-m / (n - 1)): fairseq, M2M-100,
  /// Whisper. An odd width ends on a zero.
  endpoint,
};

struct SinusoidalOptions {
  SinusoidalLayout layout = SinusoidalLayout::interleaved;
  /// Positive and finite.
  double base = 1e4;
  /// Added to each position, 0 to 2^32. fairseq's models count on from the padding id: 2 for
  /// M2M-100.
  Position offset = 0;
};

template <ComputeScalar S>
class Sinusoidal {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::embedding | Stage::real_positions | Stage::check | Stage::backward;

  /// `dim` is the model's width, 1 to 2^20, and at least 4 for the endpoint layout.
  explicit Sinusoidal(Index dim, SinusoidalOptions options = {})
      : dim_(dim),
        layout_(options.layout),
        offset_(options.offset),
        waves_(frequencies(dim, options)) {
    require(offset_ >= 0 && offset_ <= max_position, "Sinusoidal: the offset is ", offset_,
            ", but must be in 0 to 2^32");
  }

  void check(const Call& call) const {
    call.require(call.dim() == dim_, "the tokens have width ", call.dim(), ", but Sinusoidal has ",
                 dim_);
  }

  void embed(TokenTile<S>& tile) const {
    const bool interleaved = layout_ == SinusoidalLayout::interleaved;
    const Index step = interleaved ? 2 : 1;
    const Index first_cosine = interleaved ? 1 : waves_.size();
    const Index cosines = dim_ / 2;
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token) {
        auto x = tile.row(head, token);
        waves_.sample(
            tile, token,
            [&](Index m, S sine, S cosine) {
              x[m * step] += sine;
              if (m < cosines) x[first_cosine + m * step] += cosine;
            },
            [this](double position) { return position + static_cast<double>(offset_); });
      }
    }
  }

 private:
  static std::vector<double> frequencies(Index dim, const SinusoidalOptions& options) {
    const bool endpoint = options.layout == SinusoidalLayout::endpoint;
    const Index least = endpoint ? 4 : 1;
    require(dim >= least && dim <= max_dim, "Sinusoidal: the width is ", dim,
            ", but this layout takes ", least, " to ", max_dim);
    require_positive("Sinusoidal: the base", options.base);
    const Index count = endpoint ? dim / 2 : (dim + 1) / 2;
    const long double step = endpoint ? 1.0L / (count - 1) : 2.0L / dim;
    std::vector<double> values;
    for (Index m = 0; m < count; ++m) {
      values.push_back(static_cast<double>(std::pow(options.base, -step * m)));
    }
    return values;
  }

  Index dim_;
  SinusoidalLayout layout_;
  Position offset_;
  Waves<S> waves_;
};

}  // namespace posenc

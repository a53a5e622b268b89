// The convolutional positions of wav2vec 2.0 (Baevski et al. 2020), HuBERT and WavLM. With K taps,
//
//   x[t] += GELU(bias + the sum over s of W[s] x[t + s - K / 2]),
//
// in groups of channels. Frames outside a sequence count as zero. A frame depends on its
// neighbours, so this is a call on whole sequences, and not an encoding for `embed`.
//
//   PositionalConvolution<float> positions(weight_v, weight_g, bias);
//   positions.add_to(view(x));
#pragma once

#include <cmath>
#include <vector>

#include "posenc/attention/passes.hpp"

namespace posenc {

struct ConvolutionOptions {
  /// Padding counts as zero, and is left as it is.
  Sequences sequences = {};
  Executor executor = {};
};

template <ComputeScalar S>
class PositionalConvolution {
 public:
  /// As a checkpoint stores them, with weight normalisation. `direction` is
  /// width x (width / groups * taps), with the taps last. `magnitude` has one number for each tap,
  /// and `bias` for each channel.
  template <class Direction, class Magnitude, class Bias>
  PositionalConvolution(const Eigen::DenseBase<Direction>& direction,
                        const Eigen::DenseBase<Magnitude>& magnitude,
                        const Eigen::DenseBase<Bias>& bias)
      : taps_(magnitude.size()), bias_(bias) {
    const Index width = direction.rows();
    channels_ = taps_ > 0 ? direction.cols() / taps_ : 0;
    require(width > 0 && channels_ > 0 && channels_ * taps_ == direction.cols() &&
                width % channels_ == 0 && bias.size() == width,
            "PositionalConvolution: the direction is ", width, " x ", direction.cols(), " for ",
            taps_, " taps and ", bias.size(),
            " biases, but must be biases x (biases / groups * taps)");
    pack(Table<S>(direction), Table<S>(magnitude));
  }

  /// In place, on {batch, 1, frames, width}.
  template <StorageScalar T>
  void add_to(const View<T>& x, const ConvolutionOptions& options = {}) const {
    static_assert(!std::is_const_v<T>, "the tensor is changed in place, so it must be writable");
    require(!weights_.empty(), "PositionalConvolution: it has been moved from");
    detail::convolution_pass<S>(x,
                                {.groups = bias_.values().size() / channels_,
                                 .channels = channels_,
                                 .taps = taps_,
                                 .weights = {weights_.data(), detail::padded<S>(channels_)},
                                 .bias = bias_.values().data()},
                                options.sequences, options.executor);
  }

 private:
  /// Each tap has one norm, over both axes of channels.
  void pack(const Table<S>& direction, const Table<S>& magnitude) {
    const S* values = direction.values().data();
    const Index lines = direction.rows() * channels_, stride = detail::padded<S>(channels_);
    weights_.resize(static_cast<std::size_t>(direction.rows() * taps_ * stride));
    for (Index tap = 0; tap < taps_; ++tap) {
      double squares = 0;
      for (Index line = 0; line < lines; ++line) squares += std::pow(values[line * taps_ + tap], 2);
      require_positive("PositionalConvolution: the norm of a tap's direction", std::sqrt(squares));
      const double factor = magnitude.values().data()[tap] / std::sqrt(squares);
      for (Index line = 0; line < lines; ++line) {
        const Index output = line / channels_, input = line % channels_;
        const Index row = (output / channels_ * taps_ + tap) * channels_ + input;
        weights_.data()[row * stride + output % channels_] =
            static_cast<S>(factor * values[line * taps_ + tap]);
      }
    }
  }

  Index taps_;
  Index channels_ = 0;  // In a group.
  Table<S> bias_;
  std::vector<S> weights_;
};

}  // namespace posenc

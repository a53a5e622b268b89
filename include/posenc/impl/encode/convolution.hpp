// A grouped convolution over time. One group's channels are copied out with zeros around them. The
// frames under the kernel then follow one another, so the convolution is one matrix product whose
// rows overlap.
#pragma once

#include <numbers>

#include "posenc/attention/passes.hpp"
#include "posenc/impl/base/parallel_for.hpp"
#include "posenc/impl/base/scratch.hpp"
#include "posenc/impl/call/overlap.hpp"
#include "posenc/impl/simd/tier.hpp"

namespace posenc::detail {

template <class S>
class ConvolutionTask {
 public:
  ConvolutionTask(Arena& arena, const ConvolutionKernel<S>& kernel, Index most_frames)
      : kernel_(kernel),
        input_{arena.take<S>({most_frames + kernel.taps, kernel.channels}), kernel.channels},
        output_{arena.take<S>({frames_at_once, padded<S>(kernel.channels)}),
                padded<S>(kernel.channels)} {}

  void run(const AnyView& all, const Extent& sequence, Index group) const {
    const Index channels = kernel_.channels, before = kernel_.taps / 2;
    const AnyView x = all.columns({group * channels, (group + 1) * channels});
    set_zero(input_, sequence.count + kernel_.taps);
    x.read({sequence.batch, 0, sequence.first}, sequence.count, input_.from(before));
    for (Index first = 0; first < sequence.count; first += frames_at_once) {
      const Index count = std::min(frames_at_once, sequence.count - first);
      multiply(group, first, count);
      for (Index i = 0; i < count; ++i) {
        for (Index c = 0; c < channels; ++c)
          output_[i][c] = input_[before + first + i][c] +
                          gelu(output_[i][c] + kernel_.bias[group * channels + c]);
      }
      x.write({sequence.batch, 0, sequence.first + first}, count, output_);
    }
  }

 private:
  static constexpr Index frames_at_once = 96;

  /// So many steps' weights stay in the first-level cache.
  static constexpr Index steps_at_once = 128;

  static S gelu(S x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<S>); }

  void multiply(Index group, Index first, Index count) const {
    const Index steps = kernel_.taps * kernel_.channels;
    for (Index step = 0; step < steps; step += steps_at_once) {
      simd::multiply<S>({.c = output_,
                         .a = input_[first] + step,
                         .a_row_stride = input_.stride,
                         .a_step_stride = 1,
                         .b = kernel_.weights.from(group * steps + step),
                         .steps = std::min(steps_at_once, steps - step),
                         .accumulate = step > 0},
                        count, kernel_.channels);
    }
  }

  const ConvolutionKernel<S>& kernel_;
  Rows<S> input_;
  Rows<S> output_;
};

template <class S>
void convolution_pass(const AnyView& x, const ConvolutionKernel<S>& kernel,
                      const Sequences& sequences, const Executor& executor) {
  constexpr const char* call = "PositionalConvolution::add_to";
  require_known_cap();
  const Shape& shape = x.shape();
  require_same_shape(call, "x", shape,
                     {shape.batch, 1, shape.tokens, kernel.groups * kernel.channels});
  require_separate(call, {{"x", x}});
  const SequenceLayout& layout = layout_of(sequences);
  layout.require_fit(call, "sequences", shape);
  if (shape.empty()) return;

  const Index tasks = layout.count(shape) * kernel.groups;
  const Index workers = std::min(executor.threads(), tasks);
  Arena measure;
  PerWorker<ConvolutionTask<S>>(measure, workers, kernel, shape.tokens);
  Scratch scratch;
  Arena arena = scratch.arena(measure.used());
  const PerWorker<ConvolutionTask<S>> own(arena, workers, kernel, shape.tokens);
  parallel_for(executor, workers, tasks, [&](Index task, Index worker) {
    own.make(worker, kernel, shape.tokens)
        .run(x, layout.extent(shape, task / kernel.groups), task % kernel.groups);
  });
}

}  // namespace posenc::detail

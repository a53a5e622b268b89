// Seeded inputs for causal attention, and the count of its operations.
#pragma once

#include <cstddef>
#include <memory>
#include <random>
#include <vector>

#include "benchmarks/common/timing.hpp"
#include "posenc/posenc.hpp"

namespace bench {

namespace pe = posenc;
using pe::Index;

template <class T>
using Buffer = std::vector<T, Eigen::aligned_allocator<T>>;

/// Standard normal values, laid out as [head][token][dim].
template <class T>
class Tensor {
 public:
  Tensor(pe::Shape shape, unsigned seed)
      : shape_(shape), values_(static_cast<std::size_t>(shape.heads * shape.tokens * shape.dim)) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    for (T& value : values_) value = static_cast<T>(normal(random));
  }

  pe::View<T> view() { return pe::head_major(values_.data(), shape_); }
  std::size_t bytes() const { return values_.size() * sizeof(T); }

 private:
  pe::Shape shape_;
  Buffer<T> values_;
};

inline pe::T5Bias<float> t5(const pe::Shape& shape) {
  return {Eigen::MatrixXf::Random(32, shape.heads), pe::T5Direction::causal};
}

/// Both terms, clipped 64 tokens back.
inline pe::Shaw<float> shaw(const pe::Shape& shape) {
  constexpr Index clip = 64;
  const Eigen::MatrixXf key_table = Eigen::MatrixXf::Random(clip + 1, shape.dim);
  const Eigen::MatrixXf value_table = Eigen::MatrixXf::Random(clip + 1, shape.dim);
  return {clip, 0, key_table, value_table};
}

inline pe::Rope<float> rope(const pe::Shape& shape) { return {shape.dim, pe::Pairing::halves}; }

/// Causal self-attention on one thread.
template <class T = float>
struct Prefill {
  explicit Prefill(pe::Shape size) : shape(size), q(size, 1), k(size, 2), v(size, 3), out(size, 4) {
    options.mask = pe::Mask::causal();
    options.executor = pe::Executor::serial();
  }

  /// A multiply and an add for each channel of both products, over the visible pairs alone.
  double flops() const {
    const Index visible_pairs = shape.tokens * (shape.tokens + 1) / 2;
    return static_cast<double>(4 * shape.heads * shape.dim * visible_pairs);
  }

  /// The call owns a workspace, as an engine's would, so it spends no time on allocation.
  template <class Encoding>
  Call attention(const Encoding& encoding, pe::AttentionOptions settings) {
    auto workspace = std::make_shared<pe::Workspace>(extra_bytes(encoding, settings));
    settings.workspace = workspace.get();
    return [this, encoding, settings, workspace] {
      pe::attention(q.view(), k.view(), v.view(), out.view(), encoding, settings);
    };
  }

  template <class Encoding>
  std::size_t extra_bytes(const Encoding& encoding, const pe::AttentionOptions& settings) {
    return pe::workspace_size(q.view(), k.view(), v.view(), encoding, settings);
  }

  pe::Shape shape;
  Tensor<T> q, k, v, out;
  pe::AttentionOptions options;
};

}  // namespace bench

// Seeded inputs for attention, and the count of its operations.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "benchmarks/common/timing.hpp"
#include "posenc/posenc.hpp"

namespace bench {

namespace pe = posenc;
using pe::Index;

/// Starts on a cache line under any flags, as a framework's tensors do. Eigen's allocator does not.
template <class T>
struct LineAllocator {
  using value_type = T;

  static T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new (count * sizeof(T), std::align_val_t{64}));
  }
  static void deallocate(T* values, std::size_t) {
    ::operator delete (values, std::align_val_t{64});
  }
  friend bool operator==(LineAllocator, LineAllocator) = default;
};

template <class T>
using Buffer = std::vector<T, LineAllocator<T>>;

/// Standard normal values, laid out as [batch][head][token][dim].
template <class T>
class Tensor {
 public:
  Tensor(pe::Shape shape, unsigned seed)
      : shape_(shape),
        values_(static_cast<std::size_t>(shape.batch * shape.heads * shape.tokens * shape.dim)) {
    // Drawing takes longer than most rows do, so the values repeat. A prime period repeats no row.
    constexpr std::size_t period = 262139;
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    for (std::size_t i = 0; i < values_.size(); ++i)
      values_[i] = i < period ? static_cast<T>(normal(random)) : values_[i - period];
  }

  pe::View<T> view() { return pe::head_major(values_.data(), shape_); }
  pe::View<T> token_major_view() { return pe::token_major(values_.data(), shape_); }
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

inline pe::AttentionOptions causal_on_one_thread() {
  pe::AttentionOptions options;
  options.mask = pe::Mask::causal();
  options.executor = pe::Executor::serial();
  return options;
}

/// What a backward pass reads and writes, beside the forward call's tensors.
struct Training {
  Training(pe::Shape shape, const pe::AnyEncoding<float>& encoding,
           const pe::AttentionOptions& options)
      : d_out(shape, 5),
        d_tables(encoding),
        d_query_data(options.query_data ? view_of(options.query_data).shape() : pe::Shape{}, 6),
        d_key_data(options.key_data ? view_of(options.key_data).shape() : pe::Shape{}, 7),
        log_sum_exp(static_cast<std::size_t>(shape.batch * shape.heads * shape.tokens)) {
    if (options.query_data) gradients.query_data = d_query_data.view();
    if (options.key_data) gradients.key_data = d_key_data.view();
  }

  Tensor<float> d_out, d_q = d_out, d_k = d_out, d_v = d_out;
  pe::TableGradients<float> d_tables;
  Tensor<float> d_query_data, d_key_data;
  std::vector<float> log_sum_exp;
  pe::Gradients<float> gradients{
      .q = d_q.view(), .k = d_k.view(), .v = d_v.view(), .tables = &d_tables};
  pe::Workspace workspace;
};

/// Self-attention.
template <class T = float>
struct Prefill {
  explicit Prefill(pe::Shape size)
      : shape(size), q(size, 1), k(size, 2), v(size, 3), out(size, 4) {}

  /// A multiply and an add for each channel of both products, over the visible pairs alone.
  double flops(bool causal = true) const {
    const Index visible_pairs = shape.tokens * (causal ? shape.tokens + 1 : 2 * shape.tokens) / 2;
    return static_cast<double>(4 * shape.batch * shape.heads * shape.dim * visible_pairs);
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

  /// The forward pass, and then the backward pass with every gradient. Few benchmarks train, so the
  /// first call makes the memory for that.
  Call training(const pe::AnyEncoding<float>& encoding, pe::AttentionOptions settings) {
    return [this, encoding, settings, held = std::make_shared<std::optional<Training>>()] {
      Training& training = *held ? **held : held->emplace(shape, encoding, settings);
      pe::AttentionOptions own = settings;
      own.log_sum_exp = training.log_sum_exp;
      own.workspace = &training.workspace;
      pe::attention(q.view(), k.view(), v.view(), out.view(), encoding, own);
      pe::attention_backward(q.view(), k.view(), v.view(), out.view(), training.d_out.view(),
                             training.gradients, encoding, own);
    };
  }

  template <class Encoding>
  std::size_t extra_bytes(const Encoding& encoding, const pe::AttentionOptions& settings) {
    return pe::workspace_size(q.view(), k.view(), v.view(), encoding, settings);
  }

  pe::Shape shape;
  Tensor<T> q, k, v, out;
  pe::AttentionOptions options = causal_on_one_thread();
};

/// The heads and widths of a model's attention.
struct Heads {
  Index queries = 32;
  Index keys = 8;
  Index dim = 128;
  Index value_dim = dim;
};

/// Queries over a full cache, by default with RoPE.
template <class T>
class Decoding {
 public:
  Decoding(Heads heads, Index keys, Index most_queries = 1)
      : Decoding(heads, keys, most_queries, rope({.dim = heads.dim})) {}

  Decoding(Heads heads, Index keys, Index most_queries, pe::AnyEncoding<float> encoding)
      : heads_(heads),
        keys_(keys),
        encoding_(std::move(encoding)),
        cache_({.heads = heads.keys, .tokens = keys, .dim = heads.dim},
               {.value_dim = heads.value_dim}),
        q_({.heads = heads.queries, .tokens = most_queries, .dim = heads.dim}, 1),
        out_({.heads = heads.queries, .tokens = most_queries, .dim = heads.value_dim}, 2) {
    Tensor<float> k({.heads = heads.keys, .tokens = keys, .dim = heads.dim}, 3);
    Tensor<float> v({.heads = heads.keys, .tokens = keys, .dim = heads.value_dim}, 4);
    cache_.append(k.view(), v.view(), encoding_);
    options.workspace = &workspace_;
  }

  Call step(Index queries = 1) {
    return [this, q = q_.view().tokens(0, queries), out = out_.view().tokens(0, queries)] {
      pe::attention(q, cache_, out, encoding_, options);
    };
  }

  /// Takes the last token back, and appends another.
  Call append() {
    const auto token = [](Index count, Index dim) {
      return std::make_shared<Tensor<float>>(pe::Shape{.heads = count, .tokens = 1, .dim = dim}, 5);
    };
    return [this, k = token(heads_.keys, heads_.dim), v = token(heads_.keys, heads_.value_dim)] {
      cache_.truncate(keys_ - 1);
      cache_.append(k->view(), v->view(), encoding_);
    };
  }

  double flops(Index queries = 1) const {
    const Index visible_pairs = queries * keys_ - queries * (queries - 1) / 2;
    return static_cast<double>(2 * heads_.queries * widths() * visible_pairs);
  }

  std::size_t bytes() const {
    return static_cast<std::size_t>(heads_.keys * keys_ * widths()) * sizeof(T);
  }

  pe::AttentionOptions options = causal_on_one_thread();

 private:
  Index widths() const { return heads_.dim + heads_.value_dim; }

  Heads heads_;
  Index keys_;
  pe::AnyEncoding<float> encoding_;
  pe::KvCache<T> cache_;
  Tensor<float> q_;
  Tensor<float> out_;
  pe::Workspace workspace_;
};

}  // namespace bench

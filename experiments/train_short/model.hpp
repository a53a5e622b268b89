// A pre-norm transformer decoder. It names no encoding: each call takes one, and
// `embed` and `attention` apply whichever stages that encoding has. The layers share it.
#pragma once

#include <memory>
#include <optional>
#include <posenc/posenc.hpp>
#include <vector>

#include "layers.hpp"
#include "settings.hpp"

namespace train_short {

namespace pe = posenc;

// Independent pieces of `length` bytes, end to end. targets[t] is the byte after inputs[t].
struct Batch {
  Bytes inputs;
  Bytes targets;
  Index length = 0;
  Bytes weights = {};  // of the targets; none means ones
};

// Which keys each layer sees.
struct Layers {
  bool is_global(Index layer) const { return global_every > 0 && (layer + 1) % global_every == 0; }

  Index window = 0;        // the last so many keys; 0 means all
  Index global_every = 0;  // each such layer sees all keys instead, with no encoding; 0 means none
};

// Part 0, 1 or 2 of a fused [Q K V] matrix, or all of a matrix that is only one part wide.
template <class S>
pe::View<S> part_view(Matrix<S>& matrix, const pe::Shape& shape, Index part = 0) {
  return {matrix.data() + part * shape.heads * shape.dim,
          shape,
          {.batch = shape.tokens * matrix.cols(), .head = shape.dim, .token = matrix.cols()}};
}

// x += attention(norm(x) W_qkv) W_out
template <class S>
class SelfAttention {
 public:
  SelfAttention(const ModelSize& size, const pe::TokenData& wanted, Random& random)
      : norm_(size.dim), in_(size.dim, 3 * size.dim, random), out_(size.dim, size.dim, random) {
    if (wanted.key_width > 0) key_data_.emplace(size.dim, size.heads, wanted);
  }

  void forward(Matrix<S>& x, const pe::Shape& shape, const auto& encoding,
               pe::AttentionOptions options) {
    in_.forward(norm_.forward(x), qkv_);
    attended_.resizeLike(x);
    log_sum_exp_.resize(x.rows() * shape.heads);
    options.log_sum_exp = log_sum_exp_;
    if (key_data_) {
      key_data_->forward(norm_.output());
      options.key_data = data_view(key_data_->values(), shape);
    }
    pe::attention(part_view(qkv_, shape, 0), part_view(qkv_, shape, 1), part_view(qkv_, shape, 2),
                  part_view(attended_, shape), encoding, options);
    out_.add_forward(attended_, x);
  }

  void backward(Matrix<S>& d_x, const pe::Shape& shape, const auto& encoding,
                pe::AttentionOptions options, pe::TableGradients<S>* d_tables,
                Scratch<S>& scratch) {
    out_.backward(attended_, d_x, scratch.d_attended);
    scratch.d_qkv.resizeLike(qkv_);
    options.log_sum_exp = log_sum_exp_;
    pe::Gradients<S> gradients{.q = part_view(scratch.d_qkv, shape, 0),
                               .k = part_view(scratch.d_qkv, shape, 1),
                               .v = part_view(scratch.d_qkv, shape, 2),
                               .tables = d_tables};
    if (key_data_) {
      options.key_data = data_view(key_data_->values(), shape);
      gradients.key_data = data_view(key_data_->d_values(), shape);
    }
    pe::attention_backward(part_view(qkv_, shape, 0), part_view(qkv_, shape, 1),
                           part_view(qkv_, shape, 2), part_view(attended_, shape),
                           part_view(scratch.d_attended, shape), gradients, encoding, options);
    in_.backward(norm_.output(), scratch.d_qkv, scratch.d_normed);
    if (key_data_) key_data_->add_backward(norm_.output(), scratch.d_normed);
    norm_.add_backward(scratch.d_normed, d_x);
  }

  void for_each_parameter(const auto& visit) {
    visit(norm_.gain());
    visit(in_.weight);
    visit(out_.weight);
    if (key_data_) key_data_->for_each_parameter(visit);
  }

 private:
  static pe::View<S> data_view(Matrix<S>& data, pe::Shape shape) {
    shape.dim = data.cols() / shape.heads;
    return part_view(data, shape);
  }

  RmsNorm<S> norm_;
  Linear<S> in_, out_;
  std::optional<KeyData<S>> key_data_;
  Matrix<S> qkv_, attended_;
  std::vector<S> log_sum_exp_;
};

template <class S>
class Model {
 public:
  // Each layer computes the key data that the encoding wants, if any.
  Model(const ModelSize& size, const pe::TokenData& wanted, Random& random, Layers layers = {})
      : size_(size),
        layers_(layers),
        embedding_(size.vocabulary, size.dim, random),
        norm_(size.dim),
        head_(size.dim, size.vocabulary, random) {
    for (Index layer = 0; layer < size.layers; ++layer) {
      const bool is_global = layers.is_global(layer);
      blocks_.push_back({SelfAttention<S>(size, is_global ? pe::TokenData() : wanted, random),
                         FeedForward<S>(size.dim, random), is_global});
    }
  }

  // The logits of the byte after each, in independent pieces of `length`.
  const Matrix<S>& predict(Bytes inputs, Index length, const auto& encoding) {
    const Batch batch{inputs, {}, length};
    embedding_.forward(inputs, x_);
    pe::embed(part_view(x_, shape(batch, 1)), encoding, {}, {.executor = pe::Executor::serial()});
    for (Block& block : blocks_) {
      if (block.is_global)
        block.attention.forward(x_, shape(batch, size_.heads), pe::NoEncoding(), options(0));
      else
        block.attention.forward(x_, shape(batch, size_.heads), encoding, options(layers_.window));
      block.feed_forward.forward(x_);
    }
    head_.forward(norm_.forward(x_), logits_);
    return logits_;
  }

  // The mean cross-entropy of the batch, in nats a byte.
  double forward(const Batch& batch, const auto& encoding) {
    predict(batch.inputs, batch.length, encoding);
    return cross_entropy(logits_, batch.targets, batch.weights);
  }

  // Sets the gradients of the last forward pass, whose arguments these must be.
  void backward(const Batch& batch, const auto& encoding, pe::TableGradients<S>& d_tables) {
    d_tables.set_zero();
    d_x_.setZero(x_.rows(), x_.cols());
    head_.backward(norm_.output(), logits_, scratch_.d_normed);
    norm_.add_backward(scratch_.d_normed, d_x_);
    for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
      block->feed_forward.backward(d_x_, scratch_);
      const pe::Shape heads = shape(batch, size_.heads);
      if (block->is_global)
        block->attention.backward(d_x_, heads, pe::NoEncoding(), options(0), nullptr, scratch_);
      else
        block->attention.backward(d_x_, heads, encoding, options(layers_.window), &d_tables,
                                  scratch_);
    }
    pe::embed_backward(part_view(d_x_, shape(batch, 1)), d_tables, encoding);
    embedding_.backward(batch.inputs, d_x_);
  }

  void set_window(Index keys) { layers_.window = keys; }

  Parameter<S>& byte_table() { return embedding_.table; }

  // Every parameter but the byte table.
  void for_each_layer_parameter(const auto& visit) {
    for (Block& block : blocks_) {
      block.attention.for_each_parameter(visit);
      block.feed_forward.for_each_parameter(visit);
    }
    visit(norm_.gain());
    visit(head_.weight);
  }

 private:
  struct Block {
    SelfAttention<S> attention;
    FeedForward<S> feed_forward;
    bool is_global;
  };

  pe::AttentionOptions options(Index window) {
    return {.mask = window > 0 ? pe::Mask::sliding(window) : pe::Mask::causal(),
            .executor = pe::Executor::serial(),
            .workspace = workspace_.get()};
  }

  pe::Shape shape(const Batch& batch, Index heads) const {
    return {.batch = std::ssize(batch.inputs) / batch.length,
            .heads = heads,
            .tokens = batch.length,
            .dim = size_.dim / heads};
  }

  ModelSize size_;
  Layers layers_;
  Embedding<S> embedding_;
  std::vector<Block> blocks_;
  RmsNorm<S> norm_;
  Linear<S> head_;
  std::shared_ptr<pe::Workspace> workspace_ = std::make_shared<pe::Workspace>();  // copies share it
  Matrix<S> x_, d_x_;
  Matrix<S> logits_;  // after a forward pass, their gradient
  Scratch<S> scratch_;
};

}  // namespace train_short

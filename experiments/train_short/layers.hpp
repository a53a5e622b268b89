// The layers of the experiment's transformer other than attention, each with its backward pass.
// Activations are tokens x channels. Every buffer is kept between steps, so a step allocates
// nothing.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstdint>
#include <posenc/posenc.hpp>
#include <random>
#include <span>

namespace train_short {

using Eigen::Index;
using Bytes = std::span<const std::uint8_t>;
using Random = std::mt19937_64;
template <class S>
using Matrix = Eigen::Matrix<S, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// A backward pass overwrites the gradient.
template <class S>
struct Parameter {
  explicit Parameter(const Matrix<S>& initial)
      : value(initial), gradient(Matrix<S>::Zero(initial.rows(), initial.cols())) {}
  Matrix<S> value;
  Matrix<S> gradient;
};

template <class S>
Matrix<S> normal_matrix(Index rows, Index columns, double deviation, Random& random) {
  std::normal_distribution<double> normal(0, deviation);
  Matrix<S> matrix(rows, columns);
  for (S& entry : std::span(matrix.data(), matrix.size())) entry = static_cast<S>(normal(random));
  return matrix;
}

// One row for each byte, of unit variance: the size of a sinusoidal encoding that is added to it.
template <class S>
struct Embedding {
  Embedding(Index vocabulary, Index dim, Random& random)
      : table(normal_matrix<S>(vocabulary, dim, 1, random)) {}

  void forward(Bytes bytes, Matrix<S>& y) const {
    y.resize(std::ssize(bytes), table.value.cols());
    for (Index t = 0; t < y.rows(); ++t) y.row(t) = table.value.row(bytes[t]);
  }

  void backward(Bytes bytes, const Matrix<S>& d_y) {
    table.gradient.setZero();
    for (Index t = 0; t < d_y.rows(); ++t) table.gradient.row(bytes[t]) += d_y.row(t);
  }

  Parameter<S> table;
};

// y = x W
template <class S>
struct Linear {
  Linear(Index inputs, Index outputs, Random& random)
      : weight(normal_matrix<S>(inputs, outputs, 0.5 / std::sqrt(inputs), random)) {}

  void forward(const Matrix<S>& x, Matrix<S>& y) const { y.noalias() = x * weight.value; }
  void add_forward(const Matrix<S>& x, Matrix<S>& y) const { y.noalias() += x * weight.value; }

  void backward(const Matrix<S>& x, const Matrix<S>& d_y, Matrix<S>& d_x) {
    weight.gradient.noalias() = x.transpose() * d_y;
    d_x.noalias() = d_y * weight.value.transpose();
  }

  Parameter<S> weight;
};

// y = gain * x / rms(x), for each token.
template <class S>
class RmsNorm {
 public:
  explicit RmsNorm(Index dim) : gain_(Matrix<S>::Ones(1, dim)) {}

  const Matrix<S>& forward(const Matrix<S>& x) {
    constexpr S epsilon = S(1e-5);
    inverse_rms_ = (x.rowwise().squaredNorm().array() / S(x.cols()) + epsilon).rsqrt();
    unit_.noalias() = inverse_rms_.asDiagonal() * x;
    output_.noalias() = unit_ * gain_.value.row(0).asDiagonal();
    return output_;
  }

  // Adds to d_x, which already holds the gradient that came down the residual path.
  void add_backward(const Matrix<S>& d_y, Matrix<S>& d_x) {
    gain_.gradient.setZero();
    for (Index t = 0; t < d_y.rows(); ++t) {
      const auto unit = unit_.row(t);
      const auto d_unit = d_y.row(t).cwiseProduct(gain_.value.row(0));
      gain_.gradient.row(0) += d_y.row(t).cwiseProduct(unit);
      d_x.row(t) += inverse_rms_[t] * (d_unit - d_unit.dot(unit) / S(unit.size()) * unit);
    }
  }

  const Matrix<S>& output() const { return output_; }
  Parameter<S>& gain() { return gain_; }

 private:
  Parameter<S> gain_;
  Eigen::Matrix<S, Eigen::Dynamic, 1> inverse_rms_;
  Matrix<S> unit_, output_;
};

// What an encoding reads for each key and head, from z = x W + b. That is forgetting attention's
// gate ln f = ln sigmoid(z), or a rotation's angles: z times RoPE's frequencies, so that slow pairs
// stay slow.
template <class S>
class KeyData {
 public:
  // Gates start as ALiBi, and angles as RoPE. That draws no random numbers, and so leaves the
  // seed's other weights as they are in every model.
  KeyData(Index dim, Index heads, const posenc::TokenData& wanted)
      : weight_(Matrix<S>::Zero(dim, heads * wanted.key_width)),
        bias_(Matrix<S>::Ones(1, heads * wanted.key_width)) {
    if (wanted.for_transforms) {
      const auto ladder = posenc::plain_frequencies(2 * wanted.key_width, 10000).values;
      frequencies_ =
          Eigen::VectorXd::Map(ladder.data(), wanted.key_width).replicate(heads, 1).cast<S>();
      return;
    }
    S* bias = bias_.value.data();
    for (const double slope : posenc::alibi_slopes(heads))
      *bias++ = S(-std::log(std::expm1(slope)));
  }

  void forward(const Matrix<S>& x) {
    values_.noalias() = x * weight_.value;
    values_.rowwise() += bias_.value.row(0);
    auto z = values_.array();
    if (are_gates())
      z = z.min(S(0)) - (-z.abs()).exp().log1p();
    else
      z.rowwise() *= frequencies_.array().transpose();
    d_values_.resizeLike(values_);
  }

  // Adds to d_x, once attention has written d_values().
  void add_backward(const Matrix<S>& x, Matrix<S>& d_x) {
    if (are_gates())
      d_values_.array() *= -values_.array().expm1();
    else
      d_values_.array().rowwise() *= frequencies_.array().transpose();
    weight_.gradient.noalias() = x.transpose() * d_values_;
    bias_.gradient = d_values_.colwise().sum();
    d_x.noalias() += d_values_ * weight_.value.transpose();
  }

  Matrix<S>& values() { return values_; }
  Matrix<S>& d_values() { return d_values_; }

  void for_each_parameter(const auto& visit) {
    visit(weight_);
    visit(bias_);
  }

 private:
  bool are_gates() const { return frequencies_.size() == 0; }

  Eigen::VectorX<S> frequencies_;
  Parameter<S> weight_, bias_;
  Matrix<S> values_, d_values_;
};

// Gradients of activations. One set serves every layer in turn.
template <class S>
struct Scratch {
  Matrix<S> d_normed, d_hidden, d_attended, d_qkv;
};

// x += relu(norm(x) W_up) W_down
template <class S>
class FeedForward {
 public:
  FeedForward(Index dim, Random& random)
      : norm_(dim), up_(dim, 4 * dim, random), down_(4 * dim, dim, random) {}

  void forward(Matrix<S>& x) {
    up_.forward(norm_.forward(x), hidden_);
    hidden_ = hidden_.cwiseMax(S(0));
    down_.add_forward(hidden_, x);
  }

  void backward(Matrix<S>& d_x, Scratch<S>& scratch) {
    down_.backward(hidden_, d_x, scratch.d_hidden);
    // A plain loop, which compilers vectorise. Eigen 3.4's select() branches on each entry.
    const S* hidden = hidden_.data();
    S* d_hidden = scratch.d_hidden.data();
    for (Index i = 0; i < hidden_.size(); ++i) d_hidden[i] = hidden[i] > 0 ? d_hidden[i] : 0;
    up_.backward(norm_.output(), scratch.d_hidden, scratch.d_normed);
    norm_.add_backward(scratch.d_normed, d_x);
  }

  void for_each_parameter(const auto& visit) {
    visit(norm_.gain());
    visit(up_.weight);
    visit(down_.weight);
  }

 private:
  RmsNorm<S> norm_;
  Linear<S> up_, down_;
  Matrix<S> hidden_;
};

// The cross-entropy of one token's logits, in nats.
double surprise(const auto& logits, Index target) {
  const auto largest = logits.maxCoeff();
  return std::log((logits.array() - largest).exp().sum()) + largest - logits[target];
}

// Returns the mean cross-entropy in nats, and replaces the logits by its gradient. Weights, if
// there are any, multiply each token's.
template <class S>
double cross_entropy(Matrix<S>& logits, Bytes targets, Bytes weights = {}) {
  const auto tokens = static_cast<S>(logits.rows());
  double total = 0;
  for (Index t = 0; t < logits.rows(); ++t) {
    auto row = logits.row(t).array();
    const S largest = row.maxCoeff();
    const S target_logit = row[targets[t]];
    row = (row - largest).exp();
    const S sum = row.sum();
    const S weight = weights.empty() ? 1 : weights[t];
    total += weight * (std::log(sum) + largest - target_logit);
    row *= weight / (sum * tokens);
    row[targets[t]] -= weight / tokens;
  }
  return total / tokens;
}

}  // namespace train_short

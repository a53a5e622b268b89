// The forward pass. Every matrix of activations has a row for each token.
#include "model.hpp"

#include <algorithm>
#include <utility>

namespace llama {
namespace {

Matrix rms_norm(const Eigen::Ref<const Matrix>& x, const Eigen::RowVectorXf& gain, float epsilon) {
  const Eigen::VectorXf scale = (x.array().square().rowwise().mean() + epsilon).rsqrt();
  return scale.asDiagonal() * x * gain.asDiagonal();
}

Matrix project(const Eigen::Ref<const Matrix>& x, const Matrix& weight) {
  return x * weight.transpose();
}

Matrix attention(const Model& model, Index index, const Matrix& x, const Attend& attend) {
  const Layer& layer = model.layers[index];
  const Matrix normed = rms_norm(x, layer.attention_norm, model.norm_epsilon);
  const Matrix q = project(normed, layer.query);
  const Matrix k = project(normed, layer.key);
  const Matrix v = project(normed, layer.value);

  const Index heads = model.config.heads();
  const Index kv_heads = model.config.kv_heads();
  Matrix out(q.rows(), q.cols());
  attend(index, pe::view(q, heads), pe::view(k, kv_heads), pe::view(v, kv_heads),
         pe::view(out, heads));
  return project(out, layer.output);
}

Matrix mlp(const Layer& layer, const Matrix& normed) {
  const Matrix gate = project(normed, layer.gate);
  Matrix hidden = project(normed, layer.up);
  hidden.array() *= gate.array() / (1 + (-gate.array()).exp());
  return project(hidden, layer.down);
}

}  // namespace

Matrix forward(const Model& model, Tokens tokens, const Attend& attend) {
  require_known(model, tokens);
  Matrix x(std::ssize(tokens), model.embedding.cols());
  for (Index row = 0; row < x.rows(); ++row) x.row(row) = model.embedding.row(tokens[row]);

  for (Index index = 0; index < std::ssize(model.layers); ++index) {
    x += attention(model, index, x, attend);

    // In blocks, so that the wide activations of a long text stay in the processor's cache.
    constexpr Index block = 1024;
    const Layer& layer = model.layers[index];
    for (Index first = 0; first < x.rows(); first += block) {
      auto rows = x.middleRows(first, std::min(block, x.rows() - first));
      rows += mlp(layer, rms_norm(rows, layer.mlp_norm, model.norm_epsilon));
    }
  }
  return rms_norm(x, model.final_norm, model.norm_epsilon);
}

Matrix logits(const Model& model, const Eigen::Ref<const Matrix>& hidden) {
  return project(hidden, model.untied_head.size() > 0 ? model.untied_head : model.embedding);
}

Tokens take_tokens(Tokens& tokens, Index length) {
  pe::require(length >= 0 && length <= std::ssize(tokens), "'lengths' does not fit 'tokens'");
  return std::exchange(tokens, tokens.subspan(length)).first(length);
}

void require_known(const Model& model, Tokens tokens) {
  pe::require(!tokens.empty(), "the text has no tokens");
  for (const Token token : tokens) {
    pe::require(token >= 0 && token < model.embedding.rows(), "token ", token,
                " is outside the model's vocabulary of ", model.embedding.rows());
  }
}

}  // namespace llama

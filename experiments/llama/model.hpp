// A Llama-architecture model in float. Eigen does everything but attention, which the caller
// supplies: decode.hpp with a KvCache, serve.cpp with a PagedKvCache, and methods.cpp with each
// long-context method.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <posenc/hf_config.hpp>
#include <posenc/posenc.hpp>
#include <span>
#include <vector>

namespace llama {

namespace pe = posenc;
using pe::Index;
using Matrix = pe::RowMatrix<float>;
using Token = std::int64_t;
using Tokens = std::span<const Token>;

// Each projection is outputs x inputs, as in the file.
struct Layer {
  Eigen::RowVectorXf attention_norm, mlp_norm;
  Matrix query, key, value, output, gate, up, down;
};

struct Model {
  pe::hf::Config config;
  float norm_epsilon = 0;
  Matrix embedding{};
  Matrix untied_head{};  // empty where the embedding serves as the head too
  Eigen::RowVectorXf final_norm{};
  std::vector<Layer> layers{};
};

// Reads config.json and model.safetensors, and throws unless they agree in every tensor.
Model load(const std::filesystem::path& folder);

// Queries and keys come straight from their projections: positions are this function's business.
using Input = pe::View<const float>;
using Attend = std::function<void(Index layer, Input q, Input k, Input v, pe::View<float> out)>;

// The last hidden state of each token.
Matrix forward(const Model& model, Tokens tokens, const Attend& attend);

// Tokens x vocabulary, from rows of forward's result.
Matrix logits(const Model& model, const Eigen::Ref<const Matrix>& hidden);

// Removes the first `length` tokens, and returns them.
Tokens take_tokens(Tokens& tokens, Index length);

// Throws if there is no token, or one lies outside the vocabulary.
void require_known(const Model& model, Tokens tokens);

}  // namespace llama

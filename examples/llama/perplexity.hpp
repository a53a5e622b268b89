// How well a model predicts each token of a text longer than it was trained on, under each way of
// extending RoPE, with no fine-tuning.
#pragma once

#include <string>
#include <vector>

#include "model.hpp"

namespace llama {

std::vector<std::string> method_names();

// The config's max_position_embeddings.
Index trained_length(const Model& model);

// Minus the log-probability of each token but the first. Methods with a fixed factor are set to
// stretch the trained length over exactly these tokens.
Eigen::ArrayXd token_losses(const Model& model, Tokens tokens, const std::string& method);

}  // namespace llama

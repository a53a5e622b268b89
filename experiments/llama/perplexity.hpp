// How well a model predicts each token of a text longer than it was trained on, under each way of
// extending RoPE, with no fine-tuning.
#pragma once

#include <string>
#include <vector>

#include "model.hpp"

namespace llama {

// The ways of stretching RoPE, and "window", the baseline.
std::vector<std::string> perplexity_methods();

// Minus the log-probability of each token but the first. Methods with a fixed factor are set to
// stretch the trained length over exactly these tokens.
Eigen::ArrayXd token_losses(const Model& model, Tokens tokens, const std::string& method);

}  // namespace llama

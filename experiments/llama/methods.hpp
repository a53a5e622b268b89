// The ways of stretching RoPE past a model's trained length, with no fine-tuning.
#pragma once

#include <string>
#include <vector>

#include "experiments/support/progress.hpp"
#include "model.hpp"

namespace llama {

std::vector<std::string> stretching_methods();

// The config's max_position_embeddings.
Index trained_length(const Model& model);

struct Method {
  std::string name;
  // Past the trained length, a method's factor is this times the pass's length over that length.
  double headroom = 1;
};

// The last hidden state of each token. Progress advances by their count for each layer.
Matrix read_stretched(const Model& model, Tokens tokens, const Method& method,
                      support::Progress& progress);

}  // namespace llama

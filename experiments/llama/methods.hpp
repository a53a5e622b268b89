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

using Sizes = std::span<const std::int64_t>;

// How many of the tokens come before endings of those sizes. Throws if none does.
Index size_before(Tokens tokens, Sizes endings);

// The last hidden state of each token. Progress advances by their count for each layer. The tokens
// may be a text and then several endings, each of which is read as if it alone followed the text.
Matrix read_stretched(const Model& model, Tokens tokens, const Method& method,
                      support::Progress& progress, Sizes endings = {});

}  // namespace llama

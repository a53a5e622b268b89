// Continuous batching on a PagedKvCache: requests join and leave between steps, and one that starts
// like another shares its pages.
#pragma once

#include <vector>

#include "model.hpp"

namespace llama {

struct Request {
  std::vector<Token> prompt;
  Index count = 0;  // Tokens to add.
};

struct ServerLimits {
  Index pool_tokens = 8192;
  Index step_tokens = 256;
};

struct Served {
  std::vector<std::vector<Token>> replies;
  Index steps = 0;
  Index shared_tokens = 0;  // Of the prompts, which were not computed again.
};

// Greedy decoding of every request.
Served serve(const Model& model, const std::vector<Request>& requests, ServerLimits limits = {});

}  // namespace llama

// What a narrower cache does to a model's predictions.
#pragma once

#include <string>
#include <vector>

#include "model.hpp"

namespace llama {

struct Divergence {
  std::string storage;
  double mean_kl = 0;   // Of the next token's distribution from a float cache's, in nats.
  double same_top = 0;  // The share of tokens whose likeliest successor stays the same.
};

// For half, bfloat16 and Int8, and for a float cache under products in 16-bit integers.
std::vector<Divergence> cache_divergences(const Model& model, Tokens tokens);

}  // namespace llama

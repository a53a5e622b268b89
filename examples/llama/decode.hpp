// Decoding through a KvCache, each layer with the encoding that config.json gives it.
#pragma once

#include <vector>

#include "model.hpp"

namespace llama {

class Decoder {
 public:
  // Borrows the model, and has room for `capacity` tokens.
  Decoder(const Model& model, Index capacity);

  // Continues the sequence with these tokens, and gives their last hidden states.
  Matrix feed(Tokens tokens);

 private:
  const Model& model_;
  std::vector<pe::KvCache<float>> caches_;
};

// The `count` tokens that follow the prompt when the likeliest is always taken.
std::vector<Token> greedy(const Model& model, Tokens prompt, Index count);

}  // namespace llama

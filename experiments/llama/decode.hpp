// Decoding through a KvCache, each layer with the encoding that config.json gives it. All that a
// decoding loop asks of posenc is in Decoder::feed.
#pragma once

#include <vector>

#include "model.hpp"

namespace llama {

template <class Storage = float>
class Decoder {
 public:
  // Borrows the model, and has room for `capacity` tokens.
  Decoder(const Model& model, Index capacity, pe::Products products = {})
      : model_(model), products_(products) {
    const pe::hf::Config& config = model.config;
    const pe::Shape shape{.heads = config.kv_heads(), .tokens = capacity, .dim = config.head_dim()};
    for (Index index = 0; index < config.layers(); ++index) caches_.emplace_back(shape);
  }

  // Continues the sequence with these tokens, and gives their last hidden states.
  Matrix feed(Tokens tokens) {
    return forward(
        model_, tokens, [&](Index index, Input q, Input k, Input v, pe::View<float> out) {
          pe::KvCache<Storage>& cache = caches_[index];
          auto layer = model_.config.layer<float>(index, cache.size() + std::ssize(tokens));
          layer.options.products = products_;
          cache.append(k, v, layer.encoding);
          pe::attention(q, cache, out, layer.encoding, layer.options);
        });
  }

 private:
  const Model& model_;
  pe::Products products_;
  std::vector<pe::KvCache<Storage>> caches_;
};

// The `count` tokens that follow the prompt when the likeliest is always taken.
std::vector<Token> greedy(const Model& model, Tokens prompt, Index count);

}  // namespace llama

// All that a decoding loop asks of posenc is in Decoder::feed.
#include "decode.hpp"

#include "support/progress.hpp"

namespace llama {

Decoder::Decoder(const Model& model, Index capacity) : model_(model) {
  const pe::hf::Config& config = model.config;
  const pe::Shape shape{.heads = config.kv_heads(), .tokens = capacity, .dim = config.head_dim()};
  for (Index index = 0; index < config.layers(); ++index) caches_.emplace_back(shape);
}

Matrix Decoder::feed(Tokens tokens) {
  return forward(model_, tokens, [&](Index index, Input q, Input k, Input v, pe::View<float> out) {
    pe::KvCache<float>& cache = caches_[index];
    const auto layer = model_.config.layer<float>(index, cache.size() + std::ssize(tokens));
    cache.append(k, v, layer.encoding);
    pe::attention(q, cache, out, layer.encoding, layer.options);
  });
}

std::vector<Token> greedy(const Model& model, Tokens prompt, Index count) {
  Decoder decoder(model, std::ssize(prompt) + count);
  support::Progress progress("decoding", count);
  std::vector<Token> result(count);
  Tokens next = prompt;
  for (Token& token : result) {
    logits(model, decoder.feed(next).bottomRows(1)).row(0).maxCoeff(&token);
    next = Tokens(&token, 1);
    progress.advance();
  }
  return result;
}

}  // namespace llama

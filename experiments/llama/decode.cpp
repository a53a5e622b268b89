#include "decode.hpp"

#include "experiments/support/progress.hpp"

namespace llama {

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

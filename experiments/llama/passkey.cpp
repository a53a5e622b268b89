#include "passkey.hpp"

namespace llama {

std::vector<Index> tokens_recalled(const Model& model, Tokens tokens, Sizes questions,
                                   Sizes answers, const Method& method) {
  pe::require(questions.size() == answers.size(), "each question needs one answer");
  for (std::size_t i = 0; i < answers.size(); ++i) {
    pe::require(answers[i] >= 1 && answers[i] < questions[i], "an answer of ", answers[i],
                " tokens does not fit a question of ", questions[i]);
  }
  const Index text = size_before(tokens, questions);
  support::Progress progress(method.name + " on " + std::to_string(text) + " tokens",
                             std::ssize(tokens) * model.config.layers());
  const Matrix hidden = read_stretched(model, tokens, method, progress, questions);

  std::vector<Index> right(questions.size());
  Index end = text;
  for (std::size_t i = 0; i < questions.size(); ++i) {
    end += questions[i];
    const Index first = end - answers[i];
    const Matrix scores = logits(model, hidden.middleRows(first - 1, answers[i]));
    for (Index t = 0; t < answers[i]; ++t) {
      Token likeliest = 0;
      scores.row(t).maxCoeff(&likeliest);
      right[i] += likeliest == tokens[first + t] ? 1 : 0;
    }
  }
  return right;
}

}  // namespace llama

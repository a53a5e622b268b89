#include "passkey.hpp"

#include <cstdio>
#include <map>

namespace llama {
namespace {

struct Trial {
  Tokens text;
  Index answer;
  Index distance;
};

std::map<Index, std::vector<Trial>> trials_by_length(Tokens tokens,
                                                     const support::Safetensors& file) {
  const auto lengths = file.values<Token>("lengths");
  const auto answers = file.values<Token>("answers", {std::ssize(lengths)});
  const auto distances = file.values<Token>("distances", {std::ssize(lengths)});
  std::map<Index, std::vector<Trial>> trials;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    trials[lengths[i]].push_back({take_tokens(tokens, lengths[i]), answers[i], distances[i]});
  }
  return trials;
}

}  // namespace

Index tokens_recalled(const Model& model, Tokens text, Index answer, const Method& method,
                      support::Progress& progress) {
  pe::require(answer >= 1 && answer < std::ssize(text), "an answer of ", answer,
              " tokens does not fit a text of ", text.size());
  const Matrix hidden = read_stretched(model, text, method, progress);
  const Matrix scores = logits(model, hidden.middleRows(hidden.rows() - answer - 1, answer));
  Index right = 0;
  for (Index i = 0; i < answer; ++i) {
    Token likeliest = 0;
    scores.row(i).maxCoeff(&likeliest);
    right += likeliest == text.last(answer)[i] ? 1 : 0;
  }
  return right;
}

void print_passkey(const Model& model, Tokens tokens, const support::Safetensors& file,
                   const std::vector<std::string>& methods, double headroom) {
  const auto by_length = trials_by_length(tokens, file);
  const Index trained = trained_length(model);
  std::puts("method,trained_length,length,distance,key_tokens,recalled_tokens");
  for (const std::string& method : methods) {
    for (const auto& [length, trials] : by_length) {
      support::Progress progress(method + " at " + std::to_string(length),
                                 std::ssize(trials) * length * model.config.layers());
      Index right = 0, wrong = 0;
      for (const Trial& trial : trials) {
        const Index recalled =
            tokens_recalled(model, trial.text, trial.answer, {method, headroom}, progress);
        std::printf("%s,%td,%td,%td,%td,%td\n", method.c_str(), trained, length, trial.distance,
                    trial.answer, recalled);
        std::fflush(stdout);
        right += recalled;
        wrong += trial.answer - recalled;
      }
      if (wrong > right) break;
    }
  }
}

}  // namespace llama

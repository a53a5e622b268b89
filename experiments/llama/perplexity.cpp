// A method is an encoding, and a plan of which tokens each pass of the model reads and scores.
#include "perplexity.hpp"

#include <algorithm>

#include "methods.hpp"

namespace llama {
namespace {

// A pass reads tokens [begin, end) and scores those that no earlier pass did.
struct Pass {
  Index begin;
  Index end;
};

struct Lengths {
  Index trained;
  Index text;
};

std::vector<Pass> plan(const std::string& method, Lengths lengths) {
  // Dynamic NTK changes with the length, so it is run anew at each doubling. The baseline never
  // reads more than the trained length, and moves on by half of it.
  const bool restarts = method == "dynamic" || method == "window";
  std::vector<Pass> passes{{0, restarts ? std::min(lengths.trained, lengths.text) : lengths.text}};
  while (passes.back().end < lengths.text) {
    const Index step = method == "dynamic" ? passes.back().end : (lengths.trained + 1) / 2;
    const Index end = std::min(passes.back().end + step, lengths.text);
    passes.push_back({method == "dynamic" ? 0 : end - lengths.trained, end});
  }
  return passes;
}

// Row i of `hidden` predicts targets[i].
void score(const Model& model, const Eigen::Ref<const Matrix>& hidden, Tokens targets,
           Eigen::Ref<Eigen::ArrayXd> losses) {
  constexpr Index block = 512;  // the logits of a whole text would take gigabytes
  for (Index first = 0; first < hidden.rows(); first += block) {
    const Matrix rows =
        logits(model, hidden.middleRows(first, std::min(block, hidden.rows() - first)));
    for (Index i = 0; i < rows.rows(); ++i) {
      const auto row = rows.row(i).array();
      const float top = row.maxCoeff();
      losses[first + i] = top + std::log((row - top).exp().sum()) - row[targets[first + i]];
    }
  }
}

}  // namespace

std::vector<std::string> perplexity_methods() {
  std::vector<std::string> names = stretching_methods();
  names.emplace_back("window");
  return names;
}

Eigen::ArrayXd token_losses(const Model& model, Tokens tokens, const std::string& method) {
  require_known(model, tokens);
  const Lengths lengths{.trained = trained_length(model), .text = std::ssize(tokens) - 1};
  const std::vector<Pass> passes = plan(method, lengths);

  Index work = 0;
  for (const Pass& pass : passes) work += (pass.end - pass.begin) * model.config.layers();
  support::Progress progress(method, work);

  Eigen::ArrayXd losses(lengths.text);
  Index scored = 0;
  for (const Pass& pass : passes) {
    const Matrix hidden = read_stretched(model, tokens.subspan(pass.begin, pass.end - pass.begin),
                                         {method == "window" ? "rope" : method}, progress);
    const Index fresh = pass.end - scored;
    score(model, hidden.bottomRows(fresh), tokens.subspan(scored + 1),
          losses.segment(scored, fresh));
    scored = pass.end;
  }
  return losses;
}

}  // namespace llama

// A method is an encoding, and a plan of which tokens each pass of the model reads and scores.
#include "perplexity.hpp"

#include <algorithm>

#include "support/progress.hpp"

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

  double factor() const {
    return std::max(1.0, static_cast<double>(text) / static_cast<double>(trained));
  }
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

pe::AnyEncoding<float> encoding(const Model& model, const std::string& method, Lengths lengths,
                                Index tokens) {
  namespace scaling = pe::scaling;
  const Index trained = lengths.trained;
  auto settings = model.config.rope(0, tokens).value();
  pe::Scaling& chosen = settings.options.scaling;
  pe::require(!chosen, "the model's config.json scales RoPE already: remove that scaling, and set ",
              "max_position_embeddings to the length before it");

  if (method == "linear") chosen = scaling::Linear{.factor = lengths.factor()};
  if (method == "ntk") chosen = scaling::Ntk{.factor = lengths.factor()};
  if (method == "yarn") {
    chosen = scaling::Yarn{.factor = lengths.factor(), .trained_length = trained};
  }
  if (method == "dynamic") {
    chosen = scaling::DynamicNtk{.factor = 2, .trained_length = trained, .tokens = tokens};
  }
  if (method == "truncated") chosen = scaling::Truncated{.trained_length = trained};

  const pe::Rope<float> rope(settings.rotary_dim, settings.pairing, settings.options);
  if (method != "rerope") return pe::AnyEncoding<float>(rope);
  return pe::AnyEncoding<float>(pe::ReRope<float>(rope, trained / 2, {.log_n_length = trained}));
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

std::vector<std::string> method_names() {
  return {"rope", "linear", "ntk", "dynamic", "yarn", "truncated", "rerope", "window"};
}

Index trained_length(const Model& model) {
  const auto length = model.config.max_positions();
  pe::require(length.value_or(0) >= 2, "config.json needs a max_position_embeddings of 2 or more");
  return *length;
}

Eigen::ArrayXd token_losses(const Model& model, Tokens tokens, const std::string& method) {
  const auto names = method_names();
  pe::require(std::count(names.begin(), names.end(), method) > 0, "unknown method ", method);
  require_known(model, tokens);
  const Lengths lengths{.trained = trained_length(model), .text = std::ssize(tokens) - 1};
  const std::vector<Pass> passes = plan(method, lengths);

  Index work = 0;
  for (const Pass& pass : passes) work += (pass.end - pass.begin) * model.config.layers();
  support::Progress progress(method, work);

  Eigen::ArrayXd losses(lengths.text);
  Index scored = 0;
  for (const Pass& pass : passes) {
    const Index count = pass.end - pass.begin;
    const auto positions = encoding(model, method, lengths, count);
    const Matrix hidden =
        forward(model, tokens.subspan(pass.begin, count),
                [&](Index, Input q, Input k, Input v, pe::View<float> out) {
                  pe::attention(q, k, v, out, positions, {.mask = pe::Mask::causal()});
                  progress.advance(count);
                });
    const Index fresh = pass.end - scored;
    score(model, hidden.bottomRows(fresh), tokens.subspan(scored + 1),
          losses.segment(scored, fresh));
    scored = pass.end;
  }
  return losses;
}

}  // namespace llama

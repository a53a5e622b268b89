#include "methods.hpp"

#include <algorithm>

#include "experiments/support/stretching.hpp"

namespace llama {

std::vector<std::string> stretching_methods() {
  return {"rope",      "linear", "ntk",        "dynamic",  "yarn",
          "truncated", "rerope", "selfextend", "dualchunk"};
}

Index trained_length(const Model& model) {
  const auto length = model.config.max_positions();
  pe::require(length.value_or(0) >= 2, "config.json needs a max_position_embeddings of 2 or more");
  return *length;
}

namespace {

pe::AnyEncoding<float> stretched_rope(const Model& model, const Method& chosen_method,
                                      Index tokens) {
  const std::string& method = chosen_method.name;
  namespace scaling = pe::scaling;
  const auto names = stretching_methods();
  pe::require(std::count(names.begin(), names.end(), method) > 0, "unknown method ", method);
  const Index trained = trained_length(model);
  const double headroom = chosen_method.headroom;
  pe::require(headroom >= 1 && headroom <= 100, "the headroom is ", headroom,
              ", but must be in 1 to 100");
  const double factor =
      tokens > trained ? headroom * static_cast<double>(tokens) / static_cast<double>(trained) : 1;
  auto settings = model.config.rope(0, tokens).value();
  pe::Scaling& chosen = settings.options.scaling;
  pe::require(!chosen, "the model's config.json scales RoPE already: remove that scaling, and set ",
              "max_position_embeddings to the length before it");

  if (method == "linear") chosen = scaling::Linear{.factor = factor};
  if (method == "ntk") chosen = scaling::Ntk{.factor = factor};
  if (method == "yarn") chosen = scaling::Yarn{.factor = factor, .trained_length = trained};
  if (method == "dynamic") {
    chosen = scaling::DynamicNtk{.factor = 2, .trained_length = trained, .tokens = tokens};
  }
  if (method == "truncated") chosen = scaling::Truncated{.trained_length = trained};

  const pe::Rope<float> rope(settings.rotary_dim, settings.pairing, settings.options);
  if (method == "rerope") return pe::ReRope<float>(rope, trained / 2, {.log_n_length = trained});
  if (method == "selfextend") return support::self_extend(rope, trained, factor);
  if (method == "dualchunk") return support::dual_chunk(rope, trained);
  return rope;
}

}  // namespace

Matrix read_stretched(const Model& model, Tokens tokens, const Method& method,
                      support::Progress& progress) {
  const auto encoding = stretched_rope(model, method, std::ssize(tokens));
  return forward(model, tokens, [&](Index, Input q, Input k, Input v, pe::View<float> out) {
    pe::attention(q, k, v, out, encoding, {.mask = pe::Mask::causal()});
    progress.advance(std::ssize(tokens));
  });
}

}  // namespace llama

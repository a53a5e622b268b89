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

auto rows_of(Input view) {
  const pe::Shape& shape = view.shape();
  return Matrix::Map(view.data(), shape.tokens, shape.heads * shape.dim);
}

}  // namespace

Index size_before(Tokens tokens, Sizes endings) {
  Index size = std::ssize(tokens);
  for (const Index ending : endings) {
    pe::require(ending >= 1 && ending < size, "an ending of ", ending, " tokens does not fit");
    size -= ending;
  }
  return size;
}

Matrix read_stretched(const Model& model, Tokens tokens, const Method& method,
                      support::Progress& progress, Sizes endings) {
  const Index text = size_before(tokens, endings);
  const Index length = text + (endings.empty() ? 0 : std::ranges::max(endings));
  const auto encoding = stretched_rope(model, method, length);
  return forward(model, tokens, [&](Index, Input q, Input k, Input v, pe::View<float> out) {
    Matrix keys = rows_of(k).topRows(length), values = rows_of(v).topRows(length);
    const auto attend = [&](Index first, Index count, Index seen) {
      const Index heads = k.shape().heads;
      pe::attention(q.tokens(first, count), pe::view(keys, heads).tokens(0, seen),
                    pe::view(values, heads).tokens(0, seen), out.tokens(first, count), encoding,
                    {.mask = pe::Mask::causal()});
    };
    attend(0, text, text);
    Index first = text;
    for (const Index size : endings) {
      keys.middleRows(text, size) = rows_of(k).middleRows(first, size);
      values.middleRows(text, size) = rows_of(v).middleRows(first, size);
      attend(first, size, text + size);
      first += size;
    }
    progress.advance(std::ssize(tokens));
  });
}

}  // namespace llama

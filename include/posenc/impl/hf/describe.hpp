// A layer in words.
#pragma once

#include <string>

#include "posenc/impl/hf/tables.hpp"

namespace posenc::hf::detail {

inline std::string describe_rope(const RopeRule& rule, Index head_dim) {
  const RopeSettings& rope = rule.unscaled;
  const char* end = rope.options.placement == RopePlacement::start ? "first " : "last ";
  return words("RoPE", rope.rotary_dim < head_dim ? words(" on the ", end, rope.rotary_dim) : "",
               rope.pairing == Pairing::halves ? ", halves" : ", adjacent pairs", ", base ",
               rope.options.base, rule.notes);
}

inline std::string describe_scheme(const Stack& stack, const LayerRule& layer) {
  const RelativeRule& relative = stack.relative;
  switch (layer.scheme) {
    case Scheme::rope:
      return describe_rope(*layer.rope, layer.info.head_dim);
    case Scheme::grid_rope:
      return words("RoPE on the patches' centres, base ", layer.rope->unscaled.options.base);
    case Scheme::alibi:
      return words("ALiBi, first slope ", stack.slopes.front());
    case Scheme::t5:
    case Scheme::gated_t5:
      return words(layer.scheme == Scheme::t5 ? "" : "gated ", "T5 bias, ",
                   relative.is_shared ? "shared " : "own ", relative.buckets, " x ",
                   layer.info.heads, " table, max distance ", relative.max_distance);
    case Scheme::shaw:
      return words("Shaw's vectors, ", relative.left, " back and ", relative.right, " ahead");
    case Scheme::transformer_xl:
      return "Transformer-XL's relative positions";
    case Scheme::deberta:
      return words("DeBERTa's relative positions, max distance ", relative.max_distance);
    case Scheme::inkling:
      return "Inkling's bias";
    case Scheme::grid_bias:
      return "a bias by rows and columns apart";
    case Scheme::grid_vectors:
      return "vectors by rows and columns apart";
    case Scheme::none:
      break;
  }
  return "";
}

inline std::string describe_embedding(const EmbeddingRule& embedding) {
  const auto sinusoids = [&](const char* layout) {
    return words("sinusoidal positions in the embedding, ", layout,
                 embedding.offset > 0 ? words(", offset ", embedding.offset) : "");
  };
  switch (embedding.kind) {
    case Embedding::learned:
      return words("absolute positions in the embedding, ", embedding.rows, " x ", embedding.width,
                   " table, offset ", embedding.offset);
    case Embedding::sinusoids_concatenated:
      return sinusoids("sines first");
    case Embedding::sinusoids_endpoint:
      return sinusoids("fairseq's");
    case Embedding::convolution:
      return "positions from a convolution (see PositionalConvolution)";
    case Embedding::grid_sinusoids:
      return "positions that are added in every layer (see GridSinusoidal)";
    case Embedding::resampled:
      return "positions from a table that is fitted to each image (see resample_table)";
    case Embedding::other:
      return "positions that the model adds in its own way";
    case Embedding::none:
      break;
  }
  return "";
}

inline std::string describe_encoding(const Stack& stack, const LayerRule& layer) {
  std::string text = describe_scheme(stack, layer);
  const auto add = [&](const std::string& part) {
    text += (text.empty() || part.empty() ? "" : ", ") + part;
  };
  if (const auto& growth = layer.query_growth) {
    add(words("queries scaled by ", growth->rate,
              layer.scheme == Scheme::inkling ? " from " : " in steps of ", growth->length));
  }
  if (layer.norm_epsilon)
    add(words("then a norm with epsilon ", *layer.norm_epsilon,
              layer.has_gains ? " and gains" : ""));
  add(describe_embedding(stack.embedding));
  return text.empty() ? "no encoding" : text;
}

inline std::string describe_mask(const LayerInfo& info) {
  if (info.window)
    return words("window of ", *info.window, " keys", info.causal ? "" : " each way");
  if (info.chunk) return words(info.causal ? "causal " : "", "chunks of ", *info.chunk, " keys");
  return info.causal ? "causal" : "no mask";
}

inline std::string describe(const Stack& stack, const LayerRule& layer) {
  if (layer.type == LayerType::linear)
    return "linear attention or no self-attention, which posenc does not compute";
  return words(describe_encoding(stack, layer), "; ", describe_mask(layer.info), "; scale ",
               layer.scale, stack.softcap ? words("; softcap ", *stack.softcap) : "",
               layer.info.has_sinks ? "; learned sinks" : "");
}

}  // namespace posenc::hf::detail

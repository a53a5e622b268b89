// A layer in words.
#pragma once

#include <string>

#include "posenc/hf/stack.hpp"

namespace posenc::hf::detail {

inline std::string describe_rope(const RopeRule& rule, Index head_dim) {
  const RopeSettings& rope = rule.unscaled;
  const char* end = rope.options.placement == RopePlacement::start ? "first " : "last ";
  return words("RoPE", rope.rotary_dim < head_dim ? words(" on the ", end, rope.rotary_dim) : "",
               rope.pairing == Pairing::halves ? ", halves" : ", adjacent pairs", ", base ",
               rope.options.base, rule.notes);
}

inline std::string describe_encoding(const Stack& stack, const LayerRule& layer) {
  const TableShape table = stack.table.value_or(TableShape{});
  switch (stack.scheme_of(layer)) {
    case Scheme::rope:
      return describe_rope(stack.rope_of(layer), stack.head_dim);
    case Scheme::alibi:
      return words("ALiBi, first slope ", stack.slopes.front());
    case Scheme::t5:
      return words("T5 bias, ", table.per_layer ? "own " : "shared ", table.rows, " x ", table.cols,
                   " table, max distance ", stack.max_distance);
    case Scheme::absolute:
      return words("absolute positions in the embedding, ", table.rows, " x ", table.cols,
                   " table, offset ", stack.table_offset);
    case Scheme::sinusoidal:
      return "sinusoidal positions in the embedding, sines first";
    case Scheme::none:
      break;
  }
  return "no encoding";
}

inline std::string describe_mask(const Stack& stack, const LayerRule& layer) {
  if (layer.type == LayerType::full) return stack.causal ? "causal" : "no mask";
  return words("window of ", *stack.window, stack.causal ? " keys" : " keys each way");
}

inline std::string describe(const Stack& stack, const LayerRule& layer, Index index) {
  if (layer.type == LayerType::linear) return "linear attention, which posenc does not compute";
  return words(describe_encoding(stack, layer), "; ", describe_mask(stack, layer), "; scale ",
               stack.scale_of(index), stack.softcap ? words("; softcap ", *stack.softcap) : "",
               stack.has_sinks ? "; learned sinks" : "");
}

}  // namespace posenc::hf::detail

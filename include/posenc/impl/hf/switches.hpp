// What a switch that a family does not read would mean, going by its name. One that is off says
// that the model lacks something, so it is harmless only if the layers lack that too.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "posenc/impl/hf/stack.hpp"
#include "posenc/impl/hf/value.hpp"

namespace posenc::hf::detail {

/// Whether the key has one of these words. Underscores part its own, and spaces part the choices.
inline bool mentions(std::string_view key, std::string_view choices) {
  const std::vector<std::string> own = split(key, '_');
  return std::any_of(own.begin(), own.end(),
                     [&](const std::string& word) { return has_word(choices, word); });
}

inline bool mentions_only(std::string_view key, std::string_view choices) {
  const std::vector<std::string> own = split(key, '_');
  return std::all_of(own.begin(), own.end(),
                     [&](const std::string& word) { return has_word(choices, word); });
}

/// Whether a value leaves the choice to the family.
inline bool is_unset(const Value& value) {
  if (!value) return true;
  const Json& json = value.json();
  // NOLINTNEXTLINE(readability-container-size-empty): to JSON, no string is empty.
  return json == "" || json == "default" || (json.is_object() && json.empty());
}

inline bool is_off(const Json& value) {
  if (value.is_boolean()) return !value.get<bool>();
  return value == 0 || value == "none" || value == "nope" || value.empty();
}

inline bool is_about_rope(std::string_view key) {
  return mentions(key, "rope rotary ntk yarn logn") || key.starts_with("dual_chunk");
}

/// Whether a key only chooses how the same numbers are computed.
inline bool tunes_implementation(std::string_view key) {
  return mentions(key, "fuse fused fusion flash kernel triton fp32 precision cache");
}

/// Whether a layer's RoPE has what a key names. A name that is not known is taken to be part of
/// every RoPE, as that of its base or its width is.
inline bool rope_has(std::string_view key, const RopeRule& rule, Axes axes) {
  const bool interleaves = mentions(key, "interleave interleaved traditional");
  if (mentions(key, "mrope 2d 3d"))
    return interleaves ? axes == Axes::interleaved : axes != Axes::single;
  if (interleaves) return rule.unscaled.pairing == Pairing::adjacent;
  if (mentions(key, "factor alpha")) return true;
  if (mentions(key, "ntk dynamic")) return has_word("ntk dynamic", rule.type);
  if (mentions(key, "yarn")) return rule.type == "yarn";
  if (mentions(key, "scaled scaling")) return rule.type != "default";
  // No config gives these. A scale's base is that of xPos.
  return !mentions(key, "logn xpos value dual") && !key.ends_with("scale_base");
}

/// The same for a key such as use_position_embeddings. It is empty for any other key.
inline std::optional<bool> positions_have(std::string_view key, Scheme scheme, Embedding kind) {
  if (!mentions(key, "position positional pos absolute abs relative rel") ||
      !mentions_only(key,
                     "position positional pos absolute abs relative rel learned use add apply "
                     "enable with type emb embed embeds embedding embeddings enc encoding "
                     "encodings attention attn bias"))
    return {};
  const bool rotates = scheme == Scheme::rope || scheme == Scheme::grid_rope;
  if (mentions(key, "relative rel bias")) return scheme != Scheme::none && !rotates;
  if (mentions(key, "learned")) return kind == Embedding::learned;
  if (mentions(key, "absolute abs")) return kind != Embedding::none;
  return kind != Embedding::none || scheme != Scheme::none;
}

/// Whether a layer has what a switch names. It is empty if the name says nothing about attention.
/// A wrapper's key that names no encoding may be meant for another of its parts.
inline std::optional<bool> layer_has(std::string_view key, bool is_own, const Stack& stack,
                                     const LayerRule& layer) {
  if (mentions(key, "alibi")) return layer.scheme == Scheme::alibi && key != "offset_alibi";
  const bool of_rope = is_about_rope(key) || mentions(key, "mrope");
  if (key.ends_with("nope") || (of_rope && mentions(key, "no disable skip"))) return !layer.rope;
  if (of_rope) return layer.rope && rope_has(key, *layer.rope, stack.axes);
  if (!is_own) return {};
  if (key == "causal") return layer.info.causal;
  if (key == "use_sliding_window")
    return layer.info.window && *layer.info.window < stack.max_positions.value_or(max_position);
  if (key == "scale_attn_weights") return layer.scale != 1;
  return positions_have(key, layer.scheme, stack.embedding.kind);
}

/// Whether any layer with attention has it.
inline std::optional<bool> stack_has(std::string_view key, bool is_own, const Stack& stack) {
  std::optional<bool> has;
  for (const LayerRule& layer : stack.layers) {
    if (layer.type == LayerType::linear) continue;
    has = layer_has(key, is_own, stack, layer);
    if (has.value_or(true)) break;
  }
  return has;
}

}  // namespace posenc::hf::detail

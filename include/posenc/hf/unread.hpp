// Refuses settings that would change positions, but that nothing has read. Files carry many
// harmless extra keys, so a key counts only if its place or its name ties it to positions.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

#include "posenc/hf/read_scaling.hpp"

namespace posenc::hf::detail {

inline bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}

/// Underscores part the words of a key.
inline bool mentions(std::string_view key, std::initializer_list<std::string_view> choices) {
  return std::any_of(choices.begin(), choices.end(),
                     [&](std::string_view word) { return has_word(key, word, '_'); });
}

inline bool is_off(const Value& value) {
  if (value && value.json().is_string()) return is_one_of(value.text(), {"", "none", "default"});
  return !value || value.json().empty() || value.json() == false || value.json() == 0;
}

inline void refuse_unread(const Settings& settings, const Value& value) {
  value.refuse("is ", value.shown(), ", which may change positions, but ", settings.family().name,
               " does not read it there. Remove it if the model does without it");
}

/// Every key of a RoPE block is about positions. Those that tune another type of scaling are left
/// from a change of type, and do no harm.
inline void require_block_is_read(const Settings& settings, const Value& block,
                                  const std::string& type) {
  for (const std::string& key : block.names()) {
    const Value value = block[key];
    if (is_off(value) || value.json().is_string() || key.starts_with('_')) continue;
    const bool multiplies = is_one_of(
        key, {"factor", "attention_factor", "attn_factor", "extrapolation_factor", "alpha"});
    if ((multiplies && value.json() == 1) || (key == "factor" && type != "default") ||
        (key == "attention_factor" && is_one_of(type, {"yarn", "longrope"})) ||
        (key == "llama_4_scaling_beta" && settings.has(Trait::scales_queries)) ||
        (mentions(key, {"mscale"}) && settings.has(Trait::amplitude_by_length)) ||
        is_one_of(key, {"rope_theta", "partial_rotary_factor", "original_max_position_embeddings",
                        "max_position_embeddings", "beta_fast", "beta_slow", "truncate", "mscale",
                        "mscale_all_dim", "low_freq_factor", "high_freq_factor", "short_factor",
                        "long_factor", "mrope_section", "mrope_interleaved", "finetuned",
                        "full_attention", "sliding_attention"}))
      continue;
    refuse_unread(settings, value);
  }
}

/// Whether a key only repeats what a layer's RoPE does anyway.
inline bool restates(const std::string& key, const Json& value, const RopeRule& rule,
                     Index head_dim) {
  const RopeSettings& rope = rule.unscaled;
  if (mentions(key, {"theta", "base"})) return value == rope.options.base;
  if (mentions(key, {"dim"})) return value == rope.rotary_dim;
  if (mentions(key, {"pct", "percentage", "fraction", "partial"}))
    return value == static_cast<double>(rope.rotary_dim) / static_cast<double>(head_dim);
  if (mentions(key, {"interleave", "interleaved"})) return rope.pairing == Pairing::adjacent;
  return value == 1 || is_one_of(key, {"rotary", "rope", "use_rope", "use_rotary"});
}

/// Whether a block outside the language model's section says nothing that the inner one does not.
inline bool adds_nothing(const Settings& settings, const Value& block, const RopeRule& rule) {
  const RopeBlock outer(settings, block, block.ignored());
  require_block_is_read(settings, block, outer.type_name());
  if (block["rope_theta"] && outer.base() != rule.unscaled.options.base) return false;
  if (outer.type_name() == "default") return true;
  RopeRule scaled{.unscaled = rule.unscaled};
  read_scaling(settings, outer, scaled);
  return rule.scales_like(scaled);
}

inline bool some_layer_agrees(const Settings& settings, const Stack& stack, const std::string& key,
                              const Value& value) {
  const bool is_block = is_one_of(key, {"rope_scaling", "rope_parameters"});
  std::vector<const RopeRule*> tried;
  for (const LayerRule& layer : stack.layers) {
    const RopeRule* rule = layer.rope.get();
    if (!rule || std::find(tried.begin(), tried.end(), rule) != tried.end()) continue;
    if (is_block ? adds_nothing(settings, value, *rule)
                 : restates(key, value.json(), *rule, layer.info.head_dim))
      return true;
    tried.push_back(rule);
  }
  return false;
}

/// Whether a key such as position_embedding_type names another scheme than the one in use.
inline bool names_other_scheme(const std::string& key, const Value& value, Scheme scheme) {
  if (!mentions(key, {"position", "positional", "pos"}) || !value.json().is_string()) return false;
  if (mentions(value.text(), {"rope", "rotary"})) return scheme != Scheme::rope;
  if (mentions(value.text(), {"alibi"})) return scheme != Scheme::alibi;
  return mentions(value.text(), {"relative"}) && scheme == Scheme::none;
}

/// Call it once all is read. Models with their own code keep their family's name, and add keys.
inline void require_all_is_read(const Settings& settings, Scheme scheme, const Stack& stack) {
  const auto check = [&](const Value& section, bool is_own) {
    for (const std::string& key : section.names()) {
      const Value value = section[key];
      if (is_off(value) || (is_own && settings.knows(key))) continue;
      if (mentions(key, {"vision", "audio"})) continue;
      if (is_own && names_other_scheme(key, value, scheme)) refuse_unread(settings, value);
      const bool of_rope =
          mentions(key, {"rope", "rotary", "ntk", "yarn", "logn"}) || key.starts_with("dual_chunk");
      if (!of_rope && !mentions(key, {"alibi"})) continue;
      // Falcon with ALiBi keeps its RoPE keys, and BLOOM has those of the code that trained it.
      if (of_rope
              ? scheme != Scheme::rope && settings.family().scheme == Scheme::rope
              : scheme == Scheme::alibi && is_one_of(key, {"alibi", "use_alibi", "offset_alibi"}))
        continue;
      if (!of_rope || !some_layer_agrees(settings, stack, key, value))
        refuse_unread(settings, value);
    }
  };
  check(settings.section(), true);
  for (const Value& wrapper : settings.wrappers()) check(wrapper, false);
}

}  // namespace posenc::hf::detail

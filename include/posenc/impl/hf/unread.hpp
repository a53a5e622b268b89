// Refuses settings that would change positions, but that nothing has read. Files carry many
// harmless extra keys, so a key counts only if its place or its name ties it to positions.
#pragma once

#include <algorithm>
#include <string>

#include "posenc/impl/hf/read_scaling.hpp"
#include "posenc/impl/hf/switches.hpp"

namespace posenc::hf::detail {

inline void refuse_unread(const Settings& settings, const Value& value) {
  value.refuse("is ", value.shown(), ", which may change positions, but ", settings.family().name,
               " does not read it there. Remove it if the model does without it");
}

/// Whether a key of a RoPE block is read, or has the value at which it does nothing. Those that
/// tune another type of scaling are left from a change of type, and do no harm.
inline bool is_accounted_for(const Settings& settings, const std::string& key, const Json& value,
                             const std::string& type) {
  if (key == "factor") return value == 1 || type != "default";
  if (key == "attention_factor") return value == 1 || has_word("yarn longrope", type);
  if (key == "alpha" && type == "dynamic" && settings.has(Trait::has_ntk_alpha)) return true;
  if (has_word("attn_factor extrapolation_factor alpha", key)) return value == 1;
  if (key == "llama_4_scaling_beta") return value == 0 || settings.has(Trait::scales_queries);
  if (key == "dynamic") return value == (type == "dynamic");
  if (key == "interleaved") {
    return value == (settings.family().has_sections() ? settings.family().axes == Axes::interleaved
                                                      : settings.own(key::rope_interleave).flag());
  }
  return (mentions(key, "mscale") && settings.has(Trait::amplitude_by_length)) ||
         has_word(
             "rope_theta partial_rotary_factor original_max_position_embeddings "
             "max_position_embeddings beta_fast beta_slow truncate mscale mscale_all_dim "
             "low_freq_factor high_freq_factor short_factor long_factor mrope_section "
             "mrope_interleaved finetuned full_attention sliding_attention",
             key);
}

/// Every key of a RoPE block is about positions.
inline void require_block_is_read(const Settings& settings, const Value& block,
                                  const std::string& type) {
  for (const std::string& key : block.names()) {
    const Value value = block[key];
    if (is_unset(value) || value.json().is_string() || key.starts_with('_')) continue;
    if (!is_accounted_for(settings, key, value.json(), type)) refuse_unread(settings, value);
  }
}

/// Whether a key that is not off only repeats what a layer's RoPE does anyway.
inline bool restates(const std::string& key, const Json& value, const Stack& stack,
                     const LayerRule& layer) {
  const RopeSettings& rope = layer.rope->unscaled;
  if (mentions(key, "swa") && layer.type != LayerType::sliding) return false;
  if (mentions(key, "no disable skip")) return false;
  if (mentions(key, "theta base")) return value == rope.options.base;
  if (mentions(key, "dim")) return value == rope.rotary_dim;
  if (mentions(key, "pct percentage fraction partial"))
    return value == static_cast<double>(rope.rotary_dim) / static_cast<double>(layer.info.head_dim);
  if (mentions(key, "interleave interleaved")) return rope_has(key, *layer.rope, stack.axes);
  return has_word("rotary rope use_rope use_rotary use_rotary_pos_emb", key) ||
         (value == 1 && !mentions(key, "use"));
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
  const bool is_block = has_word("rope_scaling rope_parameters", key);
  std::vector<const RopeRule*> tried;
  for (const LayerRule& layer : stack.layers) {
    const RopeRule* rule = layer.rope.get();
    if (!rule || std::find(tried.begin(), tried.end(), rule) != tried.end()) continue;
    if (is_block ? adds_nothing(settings, value, *rule) : restates(key, value.json(), stack, layer))
      return true;
    tried.push_back(rule);
  }
  return false;
}

/// Whether a key such as position_embedding_type names another scheme than the one in use.
inline bool names_other_scheme(const std::string& key, const Value& value, Scheme scheme) {
  if (!mentions(key, "position positional pos") || !value.json().is_string()) return false;
  if (mentions(value.text(), "rope rotary")) return scheme != Scheme::rope;
  if (mentions(value.text(), "alibi")) return scheme != Scheme::alibi;
  return mentions(value.text(), "relative") && scheme == Scheme::none;
}

/// Whether the layers are right in spite of a key that nothing has read.
inline bool is_harmless(const Settings& settings, Scheme scheme, const Stack& stack,
                        const std::string& key, const Value& value, bool is_own) {
  if (mentions(key, "vision audio")) return true;
  if (is_off(value.json()))
    return tunes_implementation(key) || !stack_has(key, is_own, stack).value_or(false);
  if (key == "causal" || key.ends_with("nope")) return stack_has(key, is_own, stack).value_or(true);
  if (is_own && names_other_scheme(key, value, scheme)) return false;
  if (!is_about_rope(key)) {
    // BLOOM has the keys of the code that trained it.
    return !mentions(key, "alibi") ||
           (scheme == Scheme::alibi && has_word("alibi use_alibi offset_alibi", key));
  }
  // Falcon with ALiBi keeps its RoPE keys.
  if (scheme != Scheme::rope && settings.family().scheme == Scheme::rope) return true;
  if (settings.has(Trait::keeps_idle_rope_keys)) {
    return has_word("rope_theta partial_rotary_factor", key) ||
           (key == "rope_parameters" &&
            RopeBlock(settings, value, value.ignored()).type_name() == "default");
  }
  return some_layer_agrees(settings, stack, key, value);
}

/// Call it once all is read. Models with their own code keep their family's name, and add keys.
inline void require_all_is_read(const Settings& settings, Scheme scheme, const Stack& stack) {
  const auto check = [&](const Value& section, bool is_own) {
    for (const std::string& key : section.names()) {
      const Value value = section[key];
      if (is_unset(value) || (is_own && settings.knows(key))) continue;
      if (!is_harmless(settings, scheme, stack, key, value, is_own)) refuse_unread(settings, value);
    }
  };
  check(settings.section(), true);
  for (const Value& wrapper : settings.wrappers()) check(wrapper, false);
}

}  // namespace posenc::hf::detail

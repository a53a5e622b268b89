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
inline bool has_word(std::string_view key, std::initializer_list<std::string_view> choices) {
  for (std::size_t start = 0, end = 0; start < key.size(); start = end + 1) {
    end = std::min(key.find('_', start), key.size());
    if (is_one_of(key.substr(start, end - start), choices)) return true;
  }
  return false;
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
        (key == "llama_4_scaling_beta" && settings.family().scales_queries) ||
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
  if (has_word(key, {"theta", "base"})) return value == rope.options.base;
  if (has_word(key, {"dim"})) return value == rope.rotary_dim;
  if (has_word(key, {"pct", "percentage", "fraction", "partial"}))
    return value == static_cast<double>(rope.rotary_dim) / static_cast<double>(head_dim);
  if (has_word(key, {"interleave", "interleaved"})) return rope.pairing == Pairing::adjacent;
  return value == 1 || is_one_of(key, {"rotary", "rope", "use_rope", "use_rotary"});
}

/// Whether a block outside the language model's section has no scaling, or the same as inside.
inline bool adds_no_scaling(const Settings& settings, const Value& block, const RopeRule& rule) {
  const RopeBlock outer(settings, block, block.ignored());
  if (outer.type_name() == "default") return true;
  RopeRule scaled{.unscaled = rule.unscaled};
  read_scaling(outer, scaled);
  return rule.scales_like(scaled);
}

/// Call it once all is read. Models with their own code keep their family's name, and add keys.
inline void require_all_is_read(const Settings& settings, const Stack& stack) {
  const bool rotates = stack.scheme == Scheme::rope;
  const auto check = [&](const Value& section, bool is_own) {
    for (const std::string& key : section.names()) {
      const Value value = section[key];
      const bool of_rope =
          has_word(key, {"rope", "rotary", "ntk", "yarn", "logn"}) || key.starts_with("dual_chunk");
      if ((!of_rope && !has_word(key, {"alibi"})) || is_off(value)) continue;
      if (is_own && (settings.reads(key) || settings.has_read(key))) continue;
      if (has_word(key, {"vision", "audio"})) continue;
      // Falcon with ALiBi keeps its RoPE keys, and BLOOM has those of the code that trained it.
      if (of_rope ? !rotates && settings.family().scheme == Scheme::rope
                  : stack.scheme == Scheme::alibi &&
                        is_one_of(key, {"alibi", "use_alibi", "offset_alibi"}))
        continue;
      const bool is_block = is_one_of(key, {"rope_scaling", "rope_parameters"});
      if (rotates && of_rope &&
          (is_block ? adds_no_scaling(settings, value, stack.full_rope)
                    : restates(key, value.json(), stack.full_rope, stack.head_dim) ||
                          restates(key, value.json(), stack.sliding_rope, stack.head_dim)))
        continue;
      refuse_unread(settings, value);
    }
  };
  check(settings.section(), true);
  check(settings.wrapper(), false);
}

}  // namespace posenc::hf::detail

// From a config to each layer's type: which keys it sees, and whether it rotates.
#pragma once

#include "posenc/hf/settings.hpp"
#include "posenc/hf/stack.hpp"

namespace posenc::hf::detail {

inline void read_window(const Settings& settings, Stack& stack) {
  const Value window = settings.own("sliding_window");
  const Value span = settings.own("local_attention");  // Both sides together.
  if (window && !window.is_null() && settings.own("use_sliding_window").flag(true)) {
    const bool both_sides = settings.own("use_bidirectional_attention").flag();
    stack.window = window.integer(1, max_position) / (both_sides ? 2 : 1);
  } else if (span) {
    stack.window = span.integer(1, max_position) / 2;
  }
}

/// Whether a layer is the last of a period of this many.
inline bool ends_period(const Value& period, Index layer) {
  return (layer + 1) % period.integer(1, max_position) == 0;
}

/// For a file without layer_types.
inline LayerType implied_type(const Settings& settings, const Stack& stack, Index layer,
                              bool rotates) {
  if (const Value period = settings.own("full_attention_interval")) {
    return ends_period(period, layer) ? LayerType::full : LayerType::linear;
  }
  bool slides = stack.window.has_value();
  if (const Value period = settings.own("sliding_window_pattern")) {
    slides = !ends_period(period, layer);
  } else if (const Value every = settings.own("global_attn_every_n_layers")) {
    slides = layer % every.integer(1, max_position) != 0;
  } else if (const Value first = settings.own("max_window_layers")) {
    slides = slides && layer >= first.integer(0, max_position);
  } else if (settings.reads("no_rope_layers")) {
    slides = slides && !rotates;
  }
  return slides ? LayerType::sliding : LayerType::full;
}

inline LayerType stated_type(const Settings& settings, const Value& type) {
  if (type.text() == "full_attention" || type.text() == "attention") return LayerType::full;
  const bool hybrid = settings.reads("full_attention_interval");
  const char* other = hybrid ? "linear_attention" : "sliding_attention";
  type.expect(type.text() == other || (hybrid && type.text() == "mamba"), "full_attention or ",
              other);
  return hybrid ? LayerType::linear : LayerType::sliding;
}

inline void read_layers(const Settings& settings, Index count, Stack& stack) {
  read_window(settings, stack);
  const auto by_layer = [&](const char* key, bool may_have_more) {
    return settings.own(key) ? settings.own(key).list(count, "layer", may_have_more)
                             : std::vector<Value>();
  };
  const std::vector<Value> types = by_layer("layer_types", false);
  const std::vector<Value> uses_rope = by_layer("no_rope_layers", true);  // Despite its name.
  const Value no_rope_period = settings.own("no_rope_layer_interval");

  for (Index layer = 0; layer < count; ++layer) {
    const auto at = static_cast<std::size_t>(layer);
    LayerRule rule;
    if (no_rope_period) {
      rule.rotates = uses_rope.empty() ? !ends_period(no_rope_period, layer)
                                       : uses_rope[at].integer(0, 1) == 1;
    }
    rule.type = types.empty() ? implied_type(settings, stack, layer, rule.rotates)
                              : stated_type(settings, types[at]);
    const bool slides = rule.type == LayerType::sliding;
    if (settings.family().only_sliding_layers_rotate) rule.rotates = slides;
    if (slides && !stack.window) {
      settings["sliding_window"].refuse("is unset or switched off, but layer ", layer, " slides");
    }
    stack.layers.push_back(rule);
  }
}

}  // namespace posenc::hf::detail

// From a config to each layer's type: which keys it sees, and whether it rotates.
#pragma once

#include "posenc/hf/settings.hpp"
#include "posenc/hf/stack.hpp"

namespace posenc::hf::detail {

/// Gemma 4 says "all", or "vision" for a mask among image tokens alone.
inline bool is_bidirectional(const Settings& settings) {
  const Value both_sides = settings.own(key::use_bidirectional_attention);
  const bool is_word = settings.family().rule(key::use_bidirectional_attention).choices != nullptr;
  return is_word ? both_sides.text() == "all" : both_sides.flag();
}

inline std::optional<Index> read_window(const Settings& settings, bool causal) {
  const Value window = settings.unless_null(key::sliding_window);
  if (window && settings.own(key::use_sliding_window).flag(true)) {
    const Index keys = window.integer(1, max_position);
    if (!is_bidirectional(settings)) return keys;
    return keys / 2 + (settings.has(Trait::window_reaches_one_further) ? 1 : 0);
  }
  const Value span = settings.own(key::local_attention);  // Both sides together.
  return span ? std::optional(span.integer(causal ? 2 : 1, max_position) / 2) : std::nullopt;
}

/// Whether a layer is the last of a period of this many.
inline bool ends_period(const Value& period, Index layer) {
  return (layer + 1) % period.integer(1, max_position) == 0;
}

inline bool lists_layer(const Value& indices, Index layer) {
  if (!indices) return false;
  indices.expect(indices.json().is_array() && std::ssize(indices.json()) <= max_layers,
                 "a list of layers");
  for (const Json& index : indices.json()) {
    indices.check(index.is_number(), "must hold the numbers of layers");
    if (index == layer) return true;
  }
  return false;
}

/// Despite its name, no_rope_layers is 1 for a layer that rotates.
inline bool is_rotating(const Settings& settings, Index layer, Index count) {
  const Value period = settings.own(key::no_rope_layer_interval);
  const Value listed = settings.own(key::no_rope_layers);
  if (!listed || listed.json().empty()) return !period || !ends_period(period, layer);
  return listed.item(layer, count, "layer", /*may_have_more=*/true).integer(0, 1) == 1;
}

/// For a file without layer_types.
inline LayerType implied_type(const Settings& settings, Index layer, Index count, bool has_window) {
  const auto slides_if = [](bool slides) { return slides ? LayerType::sliding : LayerType::full; };
  const auto attends_if = [](bool attends) {
    return attends ? LayerType::full : LayerType::linear;
  };
  const auto whole = [&](Key key, Position least) {
    return settings[key].integer(least, max_position);
  };
  switch (settings.family().layers) {
    case Layers::alike:
      if (lists_layer(settings.own(key::cross_attention_layers), layer)) return LayerType::linear;
      return slides_if(has_window);
    case Layers::period_ends_full:
      return slides_if(!ends_period(settings[key::sliding_window_pattern], layer));
    case Layers::period_starts_full:
      return slides_if(layer % whole(key::sliding_window_pattern, 1) != 0);
    case Layers::last_ones_slide:
      return slides_if(has_window && layer >= whole(key::max_window_layers, 0));
    case Layers::even_ones_slide:
      return slides_if(has_window && layer % 2 == 0 && layer < whole(key::max_window_layers, 0));
    case Layers::unrotated_slide:
      return slides_if(has_window && !is_rotating(settings, layer, count));
    case Layers::rotated_are_chunked:
      return settings.unless_null(key::attention_chunk_size) && is_rotating(settings, layer, count)
                 ? LayerType::chunked
                 : LayerType::full;
    case Layers::period_ends_attending:
      return attends_if(ends_period(settings[key::full_attention_interval], layer));
    case Layers::one_attends_in_period:
      return attends_if(layer % whole(key::attn_layer_period, 1) ==
                        whole(key::attn_layer_offset, 0));
    case Layers::some_attend: {
      const Value indices = settings[key::attn_layer_indices];
      indices.expect(bool(indices), "the list of the layers with attention");
      return attends_if(lists_layer(indices, layer));
    }
    case Layers::spelt_out: {
      const Value pattern = settings[key::hybrid_override_pattern];
      pattern.expect(std::ssize(pattern.text()) == count &&
                         pattern.text().find_first_not_of("ME*-") == std::string::npos,
                     "one of M, E, * and - for each of the ", count, " layers");
      return attends_if(pattern.text()[static_cast<std::size_t>(layer)] == '*');
    }
  }
  return LayerType::full;
}

inline LayerType stated_type(const Settings& settings, const Value& type) {
  const bool slides = settings.reads(key::sliding_window);
  const bool chunks = settings.reads(key::attention_chunk_size);
  const bool hybrid = settings.has(Trait::hybrid);
  const auto is = [&](std::string_view names) { return has_word(names, type.text()); };
  if (is("full_attention attention hybrid global")) return LayerType::full;
  if (slides && is("sliding_attention hybrid_sliding local")) return LayerType::sliding;
  if (chunks && is("chunked_attention")) return LayerType::chunked;
  type.expect(hybrid && is("linear_attention mamba conv mlp moe"), "full_attention",
              slides ? " or sliding_attention" : "", chunks ? " or chunked_attention" : "",
              hybrid ? " or linear_attention" : "");
  return LayerType::linear;
}

inline LayerType read_type(const Settings& settings, Index layer, Index count, bool has_window) {
  const Value listed = settings.own(key::layer_types);
  const LayerType type = listed ? stated_type(settings, listed.item(layer, count, "layer"))
                                : implied_type(settings, layer, count, has_window);
  return layer == count - 1 && settings.has(Trait::last_layer_is_full) ? LayerType::full : type;
}

}  // namespace posenc::hf::detail

// From a config to each layer's type: which keys it sees, and whether it rotates.
#pragma once

#include "posenc/impl/hf/settings.hpp"
#include "posenc/impl/hf/stack.hpp"

namespace posenc::hf::detail {

/// Gemma 4 says "all", or "vision" for a mask among image tokens alone.
inline bool is_bidirectional(const Settings& settings) {
  const Value both_sides = settings.own(key::use_bidirectional_attention);
  const bool is_word = settings.family().rule(key::use_bidirectional_attention).choices != nullptr;
  return is_word ? both_sides.text() == "all" : both_sides.flag();
}

/// In a list with a window for each layer, those of the full layers are 0 or null.
inline bool is_window(const Value& entry) { return entry && entry.json() != 0; }

inline std::optional<Index> read_listed_window(const Value& windows) {
  std::optional<Index> keys;
  for (const Value& entry : windows.items(max_layers)) {
    if (!is_window(entry)) continue;
    const Index own = entry.integer(1, max_position);
    entry.expect(own == keys.value_or(own), "the same as the other layers' windows");
    keys = own;
  }
  return keys;
}

inline std::optional<Index> read_window(const Settings& settings, bool causal) {
  if (const Value earlier = settings.own(key::earlier_keys))
    return earlier.integer(1, max_position - 1) + 1;
  if (const Value windows = settings.own(key::attention_windows)) {
    if (const std::optional<Index> keys = read_listed_window(windows)) return keys;
  }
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

inline bool ends_period_from_last(const Settings& settings, Index layer, Index count) {
  return (count - 1 - layer) % settings[key::sliding_window_pattern].integer(1, max_layers) == 0;
}

/// The layers before the first with experts, where they have a period of their own.
inline Index count_dense_layers(const Settings& settings) {
  const Value dense = settings.own(key::first_k_dense_replace);
  return dense ? dense.integer(0, max_layers) : 0;
}

/// Cohere's dense layers rotate if all of them are full, though its other full layers do not.
inline bool is_dense_and_rotates(const Settings& settings, Index layer, Index count) {
  const Value period = settings.own(key::prefix_dense_sliding_window_pattern);
  if (!period || period.json() != 1) return false;
  const Value types = settings[key::mlp_layer_types];
  return types ? types.item(layer, count, "layer").text() == "dense"
               : layer < count_dense_layers(settings);
}

/// Despite its name, no_rope_layers is 1 for a layer that rotates.
inline bool is_rotating(const Settings& settings, Index layer, Index count) {
  if (settings.family().layers == Layers::period_ends_last && !settings.own(key::layer_rope_theta))
    return !ends_period_from_last(settings, layer, count);
  const Value period = settings.own(key::no_rope_layer_interval);
  const Value listed = settings.own(key::no_rope_layers);
  if (!listed || listed.json().empty()) return !period || !ends_period(period, layer);
  return listed.item(layer, count, "layer", /*may_have_more=*/true).integer(0, 1) == 1;
}

inline LayerType slides_if(bool slides) { return slides ? LayerType::sliding : LayerType::full; }
inline LayerType attends_if(bool attends) { return attends ? LayerType::full : LayerType::linear; }

inline LayerType type_in_cycle(const char* cycle, Index layer, Index count) {
  const std::vector<std::string> parts = split(cycle, '|');
  const std::string &first = parts[0], &repeated = parts[1], &last = parts[2];
  const auto index = static_cast<std::size_t>(layer);
  const auto remaining = static_cast<std::size_t>(count - layer);
  const char letter = remaining <= last.size() ? last[last.size() - remaining]
                      : index < first.size()   ? first[index]
                                               : repeated[(index - first.size()) % repeated.size()];
  return letter == 'L' ? LayerType::linear : slides_if(letter == 'S');
}

/// From a list of the makers' own, which transformers turns into layer_types.
inline std::optional<LayerType> listed_type(const Settings& settings, Index layer, Index count) {
  if (const Value local = settings.own(key::local_layer_ids))
    return slides_if(lists_layer(local, layer));
  if (const Value windows = settings.own(key::attention_windows))
    return slides_if(is_window(windows.item(layer, count, "layer")));
  if (const Value attending = settings.own(key::attn_layer_indices))
    return attends_if(lists_layer(attending, layer));
  const Value full = settings.own(key::full_attn_layers);
  const Value linear = settings.own(key::kda_layers);
  if (!full && !linear) return {};
  const bool attends = lists_layer(full, layer + 1);
  full.check(attends != lists_layer(linear, layer + 1), "and ", linear.key(),
             " must list each layer once, counting from 1");
  return attends_if(attends);
}

/// For a file without layer_types.
inline LayerType implied_type(const Settings& settings, Index layer, Index count, bool has_window) {
  if (const std::optional<LayerType> type = listed_type(settings, layer, count)) return *type;
  const auto whole = [&](Key key, Position least) {
    return settings[key].integer(least, max_position);
  };
  switch (settings.family().layers) {
    case Layers::alike:
      if (lists_layer(settings.own(key::cross_attention_layers), layer)) return LayerType::linear;
      return slides_if(has_window);
    case Layers::period_ends_full: {
      const Index dense = count_dense_layers(settings);
      return slides_if(layer < dense
                           ? !ends_period(settings[key::prefix_dense_sliding_window_pattern], layer)
                           : !ends_period(settings[key::sliding_window_pattern], layer - dense));
    }
    case Layers::period_ends_last:
      return slides_if(!ends_period_from_last(settings, layer, count));
    case Layers::in_cycle:
      return type_in_cycle(settings.family().cycle, layer, count);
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
      if (settings.has(Trait::some_layer_attends) && count < whole(key::full_attention_interval, 1))
        return attends_if(layer == count - 1);
      return attends_if(ends_period(settings[key::full_attention_interval], layer));
    case Layers::one_attends_in_period:
      return attends_if(layer % whole(key::attn_layer_period, 1) ==
                        whole(key::attn_layer_offset, 0));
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

/// GPT-Neo's attention_types holds pairs of some types and how often they are repeated.
inline std::vector<Value> expand_runs(const Value& runs, Index count) {
  std::vector<Value> types;
  for (const Value& run : runs.items(max_layers)) {
    const std::vector<Value> pair = run.list(2, "of the types and their repeats");
    const std::vector<Value> once = pair[0].items(max_layers);
    const Index repeats = pair[1].integer(0, max_layers);
    for (Index round = 0; round < repeats && std::ssize(types) <= count; ++round)
      types.insert(types.end(), once.begin(), once.end());
  }
  runs.check(std::ssize(types) == count, "must give a type to each of the ", count, " layers");
  return types;
}

inline std::vector<LayerType> read_types(const Settings& settings, Index count, bool has_window) {
  const Value listed = settings.own(key::layer_types);
  const Value runs = settings.own(key::attention_types);
  const std::vector<Value> stated = listed ? listed.list(count, "layer")
                                    : runs ? expand_runs(runs, count)
                                           : std::vector<Value>{};
  const Value sliding = settings.own(key::hybrid_layer_pattern);
  std::vector<LayerType> types;
  for (Index layer = 0; layer < count; ++layer) {
    types.push_back(stated.empty() ? implied_type(settings, layer, count, has_window)
                                   : stated_type(settings, stated[types.size()]));
    if (!sliding) continue;
    // The makers' code goes by this list, and transformers does not.
    const Value entry = sliding.item(layer, count, "layer");
    entry.check(slides_if(entry.integer(0, 1) == 1) == types.back(),
                "is not the type that transformers gives this layer; state layer_types");
  }
  if (settings.has(Trait::last_layer_is_full)) types.back() = LayerType::full;
  return types;
}

}  // namespace posenc::hf::detail

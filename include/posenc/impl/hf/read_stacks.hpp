// From a config to its stacks of attention layers: one, or three for an encoder-decoder.
#pragma once

#include "posenc/impl/hf/read_encodings.hpp"
#include "posenc/impl/hf/read_rope.hpp"
#include "posenc/impl/hf/read_sizes.hpp"

namespace posenc::hf::detail {

/// The keys in which the two sides of an encoder-decoder differ.
struct Side {
  Value layers;
  Value heads;
  Value length;
  bool decodes;
};

inline bool read_causal(const Settings& settings, Scheme scheme, bool decodes) {
  if (const Value causal = settings[key::is_causal]; decodes && !causal.flag(true)) {
    causal.expect(!causal.is_null(), "true or false");
    causal.expect(scheme == Scheme::rope, "true in a decoder without RoPE");
    return false;
  }
  return decodes && !is_bidirectional(settings);
}

/// The last layers read the cache of the last one of their type that has its own.
inline void share_keys(const Settings& settings, std::vector<LayerRule>& layers) {
  const Value shared = settings.own(key::num_kv_shared_layers);
  if (!shared) return;
  const auto first_sharing = layers.end() - shared.integer(0, std::ssize(layers) - 1);
  for (auto layer = first_sharing; layer != layers.end(); ++layer) {
    for (auto owner = layers.begin(); owner != first_sharing; ++owner) {
      if (owner->type == layer->type) layer->info.kv_from = owner - layers.begin();
    }
    shared.expect(layer->info.kv_from.has_value(), "such that a layer of each type has a cache");
  }
}

inline std::vector<LayerRule> read_layers(const Settings& settings, const Side& side,
                                          Scheme scheme) {
  // Nemotron-H keeps no count beside its list.
  const Value types = settings.own(key::layer_types);
  const bool counts_types = !side.layers && settings.family().layers == Layers::spelt_out;
  const Index count = counts_types && types && types.json().size() - 1 < std::size_t{max_layers}
                          ? std::ssize(types.json())
                          : side.layers.integer(1, max_layers);
  const bool causal = read_causal(settings, scheme, side.decodes);
  const std::optional<Index> window = read_window(settings, causal);
  const SizeReader sizes(settings, side.heads, count);

  std::vector<LayerRule> layers;
  for (const LayerType type : read_types(settings, count, window.has_value())) {
    const Index index = std::ssize(layers);
    LayerRule layer{.type = type};
    LayerInfo& info = layer.info;
    const bool slides = layer.type == LayerType::sliding;
    sizes.read(index, layer.type, info);
    info.causal = causal;
    if (slides) info.window = window;
    settings.own(key::sliding_window)
        .check(!slides || window, "is unset or switched off, but layer ", index, " slides");
    if (layer.type == LayerType::chunked)
      info.chunk = settings[key::attention_chunk_size].integer(1, max_position);
    info.has_sinks =
        settings.has(Trait::sinks) || (slides && settings.has(Trait::sliding_layers_have_sinks));
    info.grid = read_layer_grid(settings, index);
    layer.scale = read_scale(settings, index, info.head_dim);

    const bool is_spared = !slides && settings.has(Trait::only_sliding_layers_rotate) &&
                           (window || !settings.has(Trait::full_layers_rotate_without_a_window)) &&
                           !is_dense_and_rotates(settings, index, count);
    const bool rotates = is_rotating(settings, index, count) && !is_spared;
    if (rotates && layer.type != LayerType::linear) layer.scheme = scheme;
    if (!rotates && settings.own(key::attn_temperature_tuning).flag()) {
      layer.query_growth = {settings[key::floor_scale].integer(1, max_position),
                            settings[key::attn_scale].number(0, max_factor), 1};
    }
    layers.push_back(layer);
  }
  share_keys(settings, layers);
  return layers;
}

inline Stack read_stack(const Settings& settings, const Side& side) {
  const Scheme scheme = read_scheme(settings);
  Stack stack;
  stack.axes = settings.family().axes;
  if (settings.family().input == Input::image_in_stages) {
    stack.layers = read_stages(settings);
    stack.hidden_size = stack.layers.back().info.heads * stack.layers.back().info.head_dim;
  } else {
    stack.hidden_size = settings[key::hidden_size].integer(1, max_hidden_size);
    stack.layers = read_layers(settings, side, scheme);
  }
  if (side.length) stack.max_positions = side.length.integer(1, max_position);
  if (const Value softcap = settings.unless_null(key::attn_logit_softcapping))
    stack.softcap = softcap.number(min_factor, max_factor);
  if (scheme == Scheme::rope || scheme == Scheme::grid_rope) RopeReader(settings).read(stack);
  read_relative(settings, scheme, stack);
  read_embedding(settings, side.length, scheme, stack);
  require_all_is_read(settings, scheme, stack);
  return stack;
}

inline std::vector<Stack> read_stacks(const Settings& settings) {
  const Architecture architecture = settings.family().architecture;
  Side side{settings[key::num_hidden_layers], settings[key::num_attention_heads],
            settings[key::max_position_embeddings].or_else(settings.own(key::n_positions)),
            architecture == Architecture::decoder};
  if (architecture != Architecture::encoder_decoder) {
    side.decodes = side.decodes || settings.own(key::is_decoder).flag();
    return {read_stack(settings, side)};
  }
  const Stack encoder = read_stack(settings, side);
  const bool apart = settings.has(Trait::decoder_is_sized_apart);
  const Value layers = settings[key::decoder_layers];
  const Stack decoder = read_stack(
      settings, {apart ? layers : layers.or_else(side.layers),
                 apart ? settings[key::decoder_attention_heads] : side.heads,
                 settings.own(key::max_target_positions).or_else(side.length), /*decodes=*/true});
  Stack cross = decoder;
  cross.embedding = {};
  for (LayerRule& layer : cross.layers) {
    layer.info.causal = false;
    layer.scheme = Scheme::none;
  }
  return {encoder, decoder, cross};
}

}  // namespace posenc::hf::detail

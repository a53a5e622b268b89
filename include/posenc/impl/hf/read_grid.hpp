// From a vision model's config to its grid of patches, and each layer's window on it.
#pragma once

#include <algorithm>
#include <cmath>

#include "posenc/impl/hf/read_layer_types.hpp"

namespace posenc::hf::detail {

/// A size is one number, or a height and a width.
inline Index read_side(const Value& size, Index axis) {
  const Value side = size.json().is_array() ? size.item(axis, 2, "side") : size;
  return side.integer(1, max_table_rows);
}

inline Index read_patches(const Settings& settings, Index axis) {
  if (const Value count = settings.own(key::num_patches)) {
    const Index patches = count.integer(1, max_grid_side * max_grid_side);
    const auto side = static_cast<Index>(std::lround(std::sqrt(static_cast<double>(patches))));
    count.expect(side * side == patches, "a square");
    return side;
  }
  const bool overlaps = settings.family().input == Input::spectrogram;
  const Value size = settings[!overlaps   ? key::image_size
                              : axis == 0 ? key::num_mel_bins
                                          : key::max_length];
  const Value patch = settings[key::patch_size];
  const Value stride =
      overlaps ? settings[axis == 0 ? key::frequency_stride : key::time_stride] : patch;
  const Index spare = read_side(size, axis) - read_side(patch, axis);
  const Index patches = spare / read_side(stride, axis) + 1;
  size.check(spare >= 0 && patches <= max_grid_side, "must hold 1 to ", max_grid_side,
             " patches on a side");
  return patches;
}

inline Index read_count(const Settings& settings, Key key) {
  return settings.own(key) ? settings.own(key).integer(0, max_grid_side) : 0;
}

inline std::optional<PatchGrid> read_grid(const Settings& settings) {
  const Input input = settings.family().input;
  if (input == Input::tokens || input == Input::image_of_any_size) return {};
  return PatchGrid{
      read_patches(settings, 0), read_patches(settings, 1),
      read_count(settings, key::num_cls_tokens) + read_count(settings, key::num_register_tokens)};
}

inline std::optional<PatchGrid> read_layer_grid(const Settings& settings, Index layer) {
  if (settings.family().input == Input::tokens) return {};
  const Value window = settings.own(key::window_size);
  if (!window || window.json() == 0 || lists_layer(settings.own(key::global_attn_indexes), layer))
    return read_grid(settings);
  Index side = window.integer(1, max_grid_side);
  if (settings.has(Trait::window_in_pixels)) {
    const Index merged = settings[key::spatial_merge_size].integer(1, max_grid_side);
    side = side / merged / read_side(settings[key::patch_size], 0) * merged;
    window.expect(side > 0, "at least one merged patch");
  }
  return PatchGrid{side, side};
}

/// Swin: each stage has half the patches on a side, and twice the channels.
inline std::vector<LayerRule> read_stages(const Settings& settings) {
  const Value depths = settings[key::depths];
  depths.expect(depths.json().is_array() && !depths.json().empty() && depths.json().size() <= 8,
                "a list of 1 to 8 stages");
  const Index stages = std::ssize(depths.json());
  const Value window = settings[key::window_size];
  const Index side = window.integer(1, max_grid_side);
  const PatchGrid image = *read_grid(settings);
  std::vector<LayerRule> layers;
  for (Index stage = 0; stage < stages; ++stage) {
    const Index width = settings[key::embed_dim].integer(1, max_head_dim) << stage;
    const Value heads = settings[key::num_attention_heads].item(stage, stages, "stage");
    LayerRule layer{.scheme = settings.family().scheme};
    LayerInfo& info = layer.info;
    info.heads = info.kv_heads = heads.integer(1, max_heads);
    heads.expect(width % info.heads == 0, "a divisor of the stage's ", width, " channels");
    info.head_dim = info.value_dim = width / info.heads;
    info.grid = PatchGrid{side, side};
    layer.scale = 1 / std::sqrt(static_cast<double>(info.head_dim));
    const Index shorter = ((std::min(image.rows, image.columns) - 1) >> stage) + 1;
    window.expect(side <= shorter, "at most the ", shorter, " patches on a side of stage ", stage);
    const Index depth = depths.item(stage, stages, "stage").integer(1, max_layers / stages);
    for (Index block = 0; block < depth; ++block) {
      info.window_shift = block % 2 == 1 && side < shorter ? side / 2 : 0;
      layers.push_back(layer);
    }
  }
  return layers;
}

}  // namespace posenc::hf::detail

// From a config to the RoPE of its full and its sliding layers.
#pragma once

#include "posenc/hf/unread.hpp"

namespace posenc::hf::detail {

inline Index read_rotary_dim(const Settings& settings, const RopeBlock& block, Index head_dim) {
  const Value stated = settings.own("qk_rope_head_dim").or_else(settings.own("rotary_dim"));
  const Value fraction = block.inherited("partial_rotary_factor");
  if (const Value unread = settings["head_dim"]; unread && !stated) {
    unread.expect(unread.integer(1, max_head_dim) == head_dim, head_dim, ", the width of a head");
  }
  Index width = stated ? stated.integer(2, head_dim) : head_dim;
  Value source = stated.or_else(settings.own("head_dim")).or_else(settings["hidden_size"]);
  if (fraction && block.type_name() != "proportional" && fraction.number(min_factor, 1) < 1) {
    fraction.expect(settings.reads("partial_rotary_factor"), "1 for ", settings.family().name);
    width = static_cast<Index>(static_cast<double>(width) * fraction.number(min_factor, 1));
    source = fraction;
  }
  source.check(width > 0 && width % 2 == 0, "gives a rotary width of ", width,
               ", but that must be positive and even");
  return width;
}

inline void read_axes(const Settings& settings, const RopeBlock& block, RopeRule& rule) {
  const Index pairs = rule.unscaled.rotary_dim / 2;
  const Value listed = block.inherited("mrope_section");
  std::vector<Index> sections;
  for (const Value& item : listed.list(3, "axis"))
    sections.push_back(item.integer(0, max_head_dim));
  const Index total = sections[0] + sections[1] + sections[2];
  listed.check(total == pairs, "adds up to ", total, ", but there are ", pairs, " rotated pairs");

  const bool interleaved = settings["mrope_interleaved"].flag();
  const Value stated = block["mrope_interleaved"];
  stated.expect(!stated || stated.flag() == interleaved, interleaved ? "true" : "false", " for ",
                settings.family().name);
  rule.unscaled.options.axes =
      interleaved ? RopeAxes::interleaved(sections) : RopeAxes::sectioned(sections);
  rule.notes += words(interleaved ? ", interleaved" : ", sectioned", " axes ", sections[0], "+",
                      sections[1], "+", sections[2]);
}

inline RopeRule read_rope_rule(const Settings& settings, const RopeBlock& block, Index head_dim) {
  const bool latent = settings.reads("qk_rope_head_dim");
  RopeRule rule;
  rule.unscaled = {
      .rotary_dim = read_rotary_dim(settings, block, head_dim),
      .pairing = settings.own("rope_interleave").flag() ? Pairing::adjacent : Pairing::halves,
      .options = {.base = block.base(),
                  .placement = latent ? RopePlacement::end : RopePlacement::start}};
  read_scaling(block, rule);
  for (const Value& keys : {block.own_keys(), block.shared_keys()})
    require_block_is_read(settings, keys, block.type_name());
  if (settings.reads("mrope_section")) read_axes(settings, block, rule);

  if (latent && rule.scaling && block["mscale_all_dim"]) {
    rule.scale_correction = scaling::Yarn{.factor = block.factor(),
                                          .trained_length = block.trained_length(),
                                          .mscale_all_dim = block.nonzero_or("mscale_all_dim", 0)}
                                .scale_correction();
  }
  if (settings.family().scales_queries) {
    const Value length = block["original_max_position_embeddings"];
    const Position step = length.integer(1, max_position);
    length.expect(step == block.trained_length(), "the same as at the top level");
    const double beta = block["llama_4_scaling_beta"].number(0, max_factor);
    rule.query_scale.emplace(step, beta);
    rule.notes += words(", queries scaled by ", beta, " in steps of ", step);
  }
  return rule;
}

/// An empty block counts as none.
inline Value find_rope_block(const Settings& settings, const char* key) {
  const Value block = settings[key];
  block.expect(!block || block.json().is_object(), "an object");
  return block && !block.json().empty() ? block : block.ignored();
}

inline void require_flat(const Settings& settings, const Value& block) {
  block.check(!block["full_attention"] && !block["sliding_attention"],
              "has a block for each layer type, which ", settings.family().name,
              " does not read there");
}

inline RopeRule read_shared_rope(const Settings& settings, const Value& scaling,
                                 const Value& parameters, Index head_dim) {
  require_flat(settings, parameters);
  const auto read = [&](const Value& block) {
    return read_rope_rule(settings, RopeBlock(settings, block, block.ignored()), head_dim);
  };
  if (!scaling) return read(parameters);
  RopeRule rule = read(scaling);
  if (parameters) {
    // transformers lets rope_scaling replace the whole of rope_parameters, and so loses its base.
    const RopeRule other = read(parameters);
    const RopeSettings& replaced = other.unscaled;
    scaling.check(!other.scaling || other.scales_like(rule),
                  "and rope_parameters disagree on the scaling; keep one of them");
    scaling.check(replaced.options.base == rule.unscaled.options.base &&
                      replaced.rotary_dim == rule.unscaled.rotary_dim &&
                      replaced.options.axes.of_pair == rule.unscaled.options.axes.of_pair,
                  "and rope_parameters disagree on the base, rotary width or sections; move the "
                  "scaling into rope_parameters");
  }
  return rule;
}

inline void read_rope(const Settings& settings, Stack& stack) {
  const Family& family = settings.family();
  const Value scaling = find_rope_block(settings, "rope_scaling");
  const Value parameters = find_rope_block(settings, "rope_parameters");
  require_flat(settings, scaling);
  parameters.check(parameters || scaling || !family.needs_rope_block,
                   "is missing, and so is rope_scaling; ", family.name, " needs one of them");
  if (family.rope_blocks == RopeBlocks::shared) {
    stack.full_rope = read_shared_rope(settings, scaling, parameters, stack.head_dim);
    stack.sliding_rope = stack.full_rope;
    stack.scale *= stack.full_rope.scale_correction;
    return;
  }

  const Value full = parameters["full_attention"];
  const Value sliding = parameters["sliding_attention"];
  parameters.check(!parameters || ((full || sliding) && !parameters["rope_type"] &&
                                   !parameters["type"] && !parameters["rope_theta"]),
                   "must keep its settings under full_attention and sliding_attention for ",
                   family.name);
  require_block_is_read(settings, parameters, "default");
  const Value local_base = settings.own("rope_local_base_freq");
  local_base.expect(!local_base.is_null() || sliding["rope_theta"], "the sliding layers' base");

  const auto read = [&](const Value& own, bool scaled, const char* base_key) {
    const RopeBlock block(settings, scaled ? scaling.or_else(own) : own, own, base_key);
    return read_rope_rule(settings, block, stack.head_dim);
  };
  stack.full_rope = read(full, true, "rope_theta");
  stack.sliding_rope = read(sliding, family.rope_blocks == RopeBlocks::all_layers_scaled,
                            local_base ? "rope_local_base_freq" : "rope_theta");
}

}  // namespace posenc::hf::detail

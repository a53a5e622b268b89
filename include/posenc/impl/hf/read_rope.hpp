// From a config to the RoPE of each layer.
#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "posenc/impl/hf/read_axes.hpp"
#include "posenc/impl/hf/unread.hpp"

namespace posenc::hf::detail {

inline Index read_rotary_dim(const Settings& settings, const RopeBlock& block, Index head_dim) {
  const Value stated = settings.own(key::qk_rope_head_dim).or_else(settings.own(key::rotary_dim));
  const Value fraction = block.inherited(key::partial_rotary_factor);
  if (const Value unread = settings[key::head_dim];
      unread && !stated && !settings.reads(key::head_dim))
    unread.expect(unread.integer(1, max_head_dim) == head_dim, head_dim, ", the width of a head");
  Index width = stated ? stated.integer(2, head_dim) : head_dim;
  Value source = stated.or_else(settings.own(key::head_dim)).or_else(settings[key::hidden_size]);
  if (fraction && block.type_name() != "proportional" && fraction.number(min_factor, 1) < 1) {
    fraction.expect(settings.reads(key::partial_rotary_factor), "1 for ", settings.family().name);
    const auto part = static_cast<Index>(static_cast<double>(head_dim) * fraction.number(0, 1));
    fraction.check(!stated || part == width, "and ", stated.key(), " disagree");
    width = part;
    source = fraction;
  }
  source.check(width > 0 && width % 2 == 0, "gives a rotary width of ", width,
               ", but that must be positive and even");
  return width;
}

inline RopeRule read_rope_rule(const Settings& settings, const RopeBlock& block, Index head_dim) {
  const bool adjacent = settings.own(key::rope_interleave).flag();
  RopeRule rule;
  rule.unscaled = {.rotary_dim = read_rotary_dim(settings, block, head_dim),
                   .pairing = adjacent ? Pairing::adjacent : Pairing::halves,
                   .options = {.base = block.base()}};
  if (settings.has(Trait::latent)) rule.unscaled.options.placement = RopePlacement::end;
  read_scaling(settings, block, rule);
  for (const Value& keys : {block.own_keys(), block.shared_keys()})
    require_block_is_read(settings, keys, block.type_name());
  read_axes(settings, block, rule);
  rule.is_backwards = settings.has(Trait::rotates_backwards);
  if (rule.is_backwards) rule.notes += ", backwards";
  if (settings.has(Trait::yarn_corrects_scale) && rule.scaling && block["mscale_all_dim"]) {
    rule.scale_correction = scaling::Yarn{.factor = block.factor(),
                                          .trained_length = block.trained_length(),
                                          .mscale_all_dim = block.nonzero_or("mscale_all_dim", 0)}
                                .scale_correction();
  }
  return rule;
}

class RopeReader {
 public:
  explicit RopeReader(const Settings& settings)
      : settings_(settings),
        family_(settings.family()),
        scaling_(find_block(key::rope_scaling)),
        parameters_(find_block(key::rope_parameters)) {
    require_flat(scaling_);
    parameters_.check(parameters_ || scaling_ || !family_.has(Trait::needs_rope_block),
                      "is missing, and so is rope_scaling; ", family_.name, " needs one of them");
    const bool is_nested = (parameters_["full_attention"] || parameters_["sliding_attention"]) &&
                           !parameters_["rope_type"] && !parameters_["type"] &&
                           !parameters_["rope_theta"];
    is_flat_ = family_.rope_blocks == RopeBlocks::shared ||
               (family_.has(Trait::flat_block_is_for_sliding_layers) && !is_nested);
    if (is_flat_) {
      require_flat(parameters_);
      return;
    }
    const bool only_by_type = family_.rope_blocks == RopeBlocks::only_by_type;
    parameters_.check(is_nested || (!parameters_ && !only_by_type),
                      "must keep its settings under full_attention and sliding_attention for ",
                      family_.name);
    scaling_.check(!scaling_ || !only_by_type, "is not read for ", family_.name,
                   "; move it into rope_parameters");
    require_block_is_read(settings, parameters_, "default");
    if (parameters_.is_default()) require_defaults_are_meant();
  }

  void read(Stack& stack) {
    const Value bases = settings_.own(key::layer_rope_theta);
    const Index count = std::ssize(stack.layers);
    Index index = 0;
    for (LayerRule& layer : stack.layers) {
      const Value base = bases ? bases.item(index++, count, "layer") : bases;
      const bool slides = layer.type == LayerType::sliding;
      const bool has_no_block = family_.rope_blocks == RopeBlocks::only_by_type &&
                                (is_flat_ ? !slides : block_of(slides).is_null());
      if (has_no_block || (base && base.json() == 0)) layer.scheme = Scheme::none;
      if (layer.scheme == Scheme::none) continue;

      const double own_base = base ? read_base(base) : 0;
      std::shared_ptr<const RopeRule>& known = rules_[{slides, layer.info.head_dim, own_base}];
      if (!known) {
        RopeRule rule = read_rule(slides, layer.info.head_dim);
        base.expect(!base || !family_.has(Trait::layer_bases_only_switch) ||
                        own_base == rule.unscaled.options.base,
                    "0 or the same as rope_theta");
        if (base) rule.unscaled.options.base = own_base;
        known = std::make_shared<const RopeRule>(std::move(rule));
      }
      layer.rope = known;
      layer.scale *= known->scale_correction;
      layer.info.raw_keys = known->depends_on_length;
      layer.info.position_axes = known->unscaled.options.axes.count;
      if (family_.has(Trait::scales_queries)) layer.query_growth = read_query_growth();
      if (family_.has(Trait::norm_after_rope))
        layer.norm_epsilon = settings_[key::rms_norm_eps].number(1e-30, 1);
      layer.has_gains = family_.has(Trait::gain_after_rope);
    }
  }

 private:
  /// An empty block counts as none.
  Value find_block(Key key) const {
    const Value block = settings_[key];
    block.expect(!block || block.json().is_object(), "an object");
    return block && !block.json().empty() ? block : block.ignored();
  }

  Value block_of(bool slides) const {
    return parameters_[slides ? "sliding_attention" : "full_attention"];
  }

  void require_flat(const Value& block) const {
    block.check(!block["full_attention"] && !block["sliding_attention"],
                "has a block for each layer type, which ", family_.name, " does not read there");
  }

  /// transformers prefers a family's usual blocks to what the file says at the top level.
  void require_defaults_are_meant() const {
    for (const Key key : {key::rope_theta, key::partial_rotary_factor}) {
      const Value stated = settings_[key];
      const Value usual = block_of(/*slides=*/false)[name_of(key)];
      if (!stated || stated.is_default() || !usual || !stated.json().is_number()) continue;
      stated.expect(stated.json() == usual.json(), usual.shown(), " for ", family_.name,
                    ", or stand in rope_parameters");
    }
  }

  RopeRule read_rule(bool slides, Index head_dim) const {
    if (is_flat_) return read_shared_rule(head_dim);
    const Value own = block_of(slides);
    const Value local_base = settings_.own(key::rope_local_base_freq);
    local_base.expect(!slides || !local_base.is_null() || own["rope_theta"],
                      "the sliding layers' base");
    if (family_.rope_blocks == RopeBlocks::only_by_type)
      own["rope_theta"].expect(bool(own["rope_theta"]), "these layers' base");
    const bool scaled = !slides || family_.rope_blocks == RopeBlocks::all_layers_scaled;
    const RopeBlock block(settings_, scaled ? scaling_.or_else(own) : own, own,
                          slides && local_base ? key::rope_local_base_freq : key::rope_theta);
    return read_rope_rule(settings_, block, head_dim);
  }

  RopeRule read_shared_rule(Index head_dim) const {
    const auto read_from = [&](const Value& block) {
      return read_rope_rule(settings_, RopeBlock(settings_, block, block.ignored()), head_dim);
    };
    RopeRule rule = read_from(scaling_.or_else(parameters_));
    if (!scaling_ || !parameters_) return rule;
    // transformers lets rope_scaling replace the whole of rope_parameters, and so loses its base.
    const RopeRule other = read_from(parameters_);
    const RopeSettings& replaced = other.unscaled;
    scaling_.check(!other.scaling || other.scales_like(rule),
                   "and rope_parameters disagree on the scaling; keep one of them");
    scaling_.check(replaced.options.base == rule.unscaled.options.base &&
                       replaced.rotary_dim == rule.unscaled.rotary_dim &&
                       replaced.options.axes.of_pair == rule.unscaled.options.axes.of_pair,
                   "and rope_parameters disagree on the base, rotary width or sections; move the "
                   "scaling into rope_parameters");
    return rule;
  }

  QueryGrowth read_query_growth() const {
    const RopeBlock block(settings_, scaling_.or_else(parameters_), scaling_.ignored());
    return {block.stated_trained_length(), block["llama_4_scaling_beta"].number(0, max_factor)};
  }

  const Settings& settings_;
  const Family& family_;
  Value scaling_;
  Value parameters_;
  /// Whether one block serves all the layers that rotate.
  bool is_flat_ = false;
  /// By whether the layers slide, their head width, and any base of their own.
  std::map<std::tuple<bool, Index, double>, std::shared_ptr<const RopeRule>> rules_;
};

}  // namespace posenc::hf::detail

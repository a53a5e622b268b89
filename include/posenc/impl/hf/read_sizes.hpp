// From a config to each layer's heads and widths, and the scale of its scores.
#pragma once

#include <charconv>
#include <cmath>
#include <map>

#include "posenc/impl/hf/settings.hpp"
#include "posenc/impl/hf/stack.hpp"

namespace posenc::hf::detail {

class SizeReader {
 public:
  /// `heads` is the stack's own key for them.
  SizeReader(const Settings& settings, Value heads, Index layers)
      : settings_(settings), heads_(heads), layers_(layers) {
    const Value all = settings.own(key::per_layer_config);
    all.expect(!all || all.json().is_object(), "an object");
    for (const std::string& number : all.names()) {
      Index layer = -1;
      std::from_chars(number.data(), number.data() + number.size(), layer);
      const Value changes = all[number];
      changes.check(layer >= 0 && layer < layers, "is not one of the ", layers, " layers");
      for (const std::string& name : changes.names()) {
        changes[name].check(has_word("head_dim num_key_value_heads", name),
                            "is not supported for a single layer");
      }
      changes_.emplace(layer, changes);
    }
  }

  void read(Index index, LayerType type, LayerInfo& info) const {
    const bool slides = type == LayerType::sliding;
    const auto if_sliding = [&](Key key) { return slides ? settings_.own(key) : heads_.ignored(); };
    const Value listed = settings_.own(key::num_attention_heads_per_layer);
    const Value heads = listed ? listed.item(index, layers_, "layer")
                               : if_sliding(key::swa_num_attention_heads).or_else(heads_);
    info.heads = heads.integer(1, max_heads);

    const Value kv_heads =
        changed(index, type, key::num_key_value_heads, key::num_global_key_value_heads)
            .or_else(if_sliding(key::swa_num_key_value_heads));
    const Index copies = slides && settings_.has(Trait::sliding_layers_double_kv_heads) ? 2 : 1;
    info.kv_heads = read_kv_heads(kv_heads, info.heads, copies);

    const Value head_dim = changed(index, type, key::head_dim, key::global_head_dim)
                               .or_else(if_sliding(key::swa_head_dim));
    info.head_dim = read_head_dim(head_dim.or_else(settings_.own(key::head_dim)), heads);
    const Value value_dim = settings_.own(key::v_head_dim);
    info.value_dim = value_dim                      ? value_dim.integer(1, max_head_dim)
                     : settings_.has(Trait::latent) ? share_of_hidden_size(heads)
                                                    : info.head_dim;
    if (!slides) return;
    settings_.require_agrees(key::swa_num_attention_heads, info.heads);
    settings_.require_agrees(key::swa_num_key_value_heads, info.kv_heads);
    settings_.require_agrees(key::swa_head_dim, info.head_dim);
    settings_.require_agrees(key::swa_v_head_dim, info.value_dim);
  }

 private:
  /// What per_layer_config says of a layer. Older files have one key for all the full layers.
  Value changed(Index index, LayerType type, Key key, Key of_full_layers) const {
    if (const auto found = changes_.find(index); found != changes_.end())
      return found->second[name_of(key)];
    const bool applies = type == LayerType::full && !settings_.own(key::per_layer_config) &&
                         (key == key::head_dim || settings_.own(key::attention_k_eq_v).flag(true));
    return applies ? settings_.unless_null(of_full_layers) : heads_.ignored();
  }

  Index read_kv_heads(const Value& of_layer, Index heads, Index copies) const {
    const bool grouped = settings_.own(key::new_decoder_architecture).flag();
    if (settings_.reads(key::multi_query) && !grouped)
      return settings_[key::multi_query].flag() ? 1 : heads;
    const Value stated = of_layer.or_else(settings_.unless_null(key::num_key_value_heads));
    if (!stated) return heads;
    const Index kv_heads = stated.integer(1, max_heads) * copies;
    stated.expect(heads % kv_heads == 0, copies > 1 ? "half " : "", "a divisor of the ", heads,
                  " heads");
    return kv_heads;
  }

  Index read_head_dim(const Value& stated, const Value& heads) const {
    if (settings_.has(Trait::latent)) {
      return settings_[key::qk_nope_head_dim].integer(0, max_head_dim) +
             settings_[key::qk_rope_head_dim].integer(2, max_head_dim);
    }
    return stated ? stated.integer(1, max_head_dim) : share_of_hidden_size(heads);
  }

  Index share_of_hidden_size(const Value& heads) const {
    const Value hidden_size = settings_[key::hidden_size];
    const Index width = hidden_size.integer(1, max_hidden_size);
    const Index count = heads.integer(1, max_heads);
    hidden_size.expect(width % count == 0 && width / count <= max_head_dim, heads.key(), ", ",
                       count, ", times a head width of at most ", max_head_dim);
    return width / count;
  }

  const Settings& settings_;
  Value heads_;
  Index layers_;
  std::map<Index, Value> changes_;
};

inline double read_scale(const Settings& settings, Index index, Index head_dim) {
  const auto factor = [&](Key key, double otherwise) {
    return settings.own(key) ? settings.own(key).number(min_factor, max_factor) : otherwise;
  };
  const double width = factor(key::query_pre_attn_scalar, static_cast<double>(head_dim));
  double scale = settings.has(Trait::scale_is_one_over_width) ? 1 / width : 1 / std::sqrt(width);
  if (!settings.own(key::scale_attn_weights).flag(true)) scale = 1;
  scale = factor(key::attention_multiplier, scale) * factor(key::key_multiplier, 1);
  const bool falls = settings.own(key::scale_attn_by_inverse_layer_idx).flag();
  return falls ? scale / static_cast<double>(index + 1) : scale;
}

}  // namespace posenc::hf::detail

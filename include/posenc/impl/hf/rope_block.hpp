// RoPE's settings for one type of layer, wherever a file keeps them: in rope_scaling (version 4 of
// transformers), in rope_parameters (version 5), or at the top level.
#pragma once

#include <string>

#include "posenc/impl/hf/settings.hpp"

namespace posenc::hf::detail {

inline double read_base(const Value& base) {
  const double value = base.number(1, max_base);
  base.expect(value > 1, "above 1");
  return value;
}

class RopeBlock {
 public:
  /// Looks in `block`, then in `under`. `base_key` is the base's name at the top level.
  RopeBlock(const Settings& settings, Value block, Value under, Key base_key = key::rope_theta)
      : settings_(settings), block_(block), under_(under), base_key_(base_key) {}

  Value operator[](std::string_view key) const { return block_[key].or_else(under_[key]); }

  /// A key that may also stand at the top level, or have a default there.
  Value inherited(Key key) const { return (*this)[name_of(key)].or_else(settings_[key]); }

  const Value& own_keys() const { return block_; }
  const Value& shared_keys() const { return under_; }

  Value type() const {
    return block_["rope_type"]
        .or_else(block_["type"])
        .or_else(under_["rope_type"].or_else(under_["type"]));
  }

  /// The type under its present name.
  std::string type_name() const {
    // A factor that no type explains is an error, not plain RoPE.
    if (!type() && !(*this)["factor"] && !(*this)["long_factor"]) return "default";
    const std::string name = renamed(type().text());
    if (const Value older = block_["type"]; older && older.text() != "mrope")
      older.expect(renamed(older.text()) == (name == "mrope" ? "default" : name),
                   "the same as rope_type");
    const Family& family = settings_.family();
    const bool is_axial = family.axes != Axes::single && !family.has_sections();
    return (name == "mrope" && family.has_sections()) || (name == "axial" && is_axial) ? "default"
                                                                                       : name;
  }

  double base() const {
    const Value base = (*this)["rope_theta"].or_else(settings_[base_key_]);
    const Value makers = settings_.own(key::rotary_emb_base);
    if (!makers) return base ? read_base(base) : 1e4;
    makers.expect(!base || base.is_default() || base.json() == makers.json(), "the same as ",
                  base.key());
    return read_base(makers);
  }

  Position max_length() const {
    return settings_[key::max_position_embeddings]
        .or_else(settings_.own(key::max_trained_positions))
        .integer(1, max_position);
  }

  /// The length before extension. Where layers share one block, the top level has the last word.
  Position trained_length() const {
    const Key key = key::original_max_position_embeddings;
    const Value own = (*this)[name_of(key)];
    const bool shared = settings_.family().rope_blocks == RopeBlocks::shared ||
                        (settings_.has(Trait::flat_block_is_for_sliding_layers) && !under_);
    const Value length = shared ? settings_[key].or_else(own) : own;
    return length.or_else(settings_[key::max_position_embeddings]).integer(2, max_position);
  }

  /// The same, for a setting that needs the block itself to state it.
  Position stated_trained_length() const {
    const Value stated = (*this)["original_max_position_embeddings"];
    const Position length = stated.integer(1, max_position);
    stated.expect(length == trained_length(), "the same as at the top level");
    return length;
  }

  double factor(std::string_view key = "factor") const {
    return (*this)[key].number(min_factor, max_factor);
  }

  /// How far the model was extended, for a block that does not say.
  double implied_factor() const {
    const double ratio = static_cast<double>(max_length()) / static_cast<double>(trained_length());
    settings_[key::max_position_embeddings].expect(ratio >= min_factor,
                                                   "nearer the original length");
    return ratio;
  }

  std::optional<double> optional_factor(std::string_view key) const {
    return (*this)[key] ? std::optional(factor(key)) : std::nullopt;
  }

  /// For the settings where 0 means the same as leaving them out.
  double nonzero_or(std::string_view key, double otherwise) const {
    return (*this)[key] && (*this)[key].number(0, max_factor) > 0 ? factor(key) : otherwise;
  }

 private:
  std::string renamed(const std::string& type) const {
    if (type == "deepseek_yarn" && settings_.has(Trait::yarn_corrects_scale)) return "yarn";
    const bool is_old = type == "su" || (type == "yarn" && settings_.has(Trait::yarn_is_longrope));
    return is_old ? "longrope" : type;
  }

  const Settings& settings_;
  Value block_;
  Value under_;
  Key base_key_;
};

}  // namespace posenc::hf::detail

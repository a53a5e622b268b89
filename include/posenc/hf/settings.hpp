// A config as its family reads it: with that family's spellings and defaults, and without the keys
// that mean nothing to it.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "posenc/hf/families.hpp"
#include "posenc/hf/value.hpp"

namespace posenc::hf::detail {

// Sizes that no model has are refused before anything is allocated for them.
inline constexpr Index max_layers = 4096;
inline constexpr Index max_heads = 4096;
inline constexpr Index max_head_dim = 16384;
inline constexpr Index max_hidden_size = Index{1} << 20;
inline constexpr Index max_table_rows = Index{1} << 24;
inline constexpr Index max_buckets = 1024;
inline constexpr double min_factor = 1e-4;
inline constexpr double max_factor = 1e9;
inline constexpr double max_base = 1e18;

class Settings {
 public:
  /// Finds the language model and its family in a whole file.
  static Settings of(const Value& file) {
    const Value type = file["model_type"];
    for (const Wrapper& wrapper : wrappers) {
      if (wrapper.name != type.text()) continue;
      const Value text = file["text_config"];
      text.expect(text || wrapper.text_may_be_on_top, "an object");
      const Value text_type = text["model_type"];
      const bool named = wrapper.text_may_name_family && text_type;
      return {text.or_else(file), text ? file : file.ignored(),
              named ? find_family(text_type.text(), text_type)
                    : find_family(wrapper.text_family, type)};
    }
    return {file, file.ignored(), find_family(type.text(), type)};
  }

  // Values point into the defaults.
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  const Family& family() const { return family_; }
  const Value& section() const { return section_; }
  /// The whole file, if the language model has a section of its own.
  const Value& wrapper() const { return wrapper_; }

  bool has_read(const std::string& key) const {
    return std::find(asked_.begin(), asked_.end(), key) != asked_.end();
  }

  /// A key that every family reads.
  Value operator[](const std::string& key) const {
    Value value = take(key);
    if (spellings_.contains(key)) {
      const Value spelt = take(spellings_[key].get<std::string>());
      if (value && spelt) spelt.expect(spelt.json() == value.json(), "the same as ", value.key());
      value = spelt.or_else(value);
    }
    if (fixed_.contains(key) && !fixed_[key].is_object()) {
      return value.ignored().with_default(fixed_[key]);
    }
    return keys_.contains(key) ? value.with_default(keys_[key]) : value;
  }

  bool reads(const std::string& key) const { return keys_.contains(key) || fixed_.contains(key); }

  /// A key that counts only where the family's row lists it.
  Value own(const std::string& key) const {
    return reads(key) ? (*this)[key] : section_[key].ignored();
  }

 private:
  Settings(const Value& section, const Value& wrapper, const Family& family)
      : section_(section),
        wrapper_(wrapper),
        family_(family),
        keys_(object_of(family.keys)),
        fixed_(object_of(family.fixed)),
        spellings_(object_of(family.spellings)) {
    require_fixed(section_, fixed_);
    const Value overrides = section_["per_layer_config"];
    overrides.check(!overrides || overrides.json().empty(), "is not supported");
  }

  Value take(const std::string& key) const {
    if (!has_read(key)) asked_.push_back(key);
    return section_[key];
  }

  static Json object_of(std::string_view members) {
    return Json::parse(std::string_view(std::string("{").append(members).append("}")));
  }

  static const Family& find_family(std::string_view name, const Value& type) {
    std::string known;
    for (const Wrapper& wrapper : wrappers) known.append(wrapper.name).append(", ");
    for (const Family& family : families) {
      if (family.name == name) return family;
      known.append(family.name).append(", ");
    }
    type.refuse("is ", type.shown(), ", which is not a supported family. Those are ",
                known.substr(0, known.size() - 2));
  }

  void require_fixed(const Value& section, const Json& fixed) const {
    for (auto setting = fixed.begin(); setting != fixed.end(); ++setting) {
      const Value value = section[setting.key()];
      if (setting->is_object()) {
        require_fixed(value, *setting);
      } else if (value) {
        value.expect(value.json() == *setting, setting->dump(), " for ", family_.name);
      }
    }
  }

  Value section_;
  Value wrapper_;
  const Family& family_;
  Json keys_;
  Json fixed_;
  Json spellings_;
  mutable std::vector<std::string> asked_;
};

}  // namespace posenc::hf::detail

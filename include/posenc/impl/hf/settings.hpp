// A config as its family reads it: with that family's spellings and defaults, and without the keys
// that mean nothing to it.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "posenc/impl/hf/family.hpp"

namespace posenc::hf::detail {

// Sizes that no model has are refused before anything is allocated for them.
inline constexpr Index max_layers = 4096;
inline constexpr Index max_heads = 4096;
inline constexpr Index max_head_dim = 16384;
inline constexpr Index max_hidden_size = Index{1} << 20;
inline constexpr Index max_table_rows = Index{1} << 24;
inline constexpr Index max_buckets = 1024;
inline constexpr Index max_grid_side = 2048;
inline constexpr double min_factor = 1e-4;
inline constexpr double max_factor = 1e9;
inline constexpr double max_base = 1e18;

class Settings {
 public:
  /// `wrappers` are the objects around a language model's section. The keys of `changes` win over
  /// those of the section.
  Settings(Family family, Value section, Value changes, std::vector<Value> wrappers)
      : family_(std::move(family)),
        section_(section),
        changes_(family_.inner_object ? section[family_.inner_object] : changes),
        wrappers_(std::move(wrappers)) {
    for (std::size_t id = 0; id < key_names().size(); ++id) require_allowed(static_cast<Key>(id));
    const Value overrides = (*this)[key::per_layer_config];
    overrides.check(!overrides || overrides.json().empty() || reads(key::per_layer_config),
                    "is not supported");
  }

  // Values point into the defaults.
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  const Family& family() const { return family_; }
  bool has(Trait trait) const { return family_.has(trait); }
  bool reads(Key key) const { return family_.rule(key).is_listed; }
  const Value& section() const { return section_; }
  const std::vector<Value>& wrappers() const { return wrappers_; }

  /// Whether the key of this name has been read, or is listed.
  bool knows(const std::string& name) const {
    return std::find(asked_.begin(), asked_.end(), name) != asked_.end();
  }

  /// A key that counts in every family.
  Value operator[](Key key) const {
    const KeyRule& rule = family_.rule(key);
    const Value value = stated(key);
    return (rule.is_fixed ? value.ignored() : value).with_default(rule.otherwise);
  }

  /// A key that counts only where the family's row lists it.
  Value own(Key key) const { return reads(key) ? (*this)[key] : section_[name_of(key)].ignored(); }

  /// Refuses a key that the family does without, unless it agrees with what the layers do.
  void require_agrees(Key key, Index used) const {
    const Value value = (*this)[key];
    value.expect(reads(key) || !value || value.json() == used, used, " for ", family_.name);
  }

  /// The same as own(), for a key that null switches off.
  Value unless_null(Key key) const {
    const Value value = own(key);
    return value.is_null() ? value.ignored() : value;
  }

 private:
  Value stated(Key key) const {
    const KeyRule& rule = family_.rule(key);
    if (!rule.own_name) return take(name_of(key));
    std::vector<std::string> names = split(rule.own_name);
    if (rule.has_common_name) names.push_back(name_of(key));
    Value value = take(names.front());
    for (const std::string& name : names) {
      const Value other = take(name);
      if (value && other) value.expect(value.json() == other.json(), "the same as ", other.key());
      value = value.or_else(other);
    }
    return value;
  }

  Value take(const std::string& name) const {
    if (!knows(name)) asked_.push_back(name);
    return changes_ && changes_[name] ? changes_[name] : section_[name];
  }

  void require_allowed(Key key) const {
    const KeyRule& rule = family_.rule(key);
    if (!rule.is_listed) return;
    const Value value = stated(key);
    value.check(value || !rule.is_required, "is missing");
    if (value && rule.is_fixed)
      value.expect(value.json() == rule.otherwise, rule.otherwise.dump(), " for ", family_.name);
    if (value && rule.choices)
      value.expect(has_word(rule.choices, value.text()), "one of these: ", rule.choices);
  }

  Family family_;
  Value section_;
  Value changes_;
  std::vector<Value> wrappers_;
  mutable std::vector<std::string> asked_;
};

}  // namespace posenc::hf::detail

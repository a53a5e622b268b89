// What a family's row adds up to.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "posenc/impl/hf/row.hpp"
#include "posenc/impl/hf/value.hpp"

namespace posenc::hf::detail {

struct KeyRule {
  bool is_listed = false;
  bool is_required = false;
  bool is_fixed = false;
  bool has_common_name = true;
  const char* own_name = nullptr;
  const char* choices = nullptr;
  Json otherwise = nullptr;
};

class Family {
 public:
  Family(std::string_view type, const Entries& entries) : name(type) { add(entries); }

  void add(const Entries& entries) {
    for (const Entry& entry : entries) add(entry);
  }

  void add(const Entry& entry) {
    const auto choose = [&]<class Choice>(Choice& choice) {
      choice = static_cast<Choice>(entry.id);
    };
    using Kind = Entry::Kind;
    // clang-format off
    switch (entry.kind) {
      case Kind::like: return add(*entry.base);
      case Kind::within: inner_object = entry.value.text; return;
      case Kind::cycle: layers = Layers::in_cycle; cycle = entry.value.text; return;
      case Kind::trait: traits_ |= std::uint64_t{1} << entry.id; return;
      case Kind::architecture: return choose(architecture);
      case Kind::scheme: return choose(scheme);
      case Kind::embedding: return choose(embedding);
      case Kind::layers: return choose(layers);
      case Kind::rope_blocks: return choose(rope_blocks);
      case Kind::axes: return choose(axes);
      case Kind::input: return choose(input);
      default: return add_key(entry, keys_[static_cast<std::size_t>(entry.id)]);
    }
    // clang-format on
  }

  bool has(Trait trait) const { return (traits_ >> static_cast<int>(trait) & 1) != 0; }
  bool has_sections() const { return axes == Axes::sectioned || axes == Axes::interleaved; }
  const KeyRule& rule(Key key) const { return keys_[static_cast<std::size_t>(key)]; }

  std::string name;
  Architecture architecture = {};
  Scheme scheme = {};
  Embedding embedding = {};
  Layers layers = {};
  RopeBlocks rope_blocks = {};
  Axes axes = {};
  Input input = {};
  const char* inner_object = nullptr;
  const char* cycle = nullptr;

 private:
  static void add_key(const Entry& entry, KeyRule& rule) {
    using Kind = Entry::Kind;
    if (entry.kind == Kind::ignored) {
      rule = {};
    } else if (entry.kind == Kind::spelt || entry.kind == Kind::renamed) {
      rule.own_name = entry.value.text;
      rule.has_common_name = entry.kind == Kind::spelt;
    } else {
      rule.is_listed = true;
      rule.is_required = entry.kind == Kind::required || entry.kind == Kind::exactly;
      rule.is_fixed = entry.kind == Kind::fixed || entry.kind == Kind::exactly;
      rule.choices = entry.kind == Kind::one_of ? entry.value.text : nullptr;
      rule.otherwise = json_of(entry.value);
      if (const std::string_view words = rule.choices ? rule.choices : ""; !words.empty())
        rule.otherwise = words.substr(0, words.find(' '));
    }
  }

  static Json json_of(const Literal& value) {
    if (value.type == Literal::Type::null) return nullptr;
    if (value.type == Literal::Type::flag) return value.number != 0;
    if (value.type == Literal::Type::text) {
      const std::string_view text = value.text;
      return text[0] == '[' || text[0] == '{' ? Json::parse(text) : Json(text);
    }
    const auto whole = static_cast<std::int64_t>(value.number);
    return static_cast<double>(whole) == value.number ? Json(whole) : Json(value.number);
  }

  std::uint64_t traits_ = 0;
  std::vector<KeyRule> keys_ = std::vector<KeyRule>(key_names().size());
};

}  // namespace posenc::hf::detail

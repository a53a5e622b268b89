// From a file to its family, through any wrappers around the language model.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "posenc/impl/hf/families/own_code.hpp"
#include "posenc/impl/hf/families/wrappers.hpp"
#include "posenc/impl/hf/read_stacks.hpp"

namespace posenc::hf::detail {

struct File {
  std::string name;
  Json json;
};

/// A section of a wrapper, which is read when it is asked for.
struct Part {
  const Section* section;
  /// The wrapper, and its place in the file.
  const Json* json;
  std::string key;
};

struct Model {
  std::shared_ptr<const File> file;
  std::string type;
  std::vector<Stack> stacks = {};
  std::vector<Part> parts = {};
};

inline constexpr std::span<const Row> family_tables[] = {rows::rotary_families, rows::text_families,
                                                         rows::tower_families};

template <class Named>
const Named* find_row(std::span<const Named> table, std::string_view type) {
  for (const Named& row : table) {
    if (has_word(row.names, type)) return &row;
  }
  return nullptr;
}

inline Family find_family(std::string_view type, const Value& named_by) {
  for (const std::span<const Row> table : family_tables) {
    if (const Row* row = find_row(table, type)) return {type, row->entries};
  }
  named_by.refuse("is \"", excerpt(type, 60), "\", which is not a supported family");
}

/// The makers' own code, if the classes that a config names are those of a known one.
inline const OwnCode* find_own_code(const Value& config) {
  const Value type = config["model_type"];
  for (const char* key : {"auto_map", "architectures"}) {
    if (!config[key]) continue;
    for (const Json& entry : config[key].json()) {
      if (!entry.is_string()) continue;
      const std::string name = split(entry.get_ref<const std::string&>(), '.').back();
      const auto* code = find_row<OwnCode>(rows::own_code, name);
      if (!code || (type && type.text() != code->published_type)) continue;
      const Value positions = config["position_embedding_type"];
      return positions && positions.text() == code->plain_positions ? nullptr : code;
    }
  }
  return nullptr;
}

/// A wrapper's section, and the keys that win over its own.
struct Contents {
  Value keys;
  Value changes;
};

inline Contents contents_of(const Section& section, const Value& wrapper) {
  Value keys = wrapper[section.key];
  if (!section.published_key.empty()) keys = keys.or_else(wrapper[section.published_key]);
  if (section.place != Place::or_in_dict) return {keys, keys.ignored()};
  const Value changes = wrapper[std::string(section.key) + "_dict"];
  return {keys.or_else(changes), changes};
}

inline std::string type_of(const Section& section, const Value& value) {
  const Value type = value["model_type"];
  const bool is_named = section.place == Place::named || section.place == Place::named_or_on_top;
  return is_named && type && type.text() != section.published_type ? type.text()
                                                                   : std::string(section.type);
}

/// Reads a part of a file. One without a section is the whole.
inline Model read_model(const std::shared_ptr<const File>& file, const Part& part) {
  Names names{file->name};
  const Value outer(part.json, names, part.key);
  const Section* place = part.section;
  Contents contents = place ? contents_of(*place, outer) : Contents{outer, outer.ignored()};
  const OwnCode* code = place ? nullptr : find_own_code(outer);
  std::string type = code    ? std::string(code->type)
                     : place ? type_of(*place, contents.keys)
                             : outer["model_type"].text();
  Model model{file, type};
  std::vector<Value> around;
  while (const Section* main = find_row<Section>(rows::main_sections, type)) {
    const Value wrapper = contents.keys;
    for (const Section& section : rows::other_sections) {
      if (has_word(section.names, type) && contents_of(section, wrapper).keys)
        model.parts.push_back({&section, &wrapper.json(), wrapper.key()});
    }
    const Contents inner = contents_of(*main, wrapper);
    inner.keys.expect(
        inner.keys || main->place == Place::or_on_top || main->place == Place::named_or_on_top,
        "an object");
    type = type_of(*main, inner.keys);
    place = inner.keys ? main : nullptr;
    if (inner.keys) around.push_back(std::exchange(contents, inner).keys);
  }
  Family family =
      code ? Family(type, code->entries) : find_family(type, contents.keys["model_type"]);
  if (const Row* sizes = find_row<Row>(rows::usual_sizes, type); sizes && place)
    family.add(sizes->entries);
  if (place) family.add(place->entries);
  model.stacks =
      read_stacks(Settings(std::move(family), contents.keys, contents.changes, std::move(around)));
  return model;
}

}  // namespace posenc::hf::detail

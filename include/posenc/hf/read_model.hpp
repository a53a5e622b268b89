// From a file to its family, through any wrappers around the language model.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "posenc/hf/families/wrappers.hpp"
#include "posenc/hf/read_stacks.hpp"

namespace posenc::hf::detail {

struct File {
  std::string name;
  Json json;
};

/// A section of a wrapper, which is read when it is asked for.
struct Part {
  const Section* section;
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

inline std::string type_of(const Section& section, const Value& value) {
  const Value type = value["model_type"];
  return section.place == Place::named && type ? type.text() : std::string(section.type);
}

/// Reads a part of a file. One without a section is the whole.
inline Model read_model(const std::shared_ptr<const File>& file, const Part& part) {
  Names names{file->name};
  Value value(part.json, names, part.key);
  const Section* place = part.section;
  std::string type = place ? type_of(*place, value) : value["model_type"].text();
  Model model{file, type};
  std::vector<Value> around;
  while (const Section* main = find_row<Section>(rows::main_sections, type)) {
    for (const Section& section : rows::other_sections) {
      if (!has_word(section.names, type)) continue;
      if (const Value other = value[section.key])
        model.parts.push_back({&section, &other.json(), other.key()});
    }
    const Value inner = value[main->key];
    inner.expect(inner || main->place == Place::or_on_top, "an object");
    type = type_of(*main, inner);
    place = inner ? main : nullptr;
    if (inner) around.push_back(std::exchange(value, inner));
  }
  Family family = find_family(type, value["model_type"]);
  if (const Row* sizes = find_row<Row>(rows::usual_sizes, type); sizes && place)
    family.add(sizes->entries);
  if (place) family.add(place->entries);
  model.stacks = read_stacks(Settings(std::move(family), value, std::move(around)));
  return model;
}

}  // namespace posenc::hf::detail

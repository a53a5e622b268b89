// Changes to the recipe, one at a time, which show whether a result depends on it.
#pragma once

#include <string>
#include <vector>

#include "settings.hpp"

namespace train_short {

struct Variant {
  std::string name;
  void (*change)(Recipe&);
};

// About ten times the parameters. Adam's best rate falls as the width grows.
inline void enlarge(Recipe& recipe) {
  recipe.size.layers *= 3;
  recipe.size.dim *= 2;
  recipe.learning_rate /= 2;
}

inline const std::vector<Variant>& variants() {
  static const std::vector<Variant> list = {
      {"base", [](Recipe&) {}},
      {"slow-tables", [](Recipe& recipe) { recipe.table_power = 0; }},
      {"slower-tables", [](Recipe& recipe) { recipe.table_power = -1; }},
      {"long-reach", [](Recipe& recipe) { recipe.reach_divisor = 1; }},
      {"long-training", [](Recipe& recipe) { recipe.steps *= 4; }},
      {"large", enlarge},
  };
  return list;
}

}  // namespace train_short

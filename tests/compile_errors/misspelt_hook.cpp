// A misspelt hook must not become attention without positions.
// Error: declares Stage::scores, but has no `void add_scores(ScoreTile&) const`
#include <posenc/posenc.hpp>

struct Mine {
  static constexpr posenc::Stage stages = posenc::Stage::scores;
  void add_score(posenc::ScoreTile&) const {}
};

void use(posenc::View<float> x) { posenc::attention(x, x, x, x, Mine{}); }

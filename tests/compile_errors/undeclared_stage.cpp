// A hook whose stage is not declared would never run.
// Error: has `void add_scores(ScoreTile&) const`, but does not declare Stage::scores
#include <posenc/posenc.hpp>

struct Mine {
  static constexpr posenc::Stage stages = posenc::Stage::none;
  void add_scores(posenc::ScoreTile&) const {}
};

void use(posenc::View<float> x) { posenc::attention(x, x, x, x, Mine{}); }

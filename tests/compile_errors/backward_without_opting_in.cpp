// Gradients of an encoding that has not opted in must not be silent zeros.
// Error: Stage::backward
#include <posenc/posenc.hpp>

struct Mine {
  static constexpr posenc::Stage stages = posenc::Stage::scores;
  void add_scores(posenc::ScoreTile&) const {}
};

void use(posenc::View<float> x) { posenc::attention_backward(x, x, x, x, x, {}, Mine{}, {}); }

// Without its stage, check_encoding would pass over a backward hook without a word.
// Error: has `encode_queries_backward`, but does not declare Stage::backward
#include <posenc/posenc.hpp>

struct Doubled {
  static constexpr posenc::Stage stages = posenc::Stage::queries;
  void encode_queries(posenc::TokenTile<float>&) const {}
  void encode_queries_backward(posenc::TokenTile<float>&) const {}
};

void use(posenc::View<float> x) { posenc::attention(x, x, x, x, Doubled()); }

// A user's decoding loop.
#include "decode.hpp"

Matrix decode(const Matrix& x, posenc::Index heads, const posenc::Rope<float>& rope) {
  Matrix y(x.rows(), x.cols());
  const auto in = posenc::view(x, heads);
  posenc::KvCache<float> cache(in.shape());
  for (posenc::Index t = 0; t < x.rows(); ++t) {
    cache.append(in.tokens(t, 1), in.tokens(t, 1), rope);
    posenc::attention(in.tokens(t, 1), cache, posenc::view(y, heads).tokens(t, 1), rope);
  }
  return y;
}

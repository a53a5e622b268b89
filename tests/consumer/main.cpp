// A user's program: one causal pass must equal decoding token by token.
#include <cstdio>
#include <posenc/posenc.hpp>

#include "decode.hpp"

int main() {
  const posenc::Index heads = 2;
  const Matrix x = Matrix::Random(70, heads * 16);
  const posenc::Rope<float> rope(16, posenc::Pairing::halves);

  const Matrix y = posenc::attention(x, x, x, heads, rope, {.mask = posenc::Mask::causal()});
  const bool same = y.isApprox(decode(x, heads, rope), 1e-5f);
  std::puts(same ? "decoding equals one pass" : "decoding differs from one pass");
  return same ? 0 : 1;
}

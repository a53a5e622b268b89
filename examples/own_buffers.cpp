// Attention on the caller's own memory: q, k and v lie packed in one buffer, as a fused projection
// leaves them. The last token is then decoded again through a half-precision cache.
#include <cmath>
#include <iostream>
#include <posenc/posenc.hpp>
#include <vector>

namespace pe = posenc;

int main() {
  constexpr pe::Index tokens = 300, heads = 8, kv_heads = 2, dim = 64;
  constexpr pe::Index all_heads = heads + 2 * kv_heads;

  std::vector<float> projected(tokens * all_heads * dim);
  Eigen::VectorXf::Map(projected.data(), std::ssize(projected)).setRandom();
  const auto packed =
      pe::token_major(projected.data(), {.heads = all_heads, .tokens = tokens, .dim = dim});
  const auto q = packed.heads(0, heads);
  const auto k = packed.heads(heads, kv_heads);
  const auto v = packed.heads(heads + kv_heads, kv_heads);

  const pe::Rope<float> rope(dim, pe::Pairing::halves, {.base = 5e5});
  pe::Workspace workspace;
  const pe::AttentionOptions options{.mask = pe::Mask::causal(), .workspace = &workspace};

  std::vector<float> prefilled(tokens * heads * dim);
  const auto out = pe::token_major(prefilled.data(), q.shape());
  pe::attention(q, k, v, out, rope, options);

  pe::KvCache<Eigen::half> cache({.heads = kv_heads, .tokens = 4096, .dim = dim});
  cache.append(k, v, rope);
  std::vector<float> decoded(heads * dim);
  const auto last = q.tokens(tokens - 1, 1);
  pe::attention(last, cache, pe::token_major(decoded.data(), last.shape()), rope, options);

  const float expected = *out.row(0, 0, tokens - 1);
  std::cout << "one pass: " << expected << ", through the cache: " << decoded[0] << '\n';
  return std::abs(decoded[0] - expected) < 1e-3 ? 0 : 1;
}

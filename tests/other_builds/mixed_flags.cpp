// Compiled twice, with different -march flags, into one program: once as it is, and once with
// SECOND_FILE. With MATRICES, both files also let posenc hold Eigen matrices.
#include <cstdio>
#include <posenc/posenc.hpp>

namespace pe = posenc;

using Cache = pe::KvCache<float>;

/// Fills a cache that the other file made, and returns the last output.
float in_second_file(const pe::Rope<float>& rope, Cache& cache);

namespace {

constexpr pe::Shape shape{.tokens = 40, .dim = 16};

float last_output(const pe::Rope<float>& given, Cache& cache) {
  std::vector<float> zeros(640), values, out(640);
  for (int token = 0; token < 40; ++token) values.insert(values.end(), 16, float(token));
  const pe::View<float> zero = pe::head_major(zeros.data(), shape);
  const pe::Rope<float> rope = given;  // NOLINT(performance-*): it frees what it copied.
  cache.clear();
  cache.append(zero, pe::head_major(values.data(), shape), rope);
#ifdef MATRICES
  const pe::Compose encoding(rope, pe::Shaw<float>(1, 0, Eigen::MatrixXf::Ones(2, 16)));
#else
  const pe::Rope<float>& encoding = rope;
#endif
  pe::attention(zero, cache, pe::head_major(out.data(), shape), encoding,
                {.mask = pe::Mask::causal()});
  return out.back();
}

}  // namespace

#ifdef SECOND_FILE
float in_second_file(const pe::Rope<float>& rope, Cache& cache) { return last_output(rope, cache); }
#else
int main() {
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  Cache cache(shape);
  const float first = last_output(rope, cache), second = in_second_file(rope, cache);
  std::printf("%g and %g\n", first, second);
  // With zero queries, it is the mean of the values 0 to 39.
  return std::abs(first - 19.5F) < 1e-4F && std::abs(second - 19.5F) < 1e-4F ? 0 : 1;
}
#endif

// A user's program: one causal pass must equal decoding token by token, and a table must learn.
#include <atomic>
#include <cstdio>
#include <posenc/posenc.hpp>

#include "decode.hpp"

static_assert(POSENC_VERSION >= 20000 && POSENC_VERSION_MAJOR == 2);

#ifdef OWN_EIGEN
static_assert(EIGEN_MAJOR_VERSION == 5, "posenc brought another Eigen than the project's own");
#endif

namespace {

bool expect(bool holds, const char* claim) {
  std::printf("%s: %s\n", holds ? "ok" : "FAILED", claim);
  return holds;
}

bool decoding_equals_one_pass() {
  const posenc::Index heads = 2;
  const Matrix x = Matrix::Random(70, heads * 16);
  const posenc::Rope<float> rope(16, posenc::Pairing::halves);
  const Matrix y = posenc::attention(x, x, x, heads, rope, {.mask = posenc::Mask::causal()});
  return y.isApprox(decode(x, heads, rope), 1e-5f);
}

// Two keys of equal weight, with values 0 and 4, at distances -1 and 0. The output moves by
// weight x (value - output) with each bias.
bool a_table_has_its_gradient() {
  const Matrix q = Matrix::Zero(1, 1), k = Matrix::Zero(2, 1), v{{0}, {4}},
               d_out = Matrix::Ones(1, 1);
  const posenc::T5Bias<float> t5(Matrix::Zero(8, 1), posenc::T5Direction::causal);
  std::vector<float> log_sum_exp(1);
  const posenc::AttentionOptions options{.log_sum_exp = log_sum_exp};
  const Matrix out = posenc::attention(q, k, v, 1, t5, options);
  Matrix d_q = q, d_k = k, d_v = v;
  posenc::TableGradients<float> d_tables(t5);
  using posenc::view;
  posenc::attention_backward(view(q), view(k), view(v), view(out), view(d_out),
                             {view(d_q), view(d_k), view(d_v), &d_tables}, t5, options);
  return d_tables[0].topRows(3).isApprox(Matrix{{1}, {-1}, {0}}, 1e-5f);
}

// This file's flags decide, whatever those of the kernels were.
bool uses_openmp_if_this_file_has_it() {
#ifdef _OPENMP
  omp_set_num_threads(2);
  std::atomic<bool> in_parallel = false;
  const auto watching = posenc::relative_bias([&](posenc::Index, posenc::Position) {
    if (omp_in_parallel()) in_parallel = true;
    return 0.0;
  });
  const Matrix x = Matrix::Random(256, 64);
  posenc::attention(x, x, x, 2, watching);
  return in_parallel;
#else
  return posenc::Executor().threads() == 1;
#endif
}

}  // namespace

int main() {
  bool right = expect(decoding_equals_one_pass(), "decoding equals one pass");
  right &= expect(a_table_has_its_gradient(), "a table has its gradient");
  right &= expect(uses_openmp_if_this_file_has_it(), "OpenMP follows this file's flags");
  return right ? 0 : 1;
}

// AttentionOptions::dropout.
#include "support/catalogue.hpp"
#include "support/refusals.hpp"
#include "support/routes.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::dropout_test {

// With zero queries and one-hot values, an output is a row of equal weights, after dropout. The
// result has 1 where a pair stays.
Tensor<double> pattern_of(Call call) {
  call.value_dim = call.keys;
  Problem<float> problem(call);
  problem.q = Tensor<float>(call.q_shape());
  for_each_row(call.v_shape(), [&](Index b, Index h, Index t) {
    problem.v.set(b, h, t, {0});
    problem.v.row(b, h, t)[t] = 1;
  });
  Tensor<double> kept = problem.fused(pe::NoEncoding{}).out.cast<double>();
  for (double& x : kept.data) {
    x *= double(call.keys) * (1 - call.dropout.rate);
    EXPECT_TRUE(x == 0 || std::abs(x - 1) < 1e-5) << x;
    x = std::round(x);
  }
  return kept;
}

double mean_product(const Vector& a, const Vector& b, std::size_t shift = 0) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[(i + shift) % b.size()];
  return sum / double(a.size());
}

TEST(Dropout, DropsAtItsRateAndIndependently) {
  constexpr std::size_t side = 256;
  for (const double rate : {0.1, 0.5}) {
    Call call{.batch = 2, .queries = side, .keys = side, .dim = 1, .dropout = {rate, 0}};
    const Vector kept = pattern_of(call).data;
    const double stays = 1 - rate, five_sigma = 2.5 / std::sqrt(double(kept.size()));
    EXPECT_NEAR(mean_product(kept, kept), stays, five_sigma);
    // The next key, query, diagonal, head and sequence.
    for (const std::size_t shift : {std::size_t{1}, side, side + 1, side * side, 4 * side * side})
      EXPECT_NEAR(mean_product(kept, kept, shift), stays * stays, 2 * five_sigma) << shift;
    for (const std::uint64_t seed : {1ULL, 1ULL << 32}) {
      call.dropout.seed = seed;
      EXPECT_NEAR(mean_product(kept, pattern_of(call).data), stays * stays, 2 * five_sigma);
    }
  }
}

TEST(Dropout, DropsWeightsAfterTheSoftmaxInBothKernels) {
  Call whole{.batch = 2, .queries = 150, .keys = 150, .dim = 8, .dropout = {0.25, 7}};
  const Tensor<double> kept = pattern_of(whole);
  for (const Index queries : {2, 70}) {
    Call call = whole;
    call.queries = queries;
    call.causal = true;
    const Problem<float> problem(call);
    const auto entries = catalogue<float>(call);
    for (const Entry<float>& entry : {entries[1], entries[4], entries[7]}) {
      const auto expected = problem.expected(formula::both(entry.formula, [&](Meeting& m) {
        for (double& x : m.v) x *= kept.row(m.sequence, m.head, m.own_key)[m.key] / 0.75;
      }));
      EXPECT_TRUE(close(problem.reference(entry.encoding), expected)) << entry.name;
      for (const Route route : {Route::plain, Route::cache, Route::pages, Route::merged}) {
        EXPECT_TRUE(close(Router(problem, entry.encoding, on_threads(3)).by(route), expected))
            << entry.name << ", " << route << ", " << call;
      }
    }
  }
}

TEST(Dropout, TheBackwardPassFindsTheSamePattern) {
  const Call plain{
      .batch = 2, .queries = 70, .keys = 110, .dim = 4, .value_dim = 3, .dropout = {0.3, 5}};
  const auto entries = catalogue<double>(plain);
  for (const Variant& variant : variants(plain)) {
    EXPECT_TRUE(matches_finite_differences(Problem<double>(variant.call), entries[7].encoding))
        << variant.name;
  }
}

TEST(Dropout, GivesTheSameBitsOnAnyThreads) {
  const Problem<float> problem({.queries = 300, .keys = 300, .dropout = {0.1, 3}});
  const Tensor<float> d_out(problem.call.out_shape(), Vector{1, -2, 0.5});
  pe::AttentionOptions one = problem.call.options(), three = one;
  one.executor = pe::Executor::serial();
  three.executor = on_threads(3);
  EXPECT_TRUE(same_bits(problem.fused(pe::NoEncoding{}, one).out,
                        problem.fused(pe::NoEncoding{}, three).out));
  EXPECT_EQ(backward(problem, pe::NoEncoding{}, d_out, one).all(),
            backward(problem, pe::NoEncoding{}, d_out, three).all());
}

TEST(Dropout, RefusesARateThatIsNoProbabilityBelowOne) {
  for (const double rate : {-0.1, 1.0, not_a_number}) {
    const Problem<float> problem({.queries = 1, .keys = 1, .dropout = {rate}});
    EXPECT_REFUSED("the dropout rate", problem.fused(pe::NoEncoding{}));
  }
}

}  // namespace test::dropout_test

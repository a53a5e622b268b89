// ALiBi: its slopes, and which head gets which.
#include "support/probes.hpp"

namespace test::alibi_test {

using Alibi = pe::Alibi<float>;

Vector exponents(Vector slopes) {
  for (double& slope : slopes) slope = -std::log2(slope);
  return slopes;
}

// With zero products, a head's score for a key one step back is minus its slope.
Vector slopes_used(const Alibi& alibi, Index heads, Index key_heads,
                   std::optional<Index> first_head = {}) {
  const auto problem = weights_problem(
      {.heads = heads, .key_heads = key_heads, .queries = 1, .keys = 1, .query_start = 1});
  pe::AttentionOptions options = problem.call.options();
  if (first_head) options.first_head = *first_head;
  Vector slopes = problem.fused(alibi, options).sums();
  for (double& slope : slopes) slope = -slope;
  return slopes;
}

TEST(Alibi, SlopesForAnyHeadCount) {
  EXPECT_TRUE(close(exponents(pe::alibi_slopes(1, {.max_bias = 8})), {8}, 1e-12));
  EXPECT_TRUE(close(exponents(pe::alibi_slopes(3, {.max_bias = 8})), {4, 8, 2}, 1e-12));
  EXPECT_TRUE(close(exponents(pe::alibi_slopes(6, {.max_bias = 8})), {2, 4, 6, 8, 1, 3}, 1e-12));
  EXPECT_TRUE(close(exponents(pe::alibi_slopes(12, {.max_bias = 8})),
                    {1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5}, 1e-12));
  EXPECT_TRUE(close(exponents(pe::alibi_slopes(6, {.max_bias = 16})), {4, 8, 12, 16, 2, 6}, 1e-12));
  EXPECT_TRUE(close(exponents(slopes_used(Alibi(3, {.max_bias = 4}), 3, 3)), {2, 4, 1}, 1e-5));
}

TEST(Alibi, WeightsDecayWithDistanceInBothDirections) {
  const auto problem = weights_problem({.heads = 1, .key_heads = 1, .queries = 4, .keys = 4});
  const Tensor<float> weights = problem.fused(Alibi(Vector{0.5})).out;
  EXPECT_TRUE(close(weights.tokens(3, 1), {0.101536, 0.167405, 0.276004, 0.455054}, six_decimals));
  EXPECT_TRUE(close(weights.tokens(0, 1), {0.455054, 0.276004, 0.167405, 0.101536}, six_decimals));
}

TEST(Alibi, TheScaleDoesNotReachTheBias) {
  const auto problem =
      weights_problem({.heads = 1, .key_heads = 1, .queries = 1, .keys = 2, .dim = 64});
  const Alibi bloom(Vector{0.5}), falcon(Vector{0.5 / 8});
  EXPECT_TRUE(close(problem.fused(bloom).out, {0.377541, 0.622459}, six_decimals));
  EXPECT_TRUE(close(problem.fused(falcon).out, {0.48438, 0.51562}, six_decimals));
}

TEST(Alibi, SlopesBelongToQueryHeadsOfTheWholeModel) {
  EXPECT_TRUE(close(exponents(slopes_used(Alibi(4), 4, 2)), {2, 4, 6, 8}, 1e-4));
  EXPECT_TRUE(close(exponents(slopes_used(Alibi(8), 4, 4, 0)), {1, 2, 3, 4}, 1e-4));
  EXPECT_TRUE(close(exponents(slopes_used(Alibi(8), 4, 1, 4)), {5, 6, 7, 8}, 1e-4));
  EXPECT_TRUE(close(exponents(slopes_used(Alibi(12), 6, 3, 6)), {7, 8, 0.5, 1.5, 2.5, 3.5}, 1e-4));
}

TEST(Alibi, RefusesAnotherHeadCount) {
  EXPECT_REFUSED("heads", slopes_used(Alibi(8), 4, 4));
  EXPECT_REFUSED("heads", slopes_used(Alibi(2), 4, 2));
  EXPECT_REFUSED("heads", slopes_used(Alibi(8), 4, 4, 5));
  EXPECT_REFUSED("head", slopes_used(Alibi(8), 4, 4, -1));
}

TEST(Alibi, RefusesBadParameters) {
  EXPECT_REFUSED("head", Alibi(0));
  EXPECT_REFUSED("head", Alibi(Index{1} << 60));
  EXPECT_REFUSED("max_bias", Alibi(4, {.max_bias = not_a_number}));
  EXPECT_REFUSED("slope", Alibi(Vector{0.5, infinity}));
}

}  // namespace test::alibi_test

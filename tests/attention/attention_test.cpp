// For every encoding and mask: the reference against the formulas, and the kernels against both.
#include "support/catalogue.hpp"
#include "support/problem.hpp"

namespace test::attention_test {

TEST(Attention, ReferenceAndKernelsFollowTheFormulas) {
  for (const Index queries : {2, 19}) {
    const Call plain{.batch = 2, .queries = queries, .keys = 27, .dim = 9, .value_dim = 5};
    for (const Entry<double>& entry : catalogue<double>(plain)) {
      for (const Variant& variant : variants(plain)) {
        SCOPED_TRACE(testing::Message() << entry.name << ", " << variant.name << ", " << plain);
        const Problem<double> problem(variant.call);
        const Result<double> expected = problem.expected(entry.formula);
        EXPECT_TRUE(close(problem.reference(entry.encoding), expected));
        EXPECT_TRUE(close(problem.fused(entry.encoding), expected));
      }
    }
  }
}

void expect_fused_equals_reference(const Call& plain) {
  for (const Entry<float>& entry : catalogue<float>(plain)) {
    for (const Variant& variant : variants(plain)) {
      const Problem<float> problem(variant.call);
      EXPECT_TRUE(close(problem.fused(entry.encoding), problem.reference(entry.encoding)))
          << entry.name << ", " << variant.name << ", " << plain;
    }
  }
}

TEST(Attention, PrefillAcrossTileEdges) {
  for (const auto& [queries, keys] : {std::pair{63, 65}, {64, 128}, {129, 261}})
    expect_fused_equals_reference(
        {.heads = 2, .key_heads = 1, .queries = queries, .keys = keys, .dim = 8, .value_dim = 7});
}

TEST(Attention, DecodingAcrossTileEdgesAndSplits) {
  for (const auto& [queries, keys] : {std::pair{1, 1}, {3, 257}, {1, 1023}, {2, 2100}})
    expect_fused_equals_reference({.queries = queries, .keys = keys, .dim = 18, .value_dim = 33});
}

// Seven rows take every block height, and the three chunks end in keys that fill no step.
TEST(Attention, DecodingLongTiles) {
  expect_fused_equals_reference(
      {.heads = 7, .key_heads = 1, .queries = 1, .keys = 4359, .dim = 18, .value_dim = 17});
}

TEST(Attention, MoreQueriesThanKeys) {
  for (const Index queries : {3, 70}) {
    const Call plain{.queries = queries, .keys = queries / 2, .causal = true};
    const Problem<float> problem(plain);
    for (const Entry<float>& entry : catalogue<float>(plain))
      EXPECT_TRUE(close(problem.fused(entry.encoding), problem.expected(entry.formula)))
          << entry.name << ", " << plain;
  }
}

void expect_plain_attention(const Call& call) {
  const Problem<float> problem(call);
  EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}), problem.expected(formula::none))) << call;
}

TEST(Attention, AnyWidth) {
  for (const Index dim : {1, 2, 3, 7, 15, 17, 31, 48, 64, 65, 128, 192, 259})
    for (const Index queries : {1, 20})
      expect_plain_attention({.queries = queries, .keys = 21, .dim = dim, .value_dim = 260 - dim});
}

TEST(Attention, EveryCountOfQueriesAndOfKeys) {
  for (Index n = 1; n <= 135; ++n) {
    expect_plain_attention({.heads = 1, .key_heads = 1, .queries = n, .keys = n, .causal = true});
    expect_plain_attention({.queries = 1, .keys = n});
  }
}

TEST(Attention, AnyGroupingOfHeads) {
  for (const Index group : {1, 2, 3, 5, 7, 8, 9, 16, 71}) {
    for (const Index queries : {1, 2, 5, 17}) {
      const Problem<float> problem(
          {.heads = 2 * group, .queries = queries, .keys = 40, .causal = true});
      EXPECT_TRUE(close(problem.fused(pe::Alibi<float>(2 * group)),
                        problem.expected(formula::alibi(2 * group))))
          << problem.call;
    }
  }
}

}  // namespace test::attention_test

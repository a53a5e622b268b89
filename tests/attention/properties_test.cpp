// What holds for every encoding, whatever its formula.
#include "support/catalogue.hpp"
#include "support/problem.hpp"

namespace test::properties_test {

TEST(Properties, RelativeEncodingsIgnoreAShiftOfAllPositions) {
  for (const Index queries : {1, 66}) {
    Problem<float> problem({.queries = queries, .keys = 140});
    for (const Entry<float>& entry : catalogue<float>(problem.call)) {
      if (!entry.relative) continue;
      problem.call.key_start = 0;
      const Result<float> unshifted = problem.fused(entry.encoding);
      for (const Position start :
           {Position{-77}, Position{1'000'003}, -pe::max_position, pe::max_position - 139}) {
        problem.call.key_start = start;
        EXPECT_TRUE(close(problem.fused(entry.encoding), unshifted))
            << entry.name << " from " << start << ", " << queries << " queries";
      }
    }
  }
}

TEST(Properties, TokenByTokenEqualsOnePass) {
  const Problem<float> whole({.queries = 70, .keys = 70, .causal = true});
  for (const Entry<float>& entry : catalogue<float>(whole.call)) {
    Tensor<float> out(whole.call.out_shape());
    for (Index t = 0; t < 70; ++t)
      pe::attention(whole.q.view().tokens(t, 1), whole.k.view().tokens(0, t + 1),
                    whole.v.view().tokens(0, t + 1), out.view().tokens(t, 1), entry.encoding, {});
    EXPECT_TRUE(close(out, whole.fused(entry.encoding).out)) << entry.name;
  }
}

TEST(Properties, InputsStayUntouchedEvenThroughWritableViews) {
  for (const Index queries : {1, 20}) {
    const Problem<float> before({.queries = queries, .keys = 20});
    Problem<float> after = before;
    Tensor<float> out(before.call.out_shape());
    for (const Entry<float>& entry : catalogue<float>(before.call))
      pe::attention(after.q.view(), after.k.view(), after.v.view(), out.view(), entry.encoding, {});
    EXPECT_TRUE(same_bits(after.q, before.q) && same_bits(after.k, before.k) &&
                same_bits(after.v, before.v));
  }
}

TEST(Properties, OneListOfIdsServesAWholeBatch) {
  Problem<float> problem({.batch = 2, .queries = 30, .keys = 30});
  const std::vector<Position> ids = wandering_ids(1, 30, problem.random);
  for (Index i = 0; i < 60; ++i) problem.call.key_ids.push_back(ids[i % 30]);
  for (const Entry<float>& entry : catalogue<float>(problem.call))
    EXPECT_TRUE(close(problem.fused(entry.encoding, {.mask = pe::Mask::none(),
                                                     .key_positions = pe::Positions::ids(ids)}),
                      problem.expected(entry.formula)))
        << entry.name;
}

TEST(Properties, ASliceOfHeadsEqualsThoseHeadsOfTheWhole) {
  for (const Index queries : {1, 20}) {
    const Problem<float> whole({.heads = 6, .key_heads = 3, .queries = queries, .keys = 20});
    for (const Entry<float>& entry : catalogue<float>(whole.call)) {
      Tensor<float> out({1, 4, queries, 16});
      pe::attention(whole.q.view().heads(2, 4), whole.k.view().heads(1, 2),
                    whole.v.view().heads(1, 2), out.view(), entry.encoding,
                    {.mask = pe::Mask::none(), .first_head = 2});
      EXPECT_TRUE(close(out, whole.expected(entry.formula).out.part(out.shape, 0, 2, 0)))
          << entry.name;
    }
  }
}

}  // namespace test::properties_test

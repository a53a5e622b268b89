// Which keys a query sees, and that the others have no effect.
#include "support/catalogue.hpp"
#include "support/probes.hpp"

namespace test::masks_test {

// Each query's mean over the values 1, 2, ... of the keys that it sees.
Tensor<float> means(Call call) {
  call.heads = call.key_heads = call.value_dim = 1;
  Problem<float> problem(call);
  problem.q = Tensor<float>(call.q_shape());
  for (Index key = 0; key < call.keys; ++key) problem.v.data[key] = float(key + 1);
  return problem.fused(pe::NoEncoding{}).out;
}

TEST(Masks, TheLastQueryMeetsTheLastKeyUnlessTheDiagonalIsMoved) {
  EXPECT_TRUE(close(means({.queries = 2, .keys = 5, .causal = true}), {2.5, 3}));
  EXPECT_TRUE(close(means({.queries = 2, .keys = 5, .causal = true, .diagonal = 0}), {1, 1.5}));
  EXPECT_TRUE(close(means({.queries = 2, .keys = 5, .causal = true, .diagonal = -1}), {0, 1}));
  EXPECT_TRUE(close(means({.queries = 2, .keys = 5, .causal = true, .diagonal = 99}), {3, 3}));
  EXPECT_TRUE(close(means({.queries = 3, .keys = 2, .causal = true}), {0, 1, 1.5}));
}

TEST(Masks, ASlidingWindowCountsTheTokenItself) {
  EXPECT_TRUE(close(means({.queries = 4, .keys = 4, .sliding = 2}), {1, 1.5, 2.5, 3.5}));
  EXPECT_TRUE(close(means({.queries = 4, .keys = 4, .sliding = 1}), {1, 2, 3, 4}));
}

TEST(Masks, ABandReachesBothWays) {
  EXPECT_TRUE(close(means({.queries = 5, .keys = 5, .band = {{2, 1}}}), {1.5, 2, 2.5, 3.5, 4}));
}

TEST(Masks, TheWidestWindowsDoNotOverflow) {
  const Index most = std::numeric_limits<Index>::max();
  EXPECT_TRUE(close(means({.queries = 2, .keys = 5, .sliding = most}), {2.5, 3}));
  EXPECT_TRUE(close(means({.queries = 2, .keys = 5, .band = {{most, most}}}), {3, 3}));
}

TEST(Masks, GoByIndexNotByPosition) {
  EXPECT_TRUE(close(means({.queries = 4, .keys = 4, .sliding = 2, .key_ids = {90, 7, 7, 0}}),
                    {1, 1.5, 2.5, 3.5}));
}

TEST(Masks, EveryWindowAcrossTileEdges) {
  for (Index window = 1; window <= 200; ++window) {
    for (const Index queries : {2, 150}) {
      Vector expected;
      for (Index last = 201 - queries; last <= 200; ++last)
        expected.push_back(double(last + std::max<Index>(1, last - window + 1)) / 2);
      ASSERT_TRUE(close(means({.queries = queries, .keys = 200, .sliding = window}), expected))
          << queries << " queries, window " << window;
    }
  }
}

TEST(Masks, ARowThatSeesNoKeyIsZeroWithALogSumExpOfMinusInfinity) {
  for (const Index queries : {1, 70}) {
    const Call call{.queries = queries, .keys = 1500, .padding = std::vector<std::uint8_t>(1500)};
    const Problem<float> problem(call);
    for (const Entry<float>& entry : catalogue<float>(call)) {
      const Result<float> result = problem.fused(entry.encoding);
      EXPECT_TRUE(close(result.out, Tensor<float>(call.out_shape()), 0)) << entry.name;
      EXPECT_EQ(result.sums(), Vector(4 * queries, -infinity)) << entry.name;
    }
  }
}

// Poisons all that the middle query does not see, though its neighbours in the tile may.
void expect_hidden_keys_to_be_harmless(const Call& call, const Entry<float>& entry, double poison) {
  Problem<float> problem(call);
  const Result<float> clean = problem.fused(entry.encoding);
  const Index witness = call.queries / 2;
  for_each_row(call.k_shape(), [&](Index b, Index h, Index key) {
    if (call.sees(b, h, witness, key)) return;
    if (key % 3 != 0) problem.k.set(b, h, key, {poison});
    if (key % 3 != 1) problem.v.set(b, h, key, {poison});
  });
  EXPECT_TRUE(
      close(problem.fused(entry.encoding).out.tokens(witness, 1), clean.out.tokens(witness, 1)));
}

TEST(Masks, AHiddenKeyHasNoEffectWhateverItHolds) {
  for (const Index queries : {3, 70}) {
    const Call plain{.heads = 2, .key_heads = 2, .queries = queries, .keys = 150};
    for (const Entry<float>& entry : catalogue<float>(plain)) {
      for (const Variant& variant : variants(plain)) {
        for (const double poison : {not_a_number, infinity, 3e38}) {
          SCOPED_TRACE(testing::Message() << entry.name << ", " << variant.name << ", " << poison
                                          << ", " << queries << " queries");
          expect_hidden_keys_to_be_harmless(variant.call, entry, poison);
        }
      }
    }
  }
}

TEST(Masks, TheReferenceIgnoresHiddenKeysToo) {
  Problem<float> problem({.queries = 2, .keys = 3, .padding = {1, 0, 1}});
  problem.k.set(0, 0, 1, {not_a_number});
  problem.v.set(0, 1, 1, {not_a_number});
  EXPECT_TRUE(close(problem.reference(pe::NoEncoding{}), problem.expected(formula::none)));
}

TEST(Masks, AVisibleNaNIsNotSwallowed) {
  for (const Index queries : {1, 70}) {
    Problem<float> problem({.queries = queries, .keys = 150, .causal = true});
    problem.k.set(0, 0, 5, {not_a_number});
    problem.v.set(0, 1, 5, {not_a_number});
    for (const float x : problem.fused(pe::NoEncoding{}).out.data) ASSERT_TRUE(std::isnan(x));
  }
}

TEST(Masks, ANaNInAPartlyHiddenTileReachesOnlyTheQueriesThatSeeIt) {
  for (const Index queries : {3, 20}) {
    Problem<float> problem({.queries = queries, .keys = 20, .causal = true});
    problem.v.set(0, 0, 19, {not_a_number});
    const Tensor<float> out = problem.fused(pe::NoEncoding{}).out;
    for_each_row(out.shape, [&](Index b, Index h, Index t) {
      EXPECT_EQ(std::isnan(*out.row(b, h, t)), h < 2 && t == queries - 1);
    });
  }
}

TEST(Masks, LeftPaddingEqualsTheUnpaddedSequence) {
  const Index tokens = 40, padding = 130;  // The first tile of keys is wholly hidden.
  const Call bare{.queries = tokens, .keys = tokens, .causal = true};
  Call call{.queries = padding + tokens, .keys = padding + tokens, .causal = true};
  for (Index t = 0; t < call.keys; ++t) {
    call.padding.push_back(t >= padding);
    call.key_ids.push_back(std::max<Position>(t - padding, 0));
  }
  const Problem<float> padded(call);
  Problem<float> unpadded(bare);
  unpadded.q = padded.q.tokens(padding, tokens);
  unpadded.k = padded.k.tokens(padding, tokens);
  unpadded.v = padded.v.tokens(padding, tokens);
  for (const Entry<float>& entry : catalogue<float>(bare))
    EXPECT_TRUE(close(padded.fused(entry.encoding).out.tokens(padding, tokens),
                      unpadded.expected(entry.formula).out))
        << entry.name;
}

}  // namespace test::masks_test

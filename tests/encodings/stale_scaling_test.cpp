// Scalings whose frequencies depend on the tokens in use.
#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::stale_scaling_test {

pe::Rope<float> long_rope(Position tokens) {
  const pe::scaling::LongRope scaling{.trained_length = 2,
                                      .tokens = tokens,
                                      .short_factor = {1},
                                      .long_factor = {4},
                                      .attention_factor = 1};
  return {2, pe::Pairing::halves, {.scaling = scaling}};
}

pe::Rope<float> dynamic(Position tokens) {
  return {
      4,
      pe::Pairing::halves,
      {.scaling = pe::scaling::DynamicNtk{.factor = 2, .trained_length = 16, .tokens = tokens}}};
}

TEST(StaleScaling, TheLargestPositionCountsAndNotTheSpan) {
  const Problem<float> problem({.queries = 8, .keys = 8, .dim = 4, .key_start = 5000});
  Tensor<float> k = problem.k;
  const pe::Positions late = pe::Positions::starting_at(5000);
  for (const Position tokens : {10, 5007}) {
    EXPECT_REFUSED("span 5008 tokens", problem.fused(dynamic(tokens)));
    EXPECT_REFUSED("span 5008 tokens", problem.fused(pe::ReRope<float>(dynamic(tokens), 4)));
    EXPECT_REFUSED("span 5008 tokens", pe::encode_keys(k.view(), dynamic(tokens), late));
  }
  // The base grows by (2 x 5008 / 16 - 1)^(4 / 2).
  EXPECT_TRUE(close(problem.fused(dynamic(5008)),
                    problem.expected(formula::rope({formula::frequencies(4, 1e4 * 625 * 625)}))));
}

class ThreeTokens : public testing::Test {
 protected:
  const Tensor<float> q = token({1, 0}), v{{.tokens = 3, .dim = 1}, {0, 1, 0}};
  Tensor<float> k{{.tokens = 3, .dim = 2}, {1, 0}}, out = token({0});
  // The weight of the middle key, at distances of 2, 1 and 0 quarter radians.
  const Vector right{0.339640};
};

TEST_F(ThreeTokens, AKvCacheTakesThemUnderAnyLengthAndAttendsUnderTheRightOne) {
  pe::KvCache<float> cache(k.shape, {.value_dim = 1});
  for (Index t = 0; t < 3; ++t)
    cache.append(k.view().tokens(t, 1), v.view().tokens(t, 1), long_rope(2));
  EXPECT_REFUSED("span 3 tokens", pe::attention(q.view(), cache, out.view(), long_rope(2)));
  pe::attention(q.view(), cache, out.view(), long_rope(3), {.scale = 1});
  EXPECT_TRUE(close(out, right, 1e-6));
}

TEST_F(ThreeTokens, TheCallersOwnCacheSaysWhenItsKeysWereEncoded) {
  const auto attend = [&](const pe::Rope<float>& rope, Position encoded_at) {
    pe::attention(q.view(), k.view(), v.view(), out.view(), rope,
                  {.scale = 1, .keys_encoded = true, .keys_encoded_at = encoded_at});
  };
  pe::encode_keys(k.view(), long_rope(3));
  EXPECT_REFUSED("encoded at 2 tokens", attend(long_rope(3), 2));
  attend(long_rope(900), 3);
  EXPECT_TRUE(close(out, right, 1e-6));
}

TEST(StaleScaling, DynamicNtkChangesWithEachTokenPastItsTrainedLength) {
  const Problem<float> problem({.queries = 1, .keys = 8, .dim = 4});
  const auto attend = [&](Position now, Position then) {
    problem.fused(dynamic(now), {.keys_encoded = true, .keys_encoded_at = then});
  };
  EXPECT_NO_THROW(attend(16, 8));
  EXPECT_NO_THROW(attend(20, 20));
  EXPECT_REFUSED("encoded at 19 tokens", attend(20, 19));
  EXPECT_REFUSED("encoded at 20 tokens", attend(8, 20));
  EXPECT_REFUSED("but keys_encoded is not", problem.fused(dynamic(8), {.keys_encoded_at = 8}));
}

TEST(StaleScaling, AScalingThatTheSequenceHasOutgrownIsRefused) {
  const auto encode = [](const pe::Scaling& scaling, Index tokens) {
    Tensor<float> k({1, 1, tokens, 4});
    pe::encode_keys(k.view(), pe::Rope<float>(4, pe::Pairing::halves, {.scaling = scaling}));
  };
  const pe::scaling::DynamicNtk dynamic{.factor = 2, .trained_length = 16, .tokens = 10};
  EXPECT_NO_THROW(encode(dynamic, 16));
  EXPECT_REFUSED("tokens in use", encode(dynamic, 17));
  pe::scaling::LongRope phi{4, 16, 10, {1, 1}, {2, 2}};
  EXPECT_REFUSED("tokens in use", encode(phi, 17));
  phi.tokens = 17;
  EXPECT_NO_THROW(encode(phi, 100));
}

}  // namespace test::stale_scaling_test

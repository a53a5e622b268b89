// xPos: RoPE with a decay for each pair.
#include "support/probes.hpp"

namespace test::xpos_test {

using XPos = pe::XPos<float>;

double score_at(const XPos& encoding, Position query_at, Position key_at) {
  return score(encoding, {1, 2, 3, 4}, query_at, {0.5, -1, 0.25, 1}, key_at);
}

TEST(XPos, ScoresOfTorchscaleWhateverTheCentre) {
  for (const Position centre : {0, 700, 1'000'000}) {
    const XPos encoding(4, {.centre = centre});
    for (const auto& [back, expected] :
         {std::pair{0, 3.25}, {1, 2.27835}, {512, 0.411887}, {1024, -2.04268}})
      EXPECT_NEAR(score_at(encoding, centre + 300, centre + 300 - back), expected, six_digits);
  }
}

TEST(XPos, AttentionFollowsTheFormula) {
  for (const Index queries : {1, 70}) {
    const Problem<float> problem({.queries = queries, .keys = 140, .causal = true});
    const XPos encoding(16, {.scale_base = 64});
    const auto expected = problem.expected(formula::xpos(16, 64));
    EXPECT_TRUE(close(problem.fused(encoding), expected));
    EXPECT_TRUE(close(problem.reference(encoding), expected));
  }
}

TEST(XPos, EveryPositionIsRightOrRefused) {
  const XPos encoding(4);
  int refused = 0;
  for (Position at = -50'000; at <= 50'000; at += 1000) {
    if (refuses([&] { score_at(encoding, at, at - 1); }, "centre")) {
      ++refused;
      EXPECT_GT(std::abs(at), 8192);
    } else {
      EXPECT_NEAR(score_at(encoding, at, at - 1), 2.27835, six_digits) << at;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(XPos, AHiddenKeysFactorMayOverflow) {
  const pe::Interval allowed = XPos(16).allowed_positions();
  Problem<float> problem({.queries = 20, .keys = 20, .causal = true});
  for (Index t = 0; t < 20; ++t)
    problem.call.key_ids.push_back(t < 10 ? allowed.min + t : allowed.max - 19 + t);
  EXPECT_TRUE(close(problem.fused(XPos(16)), problem.expected(formula::xpos(16, 512))));
}

TEST(XPos, EncodingAHalfTensorIsRightOrRefused) {
  const Vector q{1, 2, 3, 4}, k{0.5, -1, 0.25, 1};
  const XPos encoding(4);
  for (const Position at : {-3000, 1, 3000}) {
    EXPECT_NEAR(dot(encoded_query<Eigen::half>(encoding, q, at).values(),
                    encoded_key<Eigen::half>(encoding, k, at - 1).values()),
                2.27835, 4 * tolerance<Eigen::half>);
  }
  EXPECT_REFUSED("overflow half", encoded_key<Eigen::half>(encoding, k, 5000));
  EXPECT_REFUSED("underflow half", encoded_query<Eigen::half>(encoding, q, 5000));
  EXPECT_REFUSED("underflow half", encoded_key<Eigen::half>(encoding, k, -20'000));
  EXPECT_REFUSED("overflow half", encoded_query<Eigen::half>(encoding, q, -5000));
  EXPECT_REFUSED("overflow float", encoded_key<float>(pe::XPos<double>(4), k, 50'000));
  EXPECT_REFUSED("underflow bfloat16",
                 encoded_query<Eigen::bfloat16>(pe::XPos<double>(4), q, 50'000));
}

TEST(XPos, RefusesBadParameters) {
  EXPECT_REFUSED("rotary width is 5", XPos(5));
  EXPECT_REFUSED("scale", XPos(4, {.scale_base = 0}));
}

}  // namespace test::xpos_test

// Self-Extend: RoPE on grouped positions outside a window.
#include "support/probes.hpp"

namespace test::self_extend_test {

pe::Rope<float> rope() { return {4, pe::Pairing::halves}; }

template <class Encoding>
double score_at(const Encoding& encoding, Position query_at, Position key_at) {
  return score(encoding, {1, 2, 3, 4}, query_at, {0.5, -1, 0.25, 1}, key_at, 0.5);
}

TEST(SelfExtend, ScoresOfTheAuthorsCode) {
  const pe::SelfExtend<float> encoding(rope(), 4, 2);
  for (const auto& [key_at, expected] :
       {std::pair{8, 0.382591}, {7, 1.18364}, {5, 1.9253}, {0, 1.26795}})
    EXPECT_NEAR(score_at(encoding, 11, key_at), expected, six_digits) << key_at;
}

TEST(SelfExtend, DistancesGrowByGroupsOutsideTheWindow) {
  const pe::SelfExtend<float> encoding(rope(), 4, 2);
  const std::vector<Position> distances{7, 7, 6, 6, 5, 5, 4, 4, 3, 2, 1, 0};
  for (Position key_at = 0; key_at < 12; ++key_at) {
    const double expected = score_at(rope(), distances[key_at], 0);
    EXPECT_NEAR(score_at(encoding, 11, key_at), expected, six_digits) << key_at;
    EXPECT_NEAR(score_at(encoding, 11 - 8, key_at - 8), expected, six_digits) << key_at - 8;
  }
}

TEST(SelfExtend, RefusesBadParameters) {
  EXPECT_REFUSED("group", pe::SelfExtend<float>(rope(), 4, 0));
  EXPECT_REFUSED("group", pe::SelfExtend<float>(rope(), 4, 3));
  EXPECT_REFUSED("window", pe::SelfExtend<float>(rope(), 0, 2));
}

}  // namespace test::self_extend_test

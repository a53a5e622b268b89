// T5's bucketed bias.
#include "support/probes.hpp"

namespace test::t5_test {

using enum pe::T5Direction;
using Indices = std::vector<Index>;

Indices buckets(const pe::T5Buckets& bucket_of, Indices distances) {
  for (Index& distance : distances) distance = bucket_of(distance);
  return distances;
}

// 24 + 24 ln(54 / 24) / ln(81 / 24) is exactly 40, as (54 / 24)^3 = (81 / 24)^2.
TEST(T5Buckets, AreExactWhereAFloatLogarithmFallsJustShort) {
  EXPECT_EQ(pe::T5Buckets(48, pe::T5Direction::causal, {.max_distance = 81})(-54), 40);
}

TEST(T5Buckets, MatchTransformers) {
  const pe::T5Buckets encoder(32, bidirectional, {.max_distance = 128}),
      decoder(32, causal, {.max_distance = 128});
  const Indices at{-1000, -91, -90, -64, -16, -12, -11, -8, -1, 0, 1, 8, 16, 91};
  EXPECT_EQ(buckets(encoder, at), (Indices{15, 15, 14, 14, 10, 9, 8, 8, 1, 0, 17, 24, 26, 31}));
  EXPECT_EQ(buckets(decoder, at), (Indices{31, 29, 29, 26, 16, 12, 11, 8, 1, 0, 0, 0, 0, 0}));
  const Indices edges{-7, -8, -15, -16, -31, -32, -63, -64, -127, -128};
  EXPECT_EQ(buckets(encoder, edges), (Indices{7, 8, 9, 10, 11, 12, 13, 14, 15, 15}));
  EXPECT_EQ(buckets(decoder, edges), (Indices{7, 8, 15, 16, 21, 21, 26, 26, 31, 31}));
}

TEST(T5Buckets, AreExactWhereLogarithmsRoundTheWrongWay) {
  EXPECT_EQ(buckets({48, causal, {81}}, {-53, -54}), (Indices{39, 40}));
  EXPECT_EQ(buckets({32, causal, {939}}, {-728, -729}), (Indices{30, 31}));
  EXPECT_EQ(buckets({24, causal, {889}}, {-621, -622}), (Indices{22, 23}));
  EXPECT_EQ(buckets({20, bidirectional, {160}}, {-9, -10, -19, -20, -79, -80}),
            (Indices{5, 6, 6, 7, 8, 9}));
}

TEST(T5Bias, EveryDistanceReadsItsBucket) {
  for (const pe::T5Direction direction : {causal, bidirectional}) {
    const pe::T5Bias<float> t5(numbered_rows(32, 1), direction);
    std::vector<Position> distances{-pe::max_position, pe::max_position};
    for (Position distance = -140; distance <= 140; ++distance) distances.push_back(distance);
    for (const Position distance : distances) {
      EXPECT_NEAR(score(t5, {0}, 0, {0}, distance),
                  double(formula::t5_bucket(distance, direction == causal)), 1e-4)
          << distance;
    }
  }
}

TEST(T5Bias, HonoursItsMaximumDistance) {
  const pe::T5Bias<float> t5(numbered_rows(32, 1), causal, {.max_distance = 939});
  EXPECT_NEAR(score(t5, {0}, 728, {0}, 0), 30, 1e-4);
  EXPECT_NEAR(score(t5, {0}, 729, {0}, 0), 31, 1e-4);
}

TEST(T5Bias, WorkedExample) {
  Problem<double> example = worked_example();
  example.call.scale = 1;
  const pe::T5Bias<double> t5(numbered_rows<double>(32, 1) / 10, bidirectional);
  EXPECT_TRUE(close(example.fused(t5).out.tokens(2, 1), {-0.614275, 0.824706}, six_digits));
}

TEST(T5Bias, RefusesBadInput) {
  EXPECT_REFUSED("buckets", pe::T5Buckets(1, causal, {.max_distance = 128}));
  EXPECT_REFUSED("buckets", pe::T5Buckets(3, bidirectional, {.max_distance = 128}));
  EXPECT_REFUSED("distance", pe::T5Buckets(32, causal, {.max_distance = 16}));
  const Problem<float> four_heads({.queries = 3, .keys = 3});
  EXPECT_REFUSED("heads", four_heads.fused(pe::T5Bias<float>(numbered_rows(32, 2), causal)));
}

}  // namespace test::t5_test

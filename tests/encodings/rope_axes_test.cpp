// RoPE over positions with several axes: M-RoPE and axial RoPE.
#include "support/probes.hpp"

namespace test::rope_axes_test {

using Rope = pe::Rope<double>;
using enum pe::Pairing;

// The angle by which each pair turns, read from the image of (1, 0).
Vector angles(const Rope& rope, const std::vector<Position>& at) {
  const Index pairs = std::ssize(rope.frequencies().values);
  Tensor<double> x({.tokens = 1, .dim = 2 * pairs});
  std::fill_n(x.data.begin(), pairs, 1);
  pe::encode_keys(x.view(), rope, pe::Positions::ids(at, {.axes = std::ssize(at)}));
  Vector result;
  for (Index m = 0; m < pairs; ++m) result.push_back(std::atan2(x.data[pairs + m], x.data[m]));
  return result;
}

Rope with_axes(Index width, const pe::RopeAxes& axes) { return {width, halves, {.axes = axes}}; }

TEST(MRope, SectionedAndInterleavedAngles) {
  EXPECT_TRUE(close(angles(with_axes(16, pe::RopeAxes::sectioned({4, 2, 2})), {1, 2, 3}),
                    {1, 0.316228, 0.1, 0.0316228, 0.02, 0.00632456, 0.003, 9.48683e-4},
                    six_decimals));
  EXPECT_TRUE(close(angles(with_axes(16, pe::RopeAxes::interleaved({4, 2, 2})), {1, 2, 3}),
                    {1, 0.632456, 0.3, 0.0316228, 0.02, 0.00948683, 0.001, 3.16228e-4},
                    six_decimals));
}

TEST(MRope, QwensSectionsGiveEachPairItsAxis) {
  const Vector frequency = formula::frequencies(128);
  const Vector blocks = angles(with_axes(128, pe::RopeAxes::sectioned({16, 24, 24})), {1, 2, 3});
  const Vector mixed = angles(with_axes(128, pe::RopeAxes::interleaved({24, 20, 20})), {1, 2, 3});
  for (int m = 0; m < 64; ++m) {
    EXPECT_NEAR(blocks[m] / frequency[m], 1 + int(m >= 16) + int(m >= 40), 1e-9) << m;
    EXPECT_NEAR(mixed[m] / frequency[m], m < 60 ? 1 + m % 3 : 1, 1e-9) << m;
  }
}

TEST(MRope, OnePositionServesEveryAxis) {
  const Rope rope = with_axes(16, pe::RopeAxes::interleaved({4, 2, 2}));
  Problem<double> problem({.queries = 20, .keys = 30});
  const Formula plain = formula::rope({formula::frequencies(16)});
  EXPECT_TRUE(close(problem.fused(rope), problem.expected(plain)));
  add_ids(problem.call, problem.random);
  EXPECT_TRUE(close(problem.fused(rope), problem.expected(plain)));
}

TEST(MRope, AttentionFollowsTheFormula) {
  const pe::Rope<float> rope(16, adjacent, {.axes = pe::RopeAxes::sectioned({3, 1, 4})});
  const Formula expected =
      formula::rope({formula::frequencies(16), true, 0, 1, {0, 0, 0, 1, 2, 2, 2, 2}});
  for (const Index queries : {1, 70}) {
    Problem<float> problem({.batch = 2, .queries = queries, .keys = 75, .causal = true, .axes = 3});
    problem.call.key_ids = wandering_ids(6, 75, problem.random);
    EXPECT_TRUE(close(problem.fused(rope), problem.expected(expected)));
    problem.call.query_ids = wandering_ids(6, queries, problem.random);
    EXPECT_TRUE(close(problem.fused(rope), problem.expected(expected)));
    EXPECT_TRUE(close(problem.reference(rope), problem.expected(expected)));
  }
}

TEST(MRope, RefusesAxesThatDoNotFit) {
  EXPECT_REFUSED("cover 7 pairs, but there are 8",
                 with_axes(16, pe::RopeAxes::sectioned({4, 2, 1})));
  EXPECT_REFUSED("a section has -2 pairs", with_axes(16, pe::RopeAxes::sectioned({10, -2, 0})));
  EXPECT_REFUSED("axes", angles(with_axes(16, pe::RopeAxes::sectioned({4, 2, 2})), {1, 2}));
  EXPECT_REFUSED("axes", angles(Rope(16, halves), {1, 2, 3}));
}

TEST(AxialRope, FrequenciesRestartOnEachAxis) {
  EXPECT_TRUE(close(angles(pe::axial_rope<double>(8, halves, {.base = 1e4}), {2, 3}),
                    {2, 0.02, 3, 0.03}, six_decimals));
  EXPECT_REFUSED("axes", angles(pe::axial_rope<double>(8, halves), {2}));
  EXPECT_REFUSED("rotary width is 6", pe::axial_rope<double>(6, halves, {.base = 1e4}));
}

TEST(AxialRope, AttentionFollowsTheFormula) {
  Problem<float> problem({.queries = 81, .keys = 81, .dim = 8, .axes = 2});
  for (Index i = 0; i < 2 * 81; ++i) problem.call.key_ids.push_back(i < 81 ? i / 9 : i % 9);
  EXPECT_TRUE(
      close(problem.fused(pe::axial_rope<float>(8, halves, {.base = 100})),
            problem.expected(formula::rope({{1, 0.1, 1, 0.1}, false, 0, 1, {0, 0, 1, 1}}))));
}

}  // namespace test::rope_axes_test

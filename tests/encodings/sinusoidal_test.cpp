// Sinusoidal positions in their three layouts.
#include "support/probes.hpp"

namespace test::sinusoidal_test {

using enum pe::SinusoidalLayout;

Tensor<float> row(pe::SinusoidalLayout layout, Index dim, Position at) {
  return embedding(pe::Sinusoidal<float>(dim, {.layout = layout}), dim, at);
}

TEST(Sinusoidal, EvenWidths) {
  EXPECT_TRUE(close(row(interleaved, 6, 3),
                    {0.14112, -0.989992, 0.138798, 0.990321, 0.00646326, 0.999979}, six_decimals));
  EXPECT_TRUE(close(row(concatenated, 6, 3),
                    {0.14112, 0.138798, 0.00646326, -0.989992, 0.990321, 0.999979}, six_decimals));
  EXPECT_TRUE(close(row(endpoint, 6, 3), {0.14112, 0.0299955, 0.0003, -0.989992, 0.99955, 1},
                    six_decimals));
  EXPECT_TRUE(close(row(interleaved, 4, 1), {0.841471, 0.540302, 0.01, 0.99995}, six_decimals));
  EXPECT_TRUE(close(row(concatenated, 4, 1), {0.841471, 0.01, 0.540302, 0.99995}, six_decimals));
  EXPECT_TRUE(close(row(endpoint, 4, 1), {0.841471, 0.0001, 0.540302, 1}, six_decimals));
}

TEST(Sinusoidal, AnOffsetMovesEveryPosition) {
  EXPECT_TRUE(close(embedding(pe::Sinusoidal<float>(6, {.layout = endpoint, .offset = 2}), 6, 1),
                    {0.14112, 0.0299955, 0.0003, -0.989992, 0.99955, 1}, six_decimals));
  EXPECT_REFUSED("the offset is -1", pe::Sinusoidal<float>(6, {.offset = -1}));
}

TEST(Sinusoidal, OddWidths) {
  EXPECT_TRUE(close(row(interleaved, 5, 3), {0.14112, -0.989992, 0.0752853, 0.997162, 0.00189287},
                    six_decimals));
  EXPECT_TRUE(close(row(concatenated, 5, 3), {0.14112, 0.0752853, 0.00189287, -0.989992, 0.997162},
                    six_decimals));
  EXPECT_TRUE(close(row(endpoint, 5, 3), {0.14112, 0.0003, -0.989992, 1, 0}, six_decimals));
  EXPECT_TRUE(close(row(interleaved, 1, 3), Vector{0.14112}, six_decimals));
}

TEST(Sinusoidal, AddsToItsInputAndWritesNothingPastAnOddWidth) {
  Tensor<float> buffer = token({1, 1, 1, 1, 1, 7});
  pe::embed(pe::head_major(buffer.data.data(), {.tokens = 1, .dim = 5}), pe::Sinusoidal<float>(5),
            pe::Positions::starting_at(1));
  EXPECT_TRUE(close(buffer, {1.841471, 1.540302, 1.025116, 1.999685, 1.000631, 7}, six_decimals));
}

TEST(Sinusoidal, EveryRowOfALongBatchFollowsTheFormula) {
  Tensor<double> x({.batch = 2, .tokens = 300, .dim = 37}), expected = x;
  for_each_row(x.shape, [&](Index b, Index h, Index t) {
    for (Index d = 0; d < 37; ++d) {
      const double angle = double(t - 20) * std::pow(500, -double(d - d % 2) / 37);
      expected.row(b, h, t)[d] = d % 2 == 0 ? std::sin(angle) : std::cos(angle);
    }
  });
  pe::embed(x.view(), pe::Sinusoidal<double>(37, {.base = 500}), pe::Positions::starting_at(-20));
  EXPECT_TRUE(close(x, expected));
}

TEST(Sinusoidal, WideModels) {
  Vector expected(768);
  const Vector frequencies = formula::frequencies(768);
  for (int m = 0; m < 384; ++m) {
    expected[m] = std::sin(5000 * frequencies[m]);
    expected[384 + m] = std::cos(5000 * frequencies[m]);
  }
  EXPECT_TRUE(close(row(concatenated, 768, 5000), expected, 1e-6));
}

TEST(Sinusoidal, RefusesBadInput) {
  EXPECT_REFUSED("the width is -4", pe::Sinusoidal<float>(-4));
  EXPECT_REFUSED("the width is 3", pe::Sinusoidal<float>(3, {.layout = endpoint}));
  for (const double base : {0.0, -1.0, infinity, not_a_number})
    EXPECT_REFUSED("base", pe::Sinusoidal<float>(8, {.base = base}));
  EXPECT_REFUSED("tokens have width 6", embedding(pe::Sinusoidal<float>(8), 6, 0));
}

}  // namespace test::sinusoidal_test

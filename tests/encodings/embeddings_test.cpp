// Resampled tables, 2-D sinusoids and convolutional positions (tools/fixtures/embeddings.py).
#include <posenc/check_encoding.hpp>

#include "experiments/support/safetensors.hpp"
#include "support/refusals.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::embeddings_test {

using pe::Resampling;

const support::Safetensors& fixture() {
  static const support::Safetensors file(POSENC_FIXTURES "/embeddings.safetensors");
  return file;
}

Vector resampled(const Vector& table, pe::PatchGrid from, pe::PatchGrid to, Resampling method,
                 double offset = 0) {
  const auto column = Eigen::VectorXd::Map(table.data(), std::ssize(table));
  return row_by_row(pe::resample_table(column, from, to, method, {offset}));
}

TEST(Resampling, EachModelsWayOnFourValues) {
  const auto to_three = [](Resampling method, double offset = 0) {
    return resampled({1, 2, 4, 8}, {1, 4}, {1, 3}, method, offset);
  };
  EXPECT_TRUE(close(to_three(Resampling::cubic), {1.1088, 2.71875, 7.46065}, 1e-5));
  EXPECT_TRUE(close(to_three(Resampling::cubic, 0.1), {1.09613, 2.63802, 7.07495}, 1e-5));
  EXPECT_TRUE(close(to_three(Resampling::cubic_antialiased), {1.13272, 2.8944, 7.12586}, 1e-5));
  EXPECT_TRUE(close(to_three(Resampling::linear_antialiased), {1.3, 3, 6.8}, 1e-12));
  EXPECT_TRUE(close(to_three(Resampling::linear_corners), {1, 3, 8}, 1e-12));
  EXPECT_EQ(resampled({5, 2, 4, 8}, {4, 1}, {1, 1}, Resampling::linear_corners), Vector{5});
  EXPECT_EQ(resampled({1, 2, 4, 8}, {2, 2}, {2, 2}, Resampling::cubic, 0.1), (Vector{1, 2, 4, 8}));
}

TEST(Resampling, GridsWithAndWithoutAClassRow) {
  EXPECT_TRUE(close(resampled({9, 0, 1, 2, 3}, {2, 2, 1}, {2, 3, 1}, Resampling::cubic),
                    {9, -0.086806, 0.5, 1.086805, 1.913195, 2.5, 3.086806}, 1e-6));
  const auto halved = [](Resampling method) {
    return resampled({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, {4, 4}, {2, 2},
                     method);
  };
  EXPECT_TRUE(close(halved(Resampling::cubic), {2.03125, 4.21875, 10.78125, 12.96875}, 1e-6));
  EXPECT_TRUE(close(halved(Resampling::linear), {2.5, 4.5, 10.5, 12.5}, 1e-6));
  EXPECT_TRUE(close(halved(Resampling::linear_antialiased),
                    {3.571429, 5.142857, 9.857143, 11.428571}, 1e-6));
}

TEST(Resampling, MatchesPyTorchWithItsGradient) {
  const auto expect = [](const std::string& name, Resampling method, double offset = 0) {
    const pe::PatchGrid from{11, 4}, to{3, 9};
    const auto result =
        pe::resample_table(fixture().matrix<float>("table"), from, to, method, {offset});
    const auto d_table = pe::resample_table_backward(fixture().matrix<float>("d_result"), from, to,
                                                     method, {offset});
    EXPECT_TRUE(close(row_by_row(result), fixture().values<double>(name + ".result"), 1e-6))
        << name;
    EXPECT_TRUE(close(row_by_row(d_table), fixture().values<double>(name + ".d_table"), 1e-6))
        << name;
  };
  expect("cubic", Resampling::cubic);
  expect("cubic_offset", Resampling::cubic, 0.1);
  expect("cubic_antialiased", Resampling::cubic_antialiased);
  expect("linear", Resampling::linear);
  expect("linear_antialiased", Resampling::linear_antialiased);
  expect("linear_corners", Resampling::linear_corners);
}

TEST(Resampling, RefusesGridsThatDoNotFit) {
  const Vector five(5);
  EXPECT_REFUSED("has 5 rows, but a grid of 2 x 2",
                 resampled(five, {2, 2}, {3, 3}, Resampling::cubic));
  EXPECT_REFUSED("prefixes of 1 and 0", resampled(five, {2, 2, 1}, {3, 3}, Resampling::cubic));
  EXPECT_REFUSED("the grid is 0 x 3", resampled(five, {1, 5}, {0, 3}, Resampling::cubic));
  EXPECT_REFUSED("the offset is", resampled(five, {1, 5}, {1, 3}, Resampling::cubic, -3));
}

Tensor<float> sinusoids(Index dim, pe::PatchGrid grid, pe::GridLayout layout) {
  Tensor<float> x({.tokens = grid.tokens(), .dim = dim});
  const std::vector<Position> ids = pe::grid_ids(grid);
  pe::embed(x.view(), pe::GridSinusoidal<float>(dim, grid, layout),
            pe::Positions::ids(ids, {.axes = 2}));
  return x;
}

TEST(GridSinusoidal, MatchesEachModelsLayout) {
  EXPECT_TRUE(close(sinusoids(8, {3, 4}, pe::GridLayout::detr).tokens(6, 1),
                    {-0.866025, -0.500001, 0.0418756, 0.999123, -1, 0, 0.0471064, 0.99889}, 2e-6));
  EXPECT_TRUE(close(sinusoids(24, {5, 7}, pe::GridLayout::rows_first),
                    fixture().values<double>("rt_detr"), 1e-6));
  EXPECT_TRUE(close(sinusoids(24, {6, 6, 1}, pe::GridLayout::columns_first),
                    fixture().values<double>("mae"), 1e-6));
}

TEST(GridSinusoidal, PassesItsCheckAndRefusesOtherPositions) {
  const pe::GridSinusoidal<float> encoding(16, {3, 4, 1}, pe::GridLayout::detr);
  EXPECT_TRUE(pe::check_encoding(encoding, {.tokens = 20}).passed());
  Tensor<float> x({.tokens = 13, .dim = 16});
  EXPECT_REFUSED("such as grid_ids gives", pe::embed(x.view(), encoding));
  const std::vector<Position> turned = pe::grid_ids({4, 3, 1});
  EXPECT_REFUSED("the position 3 is outside",
                 pe::embed(x.view(), encoding, pe::Positions::ids(turned, {.axes = 2})));
  EXPECT_REFUSED("multiple of 4", pe::GridSinusoidal<float>(6, {3, 4}, pe::GridLayout::detr));
}

pe::PositionalConvolution<float> convolution(const std::string& name) {
  return {fixture().matrix<float>(name + ".direction"),
          fixture().matrix<float>(name + ".magnitude"), fixture().matrix<float>(name + ".bias")};
}

TEST(PositionalConvolution, MatchesTransformersWithEvenAndOddTaps) {
  for (const std::string name : {"32_taps", "7_taps"}) {
    Tensor<float> x({.tokens = 110, .dim = 15}, fixture().values<double>(name + ".x"));
    convolution(name).add_to(x.view());
    EXPECT_TRUE(close(x, fixture().values<double>(name + ".embedded"), 1e-5)) << name;
  }
}

TEST(PositionalConvolution, KeepsToEachSequenceAndLeavesPaddingAlone) {
  const Vector frames = fixture().values<double>("32_taps.x");
  const std::vector<int> offsets{0, 110, 110, 220}, lengths{110, 110};
  const auto expect_each = [&](pe::Shape shape, pe::Sequences sequences, Index second) {
    Tensor<float> x(shape, 1e9);
    for (const Index first : {Index{0}, second})
      std::copy(frames.begin(), frames.end(), &x.data[15 * first]);
    convolution("32_taps").add_to(x.view(), {sequences, on_threads(3)});
    for (const Index first : {Index{0}, second}) {
      EXPECT_TRUE(close(Vector(&x.data[15 * first], &x.data[15 * (first + 110)]),
                        fixture().values<double>("32_taps.embedded"), 1e-5));
    }
    EXPECT_EQ(x.data.back(), 1e9F);
  };
  expect_each({1, 1, 222, 15}, pe::Sequences::packed(offsets), 110);
  expect_each({2, 1, 113, 15}, pe::Sequences::padded(lengths), 113);
}

TEST(PositionalConvolution, RefusesWhatDoesNotFit) {
  using Matrix = Eigen::MatrixXf;
  using Convolution = pe::PositionalConvolution<float>;
  EXPECT_REFUSED("for 3 taps",
                 Convolution(Matrix::Ones(4, 8), Matrix::Ones(3, 1), Matrix::Ones(4, 1)));
  EXPECT_REFUSED("and 3 biases",
                 Convolution(Matrix::Ones(4, 8), Matrix::Ones(4, 1), Matrix::Ones(3, 1)));
  EXPECT_REFUSED("norm of a tap",
                 Convolution(Matrix::Zero(4, 8), Matrix::Ones(4, 1), Matrix::Ones(4, 1)));
  Tensor<float> x({.tokens = 5, .dim = 16});
  EXPECT_REFUSED("x has the shape", convolution("7_taps").add_to(x.view()));
}

}  // namespace test::embeddings_test

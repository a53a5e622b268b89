// Attention with every tensor in half or bfloat16.
#include "support/catalogue.hpp"
#include "support/probes.hpp"

namespace test::narrow_types_test {

using Eigen::bfloat16;

template <class T>
void expect_one_rounding(const Call& call) {
  const Problem<T> problem(call);
  pe::AttentionOptions in_floats = call.options();
  in_floats.products = pe::Products::floats();
  const Result<T> result = problem.fused(pe::NoEncoding{}, in_floats);
  const Result<double> expected = problem.expected(formula::none);
  EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}), expected)) << call;
  EXPECT_TRUE(close(result.out, expected.out)) << call;
  EXPECT_TRUE(close(result.sums(), expected.sums(), tolerance<float>)) << call;
}

TEST(NarrowTypes, OddWidthsCountsAndDiagonals) {
  for (const Index dim : {1, 2, 15, 31, 32, 33, 65, 130}) {
    const Call call{.heads = 2,
                    .key_heads = 1,
                    .queries = 13 + dim / 2,
                    .keys = 201 - dim,
                    .dim = dim,
                    .value_dim = 134 - dim,
                    .causal = true,
                    .diagonal = 131 - dim};
    expect_one_rounding<bfloat16>(call);
    expect_one_rounding<Eigen::half>(call);
  }
}

TEST(NarrowTypes, TheScaleIsNotRounded) {
  for (const double scale : {0.0, 1e-40, 1e-30, 0.123456, -0.7})
    expect_one_rounding<bfloat16>({.queries = 20, .keys = 33, .scale = scale});
}

TEST(NarrowTypes, EveryMaskHidesNaN) {
  const Call plain{.heads = 2, .queries = 67, .keys = 131, .dim = 9, .value_dim = 17};
  for (const Variant& variant : variants(plain)) {
    Problem<bfloat16> problem(variant.call);
    for_each_row(plain.k_shape(), [&](Index b, Index h, Index key) {
      if (variant.call.sees(b, h, 34, key)) return;
      problem.k.set(b, h, key, {not_a_number});
      problem.v.set(b, h, key, {key % 2 == 0 ? not_a_number : infinity});
    });
    EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}).out.tokens(34, 1),
                      problem.expected(formula::none).out.tokens(34, 1)))
        << variant.name;
  }
}

TEST(NarrowTypes, AFloatOutputGetsFloatAccuracy) {
  const Problem<bfloat16> problem({.queries = 70, .keys = 70});
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), problem.k.view(), problem.v.view(), out.view(), rope);
  EXPECT_TRUE(close(out, problem.expected(formula::rope({formula::frequencies(16)})).out));
}

TEST(NarrowTypes, EncodingThatOverflowsIsRefusedWithNothingWritten) {
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  for (const Index tokens : {2, 200}) {
    Tensor<Eigen::half> x({1, 2, tokens, 16}, 1);
    x.set(0, 1, tokens - 1, {6e4});
    const Tensor<Eigen::half> before = x;
    EXPECT_REFUSED("in head 1", pe::encode_keys(x.view(), rope));
    EXPECT_REFUSED("overflow half", pe::encode_queries(x.view(), rope));
    EXPECT_REFUSED("overflow half", pe::shift_keys(x.view(), rope, 1));
    EXPECT_TRUE(same_bits(x, before));
  }
  const pe::Absolute<float> table(Eigen::MatrixXf::Constant(1, 2, 7e4));
  EXPECT_REFUSED("overflow half", embedding<Eigen::half>(table, 2, 0));
}

TEST(NarrowTypes, TinyValuesJunkAndTheLargestHalfAreEncoded) {
  const pe::Rope<float> rope(2, pe::Pairing::halves);
  const auto encoded = [&](const Vector& raw, Position at) {
    return encoded_key<Eigen::half>(rope, raw, at).values();
  };
  EXPECT_EQ(encoded({65504, 0}, 0), (Vector{65504, 0}));
  EXPECT_TRUE(close(encoded({1e-6, 0}, 1), {1e-6 * std::cos(1), 1e-6 * std::sin(1)}, 6e-8));
  EXPECT_TRUE(close(encoded({1, 0}, 355), {-1, std::sin(355)}, 6e-8));  // The sine is -3e-5.
  EXPECT_EQ(encoded({infinity, 1}, 1), (Vector{infinity, infinity}));
}

}  // namespace test::narrow_types_test

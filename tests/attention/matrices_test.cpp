// The call on Eigen matrices, and views of them.
#include "support/probes.hpp"
#include "support/refusals.hpp"

namespace test::matrices_test {

// Tokens x (heads * dim), column-major.
Eigen::MatrixXf matrix(const Tensor<float>& x) {
  Eigen::MatrixXf result(x.shape.tokens, x.shape.heads * x.shape.dim);
  for_each_row(x.shape, [&](Index b, Index h, Index t) {
    for (Index d = 0; d < x.shape.dim; ++d) result(t, h * x.shape.dim + d) = x.row(b, h, t)[d];
  });
  return result;
}

Vector elements(const Eigen::MatrixXf& m) { return {m.data(), m.data() + m.size()}; }

class Matrices : public testing::Test {
 protected:
  const Problem<float> problem{{.queries = 9, .keys = 12, .value_dim = 5, .causal = true}};
  const pe::AttentionOptions options = problem.call.options();
  const pe::Alibi<float> alibi{4};
  const Eigen::MatrixXf q = matrix(problem.q), k = matrix(problem.k), v = matrix(problem.v);
  const Vector expected = elements(matrix(problem.expected(formula::alibi(4)).out.cast<float>()));

  testing::AssertionResult is_right(const Eigen::MatrixXf& out) const {
    return close(elements(out), expected, tolerance<float>);
  }
};

TEST_F(Matrices, EitherStorageOrder) {
  const pe::RowMatrix<float> row_q = q, row_k = k, row_v = v;
  EXPECT_TRUE(is_right(pe::attention(q, k, v, 4, alibi, options)));
  EXPECT_TRUE(is_right(pe::attention(row_q, row_k, row_v, 4, alibi, options)));
  EXPECT_TRUE(is_right(pe::attention(row_q, k, row_v, 4, alibi, options)));
}

TEST_F(Matrices, BlocksAndExpressions) {
  pe::RowMatrix<float> packed(12, 32 + 10);
  packed << k, v;
  const Eigen::MatrixXf halved = q / 2;
  EXPECT_TRUE(is_right(
      pe::attention(halved * 2, packed.leftCols(32), packed.rightCols(10), 4, alibi, options)));

  const pe::RowMatrix<float> row_q = q;
  pe::RowMatrix<float> out(9, 20);
  pe::attention(pe::view(row_q, 4), pe::view(packed.leftCols(32), 2),
                pe::view(packed.rightCols(10), 2), pe::view(out, 4), alibi, options);
  EXPECT_TRUE(is_right(out));
}

TEST_F(Matrices, EncodingInPlaceInEitherStorageOrder) {
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  Tensor<float> turned = problem.k;
  for_each_row(turned.shape, [&](Index b, Index h, Index t) {
    Vector row = turned.values(b, h, t);
    formula::Rotation{formula::frequencies(16)}.turn(row, double(t));
    turned.set(b, h, t, row);
  });
  Eigen::MatrixXf by_columns = k, embedded = k;
  pe::RowMatrix<float> by_rows = k;
  pe::encode_keys(by_columns, 2, rope);
  pe::encode_queries(by_rows, 2, rope);
  EXPECT_TRUE(close(elements(by_columns), elements(matrix(turned)), 1e-6));
  EXPECT_TRUE(close(elements(by_rows), elements(matrix(turned)), 1e-6));
  pe::embed(embedded, pe::Absolute<float>(-k));
  EXPECT_EQ(elements(embedded), Vector(k.size()));
}

TEST_F(Matrices, TheOutputMayBeColumnsBesideTheInputs) {
  pe::RowMatrix<float> packed(9, 64 + 20);
  packed.leftCols(64) = q;
  pe::attention(pe::view(packed.leftCols(64), 4), problem.k.view(), problem.v.view(),
                pe::view(packed.rightCols(20), 4), alibi, options);
  EXPECT_TRUE(is_right(packed.rightCols(20)));
  EXPECT_REFUSED("overlap",
                 pe::attention(pe::view(packed.leftCols(64), 4), problem.k.view(), problem.v.view(),
                               pe::view(packed.middleCols(63, 20), 4), alibi, options));
}

TEST_F(Matrices, NoTokens) {
  const Eigen::MatrixXf none(0, 64), zeros = Eigen::MatrixXf::Zero(9, 64);
  EXPECT_EQ(pe::attention(none, k, v, 4, alibi, options).rows(), 0);
  EXPECT_EQ(elements(pe::attention(q, none, none, 4, alibi, options)), elements(zeros));
}

TEST_F(Matrices, RefusesHeadsThatDoNotDivideTheColumns) {
  EXPECT_REFUSED("heads", pe::attention(q, k, v, 3, alibi, options));
  EXPECT_REFUSED("heads", pe::attention(q, k, v, 0, alibi, options));
  const Eigen::MatrixXf ragged = k.leftCols(31), empty(9, 0);
  EXPECT_REFUSED("the 31 columns of k", pe::attention(q, ragged, v, 4, alibi, options));
  EXPECT_REFUSED("columns of k do not divide into heads of width 0",
                 pe::attention(empty, k, v, 4, alibi, options));
}

TEST(EigenArguments, EigenVectorsServeAsArrays) {
  const Tensor<float> zeros({1, 1, 3, 2}), v({1, 1, 3, 1}, {1, 2, 4});
  Tensor<float> out({1, 1, 1, 1});
  Eigen::VectorXf log_sum_exp(1);
  const Eigen::VectorX<Position> ids{{5, 6, 8}};
  const Eigen::ArrayX<bool> visible{{true, false, true}};
  pe::attention(zeros.view().tokens(0, 1), zeros.view(), v.view(), out.view(),
                pe::Alibi<float>(Vector{std::log(2.0)}),
                {.mask = pe::Mask::padding(visible),
                 .key_positions = pe::Positions::ids(ids),
                 .log_sum_exp = log_sum_exp});
  EXPECT_TRUE(close(out, {(1 / 8.0 + 4) / (1 / 8.0 + 1)}));
  EXPECT_NEAR(log_sum_exp[0], std::log(1 / 8.0 + 1), 1e-6);
  static_assert(!std::is_convertible_v<Eigen::VectorXf, pe::ConstReals>);
  static_assert(std::is_convertible_v<pe::Reals, pe::ConstReals>);
}

TEST(EigenArguments, ABatchSliceStartsAtItsSequence) {
  const Tensor<float> x({3, 1, 1, 2}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(*x.view().batch(1, 2).row(1, 0, 0), 4);
  EXPECT_REFUSED("sequences", x.view().batch(2, 2));
}

TEST(EigenArguments, AMapWithAStrideOfZeroRepeatsItsRow) {
  const pe::RowMatrix<float> q{{1, 0, 0, 2}, {0, 3, 0, 0}, {0, 0, 5, 1}};
  const Eigen::Map<const pe::RowMatrix<float>, 0, Eigen::OuterStride<>> repeated(
      q.data(), 3, 4, Eigen::OuterStride<>(0));
  // Equal keys weigh all values alike.
  EXPECT_TRUE(pe::attention(q, repeated, q, 1, pe::NoEncoding{})
                  .isApprox(q.colwise().mean().replicate(3, 1)));
}

}  // namespace test::matrices_test

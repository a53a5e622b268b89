// Learned absolute positions: which row each token reads.
#include "support/probes.hpp"

namespace test::absolute_test {

Tensor<float> rows_read(const pe::Absolute<float>& encoding, Index tokens,
                        const pe::Positions& positions = {}) {
  Tensor<float> x({.tokens = tokens, .dim = 1});
  pe::embed(x.view(), encoding, positions);
  return x;
}

TEST(Absolute, AddsItsRowToEachTokenOfEachSequence) {
  Random random(1);
  const Eigen::MatrixXd table = random_matrix(9, 19, random);  // Column-major.
  const auto raw = random_tensor<double>({.batch = 2, .tokens = 9, .dim = 19}, random);
  Tensor<double> x = raw, expected = raw;
  for_each_row(x.shape, [&](Index b, Index h, Index t) {
    for (Index d = 0; d < 19; ++d) expected.row(b, h, t)[d] += table(t, d);
  });
  pe::embed(x.view(), pe::Absolute<double>(table), {});
  EXPECT_TRUE(close(x, expected, 0));
}

TEST(Absolute, BartCountsOnFromItsCacheWithAnOffsetOfTwo) {
  const pe::Absolute<float> bart(numbered_rows(12, 1), {.offset = 2});
  EXPECT_TRUE(close(rows_read(bart, 3, pe::Positions::starting_at(5)), {7, 8, 9}, 0));
}

TEST(Absolute, PaddingTokensReadTheRowBeforeTheOffset) {
  const pe::Absolute<float> encoding(numbered_rows(6, 1), {.offset = 2});
  const std::vector<Position> roberta{0, 1, 2, 3, -1, -1}, opt{-1, -1, 0, 1, 2};
  EXPECT_TRUE(close(rows_read(encoding, 6, pe::Positions::ids(roberta)), {2, 3, 4, 5, 1, 1}, 0));
  EXPECT_TRUE(close(rows_read(encoding, 5, pe::Positions::ids(opt)), {1, 1, 2, 3, 4}, 0));
}

TEST(Absolute, EachSequenceHasItsOwnIds) {
  const std::vector<Position> ids{0, 0, 1, 3, 4, 5};
  Tensor<float> x({.batch = 2, .tokens = 3, .dim = 1});
  pe::embed(x.view(), pe::Absolute<float>(numbered_rows(6, 1)), pe::Positions::ids(ids, {2}));
  EXPECT_TRUE(close(x, {0, 0, 1, 3, 4, 5}, 0));
}

TEST(Absolute, TheOffsetCountsAgainstTheTable) {
  for (const auto& [offset, most] : {std::pair{2, 512}, {4, 510}}) {
    const pe::Absolute<float> encoding(numbered_rows(514, 1), {.offset = offset});
    EXPECT_EQ(rows_read(encoding, most).data.back(), 513);
    Tensor<float> x({.tokens = most + 1, .dim = 1});
    EXPECT_REFUSED("the position " + std::to_string(most) + " is outside",
                   pe::embed(x.view(), encoding, {}));
    EXPECT_TRUE(same_bits(x, Tensor<float>(x.shape)));
  }
}

TEST(Absolute, RefusesBadInput) {
  const pe::Absolute<float> encoding(numbered_rows(6, 4));
  EXPECT_REFUSED("position -1 is outside", embedding(encoding, 4, -1));
  EXPECT_REFUSED("tokens have width 5", embedding(encoding, 5, 0));
  EXPECT_REFUSED("tokens have width 3", embedding(encoding, 3, 0));
}

TEST(Absolute, OwnsACopyOfItsTable) {
  pe::RowMatrix<float> table = numbered_rows(4, 1);
  const pe::Absolute<float> encoding(table);
  table.setZero();
  EXPECT_TRUE(close(rows_read(encoding, 4), {0, 1, 2, 3}, 0));
}

TEST(Absolute, LeavesAttentionAlone) {
  const Problem<float> problem({.queries = 9, .keys = 9});
  EXPECT_TRUE(close(problem.fused(pe::Absolute<float>(numbered_rows(4, 64))),
                    problem.expected(formula::none)));
}

}  // namespace test::absolute_test

// Shaw's relative position vectors.
#include "support/probes.hpp"

namespace test::shaw_test {

using Shaw = pe::Shaw<float>;

TEST(Shaw, WorkedExample) {
  const Problem<double> example = worked_example();
  const Eigen::MatrixXd keys{{0.1, 0}, {0.2, -0.2}, {0.3, -0.4}, {0.4, -0.6}};
  EXPECT_TRUE(close(example.fused(pe::Shaw<double>(2, 1, keys)).out.tokens(2, 1),
                    {0.14078, 0.545362}, six_digits));
  const Tensor<double> out = example.fused(worked_example_shaw()).out;
  EXPECT_TRUE(close(out.tokens(0, 1), {2.58283, -0.934222}, six_digits));
  EXPECT_TRUE(close(out.tokens(2, 1), {1.4614, 0.224745}, six_digits));
}

TEST(Shaw, RowZeroIsTheFarPastAndTheScaleReachesTheKeyTerm) {
  const Shaw shaw(2, 1, numbered_rows(4, 1));
  for (const auto& [distance, row] : {std::pair{-900, 0}, {-2, 0}, {-1, 1}, {0, 2}, {1, 3}, {9, 3}})
    EXPECT_NEAR(score(shaw, {1}, 50, {0}, 50 + distance, 0.5), 0.5 * row, 1e-6) << distance;
}

TEST(Shaw, ClipsNarrowerAndWiderThanATile) {
  for (const Index queries : {2, 150}) {
    Problem<float> problem(
        {.heads = 1, .key_heads = 1, .queries = queries, .keys = 200, .dim = 5, .value_dim = 3});
    for (const auto& [left, right] : {std::pair{0, 0}, {64, 8}, {1, 130}, {300, 300}}) {
      const Eigen::MatrixXd keys = random_matrix(left + right + 1, 5, problem.random);
      const Eigen::MatrixXd values = random_matrix(left + right + 1, 3, problem.random);
      EXPECT_TRUE(close(problem.fused(Shaw(left, right, keys, values)),
                        problem.expected(formula::shaw(left, right, keys, values))))
          << queries << " queries, clips " << left << " and " << right;
    }
  }
}

TEST(Shaw, RefusesTablesThatDoNotFit) {
  EXPECT_REFUSED("rows", Shaw(2, 1, numbered_rows(5, 16)));
  EXPECT_REFUSED("rows", Shaw(2, 1, numbered_rows(4, 16), numbered_rows(3, 16)));
  EXPECT_REFUSED("the clips are -1", Shaw(-1, 4, numbered_rows(4, 16)));
  const Problem<float> problem({.queries = 3, .keys = 3});
  EXPECT_REFUSED("key table has width 15", problem.fused(Shaw(2, 1, numbered_rows(4, 15))));
  EXPECT_REFUSED("value table has width 17",
                 problem.fused(Shaw(2, 1, numbered_rows(4, 16), numbered_rows(4, 17))));
  EXPECT_REFUSED("heads", problem.fused(Shaw(2, 1, numbered_rows(3 * 4, 16), {.heads = 3})));
}

}  // namespace test::shaw_test

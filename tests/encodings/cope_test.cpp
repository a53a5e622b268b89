// Counts of gates along a row of scores, where the catalogue's calls do not reach.
#include <posenc/check_encoding.hpp>

#include "support/means.hpp"
#include "support/refusals.hpp"
#include "support/training.hpp"

namespace test::cope_test {

Eigen::MatrixXd table_of(Index rows) {
  Random random(9);
  return random_matrix(rows, 16, random) / 8;
}

TEST(Cope, CountsByHalvesWhereEveryScoreIsZero) {
  // The keys' counts are 2, 1.5, 1 and 0.5, so their terms are ln 9, ln 6, ln 4 and ln 2.
  const pe::Cope<double> cope(Eigen::Vector3d(0, std::log(4), std::log(9)));
  Tensor<double> out = column<double>({0});
  pe::attention(column<double>({1}).view(), column<double>({0, 0, 0, 0}).view(),
                column<double>({1000, 100, 10, 1}).view(), out.view(), cope);
  EXPECT_TRUE(close(out, {9642.0 / 21}));
}

TEST(Cope, CountsThroughThousandsOfKeysWhoseGatesAreNearlyShut) {
  for (const Index queries : {1, 70}) {
    Call call{.heads = 2, .key_heads = 1, .queries = queries, .keys = 4500, .causal = true};
    call.bias.emplace(pe::Shape{1, 1, 1, call.keys}, Vector{-6, -7, -infinity, -5});
    const Eigen::MatrixXd table = table_of(40);
    const Problem<float> problem(call);
    EXPECT_TRUE(
        close(problem.fused(pe::Cope<float>(table)), problem.expected(formula::cope(table))));
  }
}

TEST(Cope, GatesSeeABiasThatSoftmaxIgnores) {
  const Eigen::MatrixXd table = table_of(12);
  for (const double bias : {1e4, -1e4}) {
    for (const Index queries : {2, 40}) {
      Call call{.queries = queries, .keys = 50, .causal = true};
      call.bias.emplace(pe::Shape{1, 1, 1, call.keys}, bias);
      const Problem<float> problem(call);
      EXPECT_TRUE(
          close(problem.fused(pe::Cope<float>(table)), problem.expected(formula::cope(table))));
    }
  }
}

TEST(Cope, ABiasLearnsThroughTheGates) {
  for (const Index rows : {1, 5, 90}) {
    for (const pe::Shape shape : {pe::Shape{1, 1, 70, 200}, pe::Shape{1, 4, 70, 200}}) {
      Call call{.queries = 70, .keys = 200, .causal = true, .dropout = {0.25, 1}};
      Random random(2);
      add_bias(call, shape, random);
      EXPECT_TRUE(
          matches_finite_differences(Problem<double>(call), pe::Cope<double>(table_of(rows))));
    }
  }
}

TEST(Cope, DraftsAndForksCountOnlyTheirOwnPast) {
  const Eigen::MatrixXd table = table_of(700);
  const pe::Cope<double> cope(table);
  constexpr Index prompt = 1100;
  const std::vector<std::int64_t> parents{-1, -1, 0, 1};
  Call call{.queries = 4, .keys = prompt + 4, .allowed_shape = {1, 1, 4, prompt + 4}};
  call.allowed.resize(4 * call.keys, true);
  for (Index draft = 0; draft < 4; ++draft) {
    for (Index other = 0; other < 4; ++other)
      call.allowed[draft * call.keys + prompt + other] = other == draft || other == parents[draft];
  }
  const Problem<double> problem(call);
  pe::PagedKvCache<double> pool({1, 2, 2048, 16});
  pool.append(only(0, prompt), problem.k.view().tokens(0, prompt),
              problem.v.view().tokens(0, prompt), cope);
  pool.fork(0, 1);
  Tensor<double> q({1, 4, 8, 16}), out = q;
  for (const Index id : {0, 1}) {
    pool.append(only(id, 4), problem.k.view().tokens(prompt, 4), problem.v.view().tokens(prompt, 4),
                cope, {.parents = parents});
  }
  for_each_row(q.shape,
               [&](Index b, Index h, Index t) { q.set(b, h, t, problem.q.values(b, h, t % 4)); });
  pe::attention(q.view(), pool, {{0, 4}, {1, 4}}, out.view(), cope);
  EXPECT_TRUE(close(out.tokens(4, 4), problem.expected(formula::cope(table)).out));
}

// Each head has its own rows and a steeper gate, and a table by distance comes first.
struct SteepCounts {
  using Scalar = double;
  static constexpr pe::Stage stages =
      pe::Stage::key_vectors | pe::Stage::tables | pe::Stage::backward;

  pe::TableList<double> tables() { return {&table}; }
  void add_key_vectors(pe::DistanceVectors<double>& vectors) const {
    vectors.add(table, {-3, 2});
    if (vectors.head() > 0)
      vectors.add_by_count(table, {.rows = 20, .slope = 1.5, .offset = -1},
                           {.first_row = 20 * vectors.head()});
  }

  pe::Table<double> table{table_of(80)};
};

TEST(Cope, AUsersOwnCountPassesItsCheck) {
  const pe::CheckReport report = pe::check_encoding(SteepCounts(), {.tokens = 130});
  EXPECT_TRUE(report.passed()) << report;
}

TEST(Cope, RefusesWhatItCannotCount) {
  const Problem<double> problem({.queries = 3, .keys = 5});
  const pe::Cope<double> cope(table_of(4));
  EXPECT_REFUSED("cannot be a shard", problem.fused(cope, {.diagonal = 5}));
  EXPECT_REFUSED("only one table", problem.fused(pe::Compose(cope, cope)));
  EXPECT_REFUSED("has width 8", problem.fused(pe::Cope<double>(table_of(4).leftCols(8))));
  EXPECT_REFUSED("is empty", pe::Cope<double>(table_of(0)));
}

}  // namespace test::cope_test

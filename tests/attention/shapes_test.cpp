// The kernels change their ways with the numbers of queries, heads and keys, and with the layout.
// These tests stand on both sides of each such change.
#include "support/catalogue.hpp"
#include "support/routes.hpp"

namespace test::shapes_test {

template <class T>
void expect_formula_for_every_number_of_queries(Index group) {
  for (Index queries = 1; queries <= 66; ++queries) {
    const Problem<T> problem({.heads = group,
                              .key_heads = 1,
                              .queries = queries,
                              .keys = 120 + queries % 13,
                              .dim = 4 + 2 * (queries % 11),
                              .value_dim = 1 + queries % 19,
                              .causal = true});
    const auto entries = catalogue<ComputeOf<T>>(problem.call);
    const auto& entry = entries[std::size_t(queries + group) % entries.size()];
    EXPECT_TRUE(close(problem.fused(entry.encoding), problem.reference(entry.encoding)))
        << entry.name << ", " << problem.call;
  }
}

TEST(Shapes, EveryNumberOfQueriesOnACache) {
  expect_formula_for_every_number_of_queries<float>(1);
  expect_formula_for_every_number_of_queries<Eigen::half>(3);
  expect_formula_for_every_number_of_queries<double>(2);
}

TEST(Shapes, ManyRowsUnderEveryMaskByEveryRoute) {
  const Call plain{
      .heads = 3, .key_heads = 1, .queries = 14, .keys = 300, .dim = 8, .value_dim = 5};
  const std::vector<Variant> calls = variants(plain);
  const auto entries = catalogue<float>(plain);
  for (std::size_t i = 0; i < std::max(calls.size(), entries.size()); ++i) {
    const Problem<float> problem(calls[i % calls.size()].call);
    const Entry<float>& entry = entries[i % entries.size()];
    const Result<double> expected = problem.expected(entry.formula);
    for (const Route route : routes) {
      EXPECT_TRUE(close(Router(problem, entry.encoding).by(route), expected))
          << route << ", " << entry.name << ", " << calls[i % calls.size()].name;
    }
  }
}

TEST(Shapes, AGroupTooLargeForOneTaskOverSeveralChunks) {
  Call call{.heads = 11,
            .key_heads = 1,
            .queries = 25,
            .keys = 2200,
            .dim = 4,
            .value_dim = 3,
            .causal = true};
  Random random(1);
  add_sinks(call, random);
  const Problem<float> problem(call);
  const pe::Alibi<float> alibi(11);
  EXPECT_TRUE(close(problem.fused(alibi), problem.reference(alibi)));
}

TEST(Shapes, LatentAttentionsWidths) {
  const Problem<Eigen::half> problem(
      {.heads = 16, .key_heads = 1, .queries = 1, .keys = 101, .dim = 576, .value_dim = 512});
  const Entry<float> plain = catalogue<float>(problem.call).front();
  EXPECT_TRUE(close(problem.fused(plain.encoding), problem.expected(plain.formula)));
}

TEST(Shapes, JunkInALaterTokenReachesOnlyTheQueriesThatSeeIt) {
  for (const Index queries : {2, 20}) {
    const Problem<float> clean({.queries = queries, .keys = 200, .causal = true});
    Problem<float> soiled = clean;
    soiled.v.set(0, 0, 199, {not_a_number});
    soiled.k.set(0, 1, 199, {not_a_number});
    const Result<float> expected = clean.fused(pe::NoEncoding{});
    const Result<float> actual = soiled.fused(pe::NoEncoding{});
    for_each_row(clean.call.out_shape(), [&](Index b, Index h, Index query) {
      if (query == queries - 1) {
        EXPECT_TRUE(std::isnan(*actual.out.row(b, h, query)));
      } else {
        EXPECT_TRUE(close(actual.out.values(b, h, query), expected.out.values(b, h, query), 1e-6));
      }
    });
  }
}

TEST(Shapes, ADistanceTableLongerThanATile) {
  const Problem<float> problem({.heads = 2, .queries = 9, .keys = 2500, .dim = 4, .value_dim = 4});
  const Eigen::MatrixXf table = Eigen::MatrixXf::Random(2404, 4);
  const pe::Shaw<float> shaw(2400, 3, table, -table);
  EXPECT_TRUE(close(problem.fused(shaw), problem.reference(shaw)));
}

// One thread and two take whole heads of this batch, while sixteen share each head's tiles.
TEST(Shapes, EncodersBatchesGiveTheSameBitsInAnyLayoutOnAnyThreads) {
  for (const Index tokens : {16, 49, 65, 197}) {
    const Problem<float> problem(
        {.batch = 5, .queries = tokens, .keys = tokens, .dim = 32, .value_dim = 48});
    const pe::Rope<float> rope(32, pe::Pairing::halves);
    const auto expect_same = [&](const auto& encoding) {
      const Result<float> expected = problem.fused(encoding, {.executor = pe::Executor::serial()});
      EXPECT_TRUE(close(expected, problem.reference(encoding))) << tokens;
      const auto turned = [](const Tensor<float>& x) {
        std::vector<float> values(x.data.size());
        const pe::View<float> view = pe::token_major(values.data(), x.shape);
        for_each_row(x.shape, [&](Index b, Index h, Index t) {
          std::copy_n(x.row(b, h, t), x.shape.dim, view.row(b, h, t));
        });
        return values;
      };
      const auto q = turned(problem.q), k = turned(problem.k), v = turned(problem.v);
      for (const Index threads : {1, 2, 16}) {
        const pe::Executor in_turn{threads, [](Index count, const pe::Job& job) {
                                     for (Index i = 0; i < count; ++i) job(i);
                                   }};
        std::vector<float> out(expected.out.data.size());
        pe::attention(
            pe::token_major(q.data(), problem.q.shape), pe::token_major(k.data(), problem.k.shape),
            pe::token_major(v.data(), problem.v.shape),
            pe::token_major(out.data(), expected.out.shape), encoding, {.executor = in_turn});
        EXPECT_TRUE(out == turned(expected.out)) << tokens << " tokens, " << threads << " threads";
      }
    };
    expect_same(pe::NoEncoding{});
    expect_same(rope);
  }
}

TEST(Shapes, AWorkspaceForACacheServesItAtEveryLength) {
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  for (const Index queries : {13, 64, 65}) {
    for (const Index threads : {1, 2, 5}) {
      const Problem<float> step({.heads = 16, .key_heads = 8, .queries = queries, .keys = queries});
      Tensor<float> out(step.call.out_shape());
      pe::KvCache<Eigen::half> cache({.heads = 8, .tokens = 1200, .dim = 16});
      pe::AttentionOptions options{.mask = pe::Mask::sliding(1100)};
      options.executor = {threads, [](Index count, const pe::Job& job) {
                            for (Index i = 0; i < count; ++i) job(i);
                          }};
      pe::Workspace workspace(pe::workspace_size(step.q.view(), cache, rope, options));
      const std::size_t planned = workspace.size();
      options.workspace = &workspace;
      for (Index steps = 1; cache.size() + queries <= cache.capacity(); ++steps) {
        cache.append(step.k.view(), step.v.view(), rope);
        if (steps % 8 == 1) pe::attention(step.q.view(), cache, out.view(), rope, options);
      }
      EXPECT_EQ(workspace.size(), planned) << queries << " queries, " << threads << " threads";
    }
  }
}

// A token's waves come from a base that its neighbours share, which must not show in its bits.
TEST(Shapes, ATokenIsEncodedAlikeAloneAndAmongOthers) {
  const auto expect_alike = [](const auto& encoding, Position start) {
    Random random(1);
    Tensor<float> together = random_tensor<float>({.heads = 2, .tokens = 100, .dim = 150}, random);
    Tensor<float> alone = together;
    pe::encode_keys(together.view(), encoding, pe::Positions::starting_at(start));
    for (Index token = 0; token < 100; ++token)
      pe::encode_keys(alone.view().tokens(token, 1), encoding,
                      pe::Positions::starting_at(start + token));
    EXPECT_TRUE(together.data == alone.data) << start;
  };
  for (const Position start : {Position{-45}, pe::max_position - 100}) {
    expect_alike(pe::Rope<float>(150, pe::Pairing::halves), start);
    expect_alike(pe::XPos<float>(150, {.centre = start + 40}), start);
  }
}

}  // namespace test::shapes_test

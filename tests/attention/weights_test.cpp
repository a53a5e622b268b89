// attention_weights.
#include "support/catalogue.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"
#include "support/threads.hpp"

namespace test::weights_test {

template <class Encoding>
Tensor<float> weights_of(const Problem<float>& problem, const Encoding& encoding,
                         const pe::AttentionOptions& options,
                         const pe::WeightsOptions& choice = {}) {
  const Call& call = problem.call;
  Tensor<float> weights({call.batch, choice.heads ? choice.heads.size() : call.heads,
                         choice.queries ? choice.queries.size() : call.queries, call.keys},
                        not_a_number);
  pe::attention_weights(problem.q.view(), problem.k.view(), weights.view(), encoding, options,
                        choice);
  return weights;
}

Tensor<double> expected_weights(const Problem<float>& problem, const Formula& formula) {
  Tensor<double> weights = problem.expected_scores(formula);
  const Vector sums = problem.expected(formula).log_sum_exp;
  for (std::size_t i = 0; i < weights.data.size(); ++i) {
    double& x = weights.data[i];
    x = x == -infinity ? 0 : std::exp(x - sums[i / problem.call.keys]);
  }
  return weights;
}

void expect_formula(const Call& call, const Entry<float>& entry) {
  const Problem<float> problem(call);
  EXPECT_TRUE(close(weights_of(problem, entry.encoding, call.options()),
                    expected_weights(problem, entry.formula)))
      << entry.name;
  EXPECT_TRUE(close(weights_of(problem, entry.encoding, call.options(), {.scores = true}),
                    problem.expected_scores(entry.formula)))
      << entry.name;
}

TEST(Weights, FollowTheFormulas) {
  const Call plain{
      .heads = 2, .key_heads = 1, .queries = 67, .keys = 103, .dim = 8, .value_dim = 4};
  const std::vector<Variant> all = variants(plain);
  std::size_t next = 0;
  for (const Entry<float>& entry : catalogue<float>(plain))
    expect_formula(all[next++ % all.size()].call, entry);
  Call biased = all[1].call;
  Random random(1);
  add_bias(biased, {1, 2, 67, 103}, random);
  for (const Entry<float>& entry : catalogue<float>(biased, Kind::fitted))
    expect_formula(entry.call, entry);
}

TEST(Weights, StayAccurateWhenAllKeysAreFarAway) {
  Call call{.queries = 3, .keys = 300, .key_start = 0, .query_start = 1'000'000};
  call.diagonal = 0;  // So the farthest keys come first, and the origin moves.
  const Problem<float> problem(call);
  EXPECT_TRUE(close(weights_of(problem, pe::Alibi<float>(4), call.options()),
                    expected_weights(problem, formula::alibi(4))));
}

TEST(Weights, OfChosenHeadsAndQueries) {
  const Problem<float> problem({.batch = 2, .queries = 90, .keys = 120, .causal = true});
  const Entry<float> entry = entry_named<float>(problem.call, "rope, stepped scale and alibi");
  const std::vector<int> heads{3, 0, 3};
  std::vector<std::int64_t> queries{89, 4, 4};
  for (int query = 5; query < 80; ++query) queries.push_back(query);
  pe::AttentionOptions options = problem.call.options();
  options.executor = on_threads(3);
  const Tensor<float> chosen = weights_of(problem, entry.encoding, options, {heads, queries});
  const Tensor<double> all = expected_weights(problem, entry.formula);
  for_each_row(chosen.shape, [&](Index b, Index h, Index t) {
    EXPECT_TRUE(
        close(chosen.values(b, h, t), all.values(b, heads[h], queries[t]), tolerance<float>));
  });
}

TEST(Weights, EqualTheReferencesInARaggedBatchWithDropout) {
  const Problem<float> problem({.queries = 80, .keys = 100, .causal = true, .dropout = {0.5, 1}});
  const std::vector<int> query_offsets{0, 3, 3, 73}, key_offsets{0, 10, 15, 95};
  pe::AttentionOptions options = problem.call.options();
  options.query_sequences = pe::Sequences::packed(query_offsets);
  options.key_sequences = pe::Sequences::packed(key_offsets);
  const pe::Alibi<float> alibi(4);
  // With an identity matrix for its values, attention gives its weights.
  Tensor<float> identity({1, 2, 100, 100}), expected(problem.call.weights_shape());
  for_each_row(identity.shape, [&](Index, Index h, Index t) { identity.row(0, h, t)[t] = 1; });
  pe::reference_attention(problem.q.view(), problem.k.view(), identity.view(), expected.view(),
                          alibi, options);
  EXPECT_TRUE(close(weights_of(problem, alibi, options), expected));
  const Tensor<float> scores = weights_of(problem, alibi, options, {.scores = true});
  EXPECT_EQ(scores.row(0, 1, 0)[10], -infinity);
  EXPECT_EQ(scores.row(0, 1, 79)[94], -infinity);
}

TEST(Weights, OverBothCaches) {
  const Problem<float> problem({.queries = 2, .keys = 70, .causal = true});
  const Entry<float> rope = entry_named<float>(problem.call, "rope");
  const Tensor<double> expected = expected_weights(problem, rope.formula);
  Tensor<Eigen::half> weights(expected.shape, not_a_number);
  pe::KvCache<float> cache(problem.k.shape);
  cache.append(problem.k.view(), problem.v.view(), rope.encoding);
  pe::attention_weights(problem.q.view(), cache, weights.view(), rope.encoding,
                        problem.call.options());
  EXPECT_TRUE(close(weights, expected));

  pe::PagedKvCache<float> paged({1, 2, 96, 16}, {.page_size = 16});
  const pe::Chunk prompt[] = {{5, 70}}, step[] = {{6, 1}, {5, 1}};
  paged.append(prompt, problem.k.view(), problem.v.view(), rope.encoding);
  paged.fork(5, 6);
  paged.truncate(6, 69);
  weights = Tensor<Eigen::half>(expected.shape, not_a_number);
  pe::attention_weights(problem.q.view(), paged, step, weights.view(), rope.encoding);
  EXPECT_TRUE(close(weights, expected));
}

TEST(Weights, RefuseWhatDoesNotFit) {
  const Problem<float> problem({.queries = 3, .keys = 5});
  const std::vector<int> four{4}, negative{-1};
  EXPECT_REFUSED("head 4 is chosen", weights_of(problem, pe::NoEncoding{}, {}, {.heads = four}));
  EXPECT_REFUSED("query -1 is chosen",
                 weights_of(problem, pe::NoEncoding{}, {}, {.queries = negative}));
  Tensor<float> wrong({1, 4, 3, 4});
  EXPECT_REFUSED("weights has the shape", pe::attention_weights(problem.q.view(), problem.k.view(),
                                                                wrong.view(), pe::NoEncoding{}));
}

}  // namespace test::weights_test

// Biases so large that a float holds none of the products beside them: far keys under ALiBi, closed
// forget gates, and dense biases of -1e9. Every kernel must still be right to 1e-5.
#include "support/catalogue.hpp"
#include "support/refusals.hpp"
#include "support/routes.hpp"
#include "support/training.hpp"

namespace test::large_bias_test {

constexpr double allowed = 1e-5;

Call small_call(Index queries, Index keys) {
  return {.heads = 2, .key_heads = 1, .queries = queries, .keys = keys, .dim = 8, .value_dim = 4};
}

const Vector slopes{0.7, 0.003};

void alibi(Meeting& m) { m.bias -= slopes[m.head] * double(std::abs(m.distance())); }

// Every second query lies far from all the keys, on either side of them.
Call with_far_queries(Call call, Position far) {
  for (Index key = 0; key < call.keys; ++key) call.key_ids.push_back(key);
  for (Index query = 0; query < call.queries; ++query)
    call.query_ids.push_back(query % 2 == 0 ? query : query % 4 == 1 ? far + query : -far);
  return call;
}

Tensor<double> expected_weights(const Problem<float>& problem, const Formula& formula) {
  Tensor<double> weights = problem.expected_scores(formula);
  const Vector log_sums = problem.expected(formula).log_sum_exp;
  for (std::size_t i = 0; i < weights.data.size(); ++i) {
    if (double& x = weights.data[i]; x > -infinity) {
      x = std::exp(x - log_sums[i / problem.call.keys]);
    } else {
      x = 0;
    }
  }
  return weights;
}

// The gradients of q, k and v for one KV head, from the weights and the chain rule. They hold where
// the encoding only adds a bias.
Vector expected_gradients(const Problem<float>& problem, const Formula& formula,
                          const Tensor<float>& d_out) {
  const Call& call = problem.call;
  const Tensor<double> weights = expected_weights(problem, formula);
  const Tensor<double> out = problem.expected(formula).out;
  Derivatives<double> d{Tensor<double>(call.q_shape()),
                        Tensor<double>(call.k_shape()),
                        Tensor<double>(call.v_shape()),
                        {}};
  for_each_row(call.q_shape(), [&](Index b, Index h, Index query) {
    const Vector g = d_out.values(b, h, query);
    for (Index key = 0; key < call.keys; ++key) {
      const double weight = weights.row(b, h, query)[key];
      const double d_product =
          weight / std::sqrt(double(call.dim)) *
          (dot(g, problem.v.values(b, 0, key)) - dot(g, out.values(b, h, query)));
      for (Index c = 0; c < call.value_dim; ++c) d.v.row(b, 0, key)[c] += weight * g[c];
      for (Index c = 0; c < call.dim; ++c) {
        d.q.row(b, h, query)[c] += d_product * problem.k.row(b, 0, key)[c];
        d.k.row(b, 0, key)[c] += d_product * problem.q.row(b, h, query)[c];
      }
    }
  });
  return d.all();
}

// `truth` has the same tensors and the same weights as `problem`, in a form that doubles can hold.
void expect_right_in_every_kernel(const Problem<float>& problem,
                                  const pe::AnyEncoding<float>& encoding, const Formula& formula,
                                  const Problem<float>& truth) {
  SCOPED_TRACE(testing::Message() << problem.call);
  const Tensor<double> expected = truth.expected(formula).out;
  for (const Route route : {Route::plain, Route::cache})
    EXPECT_TRUE(close(Router(problem, encoding).by(route).out, expected, allowed)) << route;
  EXPECT_TRUE(close(problem.reference(encoding).out, expected, allowed));

  Tensor<float> weights(problem.call.weights_shape());
  pe::attention_weights(problem.q.view(), problem.k.view(), weights.view(), encoding,
                        problem.call.options());
  EXPECT_TRUE(close(weights, expected_weights(truth, formula), allowed));

  const Tensor<float> d_out(problem.call.out_shape(), Vector{0.5, -0.25, 0.125});
  const Derivatives<float> d = backward(problem, encoding, d_out);
  EXPECT_TRUE(close(Derivatives<float>{d.q, d.k, d.v, {}}.all(),
                    expected_gradients(truth, formula, d_out), allowed));
}

void expect_right_in_every_kernel(const Call& call, const pe::AnyEncoding<float>& encoding,
                                  const Formula& formula) {
  const Problem<float> problem(call);
  expect_right_in_every_kernel(problem, encoding, formula, problem);
  EXPECT_TRUE(close(problem.fused(encoding), problem.expected(formula), allowed)) << call;
}

// Decoding in one chunk, decoding in three, and prefill.
const std::vector<Call> sizes{small_call(4, 300), small_call(2, 4200), small_call(70, 120)};

TEST(LargeBias, AFarQueryBesideANearOne) {
  for (const Call& call : sizes) {
    for (const Position far : {1'000, 1'000'000, 100'000'000})
      expect_right_in_every_kernel(with_far_queries(call, far), pe::Alibi<float>(slopes), alibi);
  }
}

TEST(LargeBias, AllQueriesFarFromTheKeys) {
  for (Call call : sizes) {
    call.query_start = 100'000'000;
    expect_right_in_every_kernel(call, pe::Alibi<float>(slopes), alibi);
  }
}

TEST(LargeBias, NearKeysThatAreHidden) {
  for (Call call : sizes) {
    for (Index key = 0; key < call.keys; ++key) {
      call.key_ids.push_back(key < 40 ? key : key + 100'000'000);
      call.padding.push_back(key < 40);
    }
    expect_right_in_every_kernel(call, pe::Alibi<float>(slopes), alibi);
  }
}

TEST(LargeBias, OneThatRisesWithDistance) {
  const auto rising = [](Index head, Position distance) {
    return slopes[head] * double(std::abs(distance));
  };
  for (const Call& call : sizes) {
    expect_right_in_every_kernel(with_far_queries(call, 1'000'000), pe::relative_bias(rising),
                                 [&](Meeting& m) { m.bias += rising(m.head, m.distance()); });
  }
}

TEST(LargeBias, AClosedGateBetweenAQueryAndAllThatItSees) {
  for (Call call : {small_call(4, 300), small_call(70, 120)}) {
    Random random(1);
    call.causal = true;
    call.key_data = random_log_gates({1, 2, call.keys, 1}, random);
    for (Index head = 0; head < 2; ++head) call.key_data->set(0, head, call.keys - 2, {-1e8});
    for (Index key = 0; key < call.keys; ++key) call.padding.push_back(key < call.keys - 2);
    expect_right_in_every_kernel(call, pe::Forgetting(), formula::forgetting);
  }
}

TEST(LargeBias, ManyClosedGatesBeforeTheKeysThatMatter) {
  for (Call call : {small_call(4, 300), small_call(70, 300)}) {
    call.causal = true;
    // The running sums reach 2e10, where a double holds these gates exactly and two floats do not.
    call.key_data = Tensor<double>({1, 2, call.keys, 1}, -26'215 * 0x1p-18);
    std::fill_n(call.key_data->data.begin(), 200, -1e8);
    const Problem<float> problem(call);
    EXPECT_TRUE(close(problem.fused(pe::Forgetting()).out,
                      problem.expected(formula::forgetting).out, allowed));
  }
}

TEST(LargeBias, AHugeDenseBiasOnAWholeRowChangesNothing) {
  for (const Call& plain : sizes) {
    for (const double huge : {-1e9, 1e9, -1e30, double{std::numeric_limits<float>::lowest()}}) {
      Call call = plain;
      call.bias = Tensor<double>({1, 1, call.queries, call.keys});
      call.bias->set(0, 0, call.queries - 1, {huge});
      expect_right_in_every_kernel(Problem<float>(call), pe::Alibi<float>(slopes), alibi,
                                   Problem<float>(plain));
    }
  }
}

TEST(LargeBias, ASinkAsLowAsTheFarKeysTakesItsShare) {
  for (Call call : sizes) {
    call.query_start = 1'000'000 + call.keys;
    call.sinks = {-700'000, -2'998};
    expect_right_in_every_kernel(call, pe::Alibi<float>(slopes), alibi);

    // The output is the keys' share times their mean, so a sink's gradient is -share <g, out>.
    const Problem<float> problem(call);
    const Result<double> expected = problem.expected(alibi);
    const Tensor<float> d_out(call.out_shape(), 0.25);
    Vector d_sinks(2);
    for_each_row(call.out_shape(), [&](Index, Index h, Index query) {
      d_sinks[h] -= std::exp(call.sinks[h] - expected.log_sum_exp[h * call.queries + query]) *
                    dot(d_out.values(0, h, query), expected.out.values(0, h, query));
    });
    const std::vector<float> found = backward(problem, pe::Alibi<float>(slopes), d_out).sinks;
    EXPECT_TRUE(close(Vector(found.begin(), found.end()), d_sinks, allowed));
  }
}

// The even and the odd keys, as two shards with log-sum-exps of type L.
template <class L>
struct Shards {
  explicit Shards(const Call& whole) : problem(whole) {
    for (int shard = 0; shard < 2; ++shard) {
      for (Index key = 0; key < whole.keys; ++key) flags[shard].push_back(key % 2 == shard);
      log_sums[shard].resize(2 * whole.queries);
      pe::attention(problem.q.view(), problem.k.view(), problem.v.view(), outs[shard].view(),
                    encoding, options(shard, log_sums[shard]));
    }
  }

  pe::AttentionOptions options(int shard, pe::Reals log_sum_exp) const {
    pe::AttentionOptions all = problem.call.options();
    all.mask = pe::Mask::padding(flags[shard]);
    all.log_sum_exp = log_sum_exp;
    return all;
  }

  void merge() { pe::merge(outs[0].view(), log_sums[0], outs[1].view(), log_sums[1]); }

  // The sum of the shards' gradients, once they are merged.
  Vector gradients(const Tensor<float>& d_out, pe::Reals log_sum_exp) const {
    Vector total;
    for (int shard = 0; shard < 2; ++shard) {
      Derivatives<float> d{problem.q, problem.k, problem.v, {}};
      pe::attention_backward(problem.q.view(), problem.k.view(), problem.v.view(), outs[0].view(),
                             d_out.view(), {.q = d.q.view(), .k = d.k.view(), .v = d.v.view()},
                             encoding, options(shard, log_sum_exp));
      const Vector part = d.all();
      total.resize(part.size());
      std::ranges::transform(total, part, total.begin(), std::plus());
    }
    return total;
  }

  const Problem<float> problem;
  const pe::Alibi<float> encoding{slopes};
  std::vector<std::uint8_t> flags[2];
  std::vector<L> log_sums[2];
  Tensor<float> outs[2] = {Tensor<float>(problem.call.out_shape()), outs[0]};
};

TEST(LargeBias, FarShardsMergeAndHaveGradientsWithDoubleLogSums) {
  for (const Call& call : sizes) {
    Shards<double> shards(with_far_queries(call, 100'000'000));
    shards.merge();
    EXPECT_TRUE(close(shards.outs[0], shards.problem.expected(alibi).out, allowed));
    const Tensor<float> d_out(call.out_shape(), Vector{0.5, -0.25, 0.125});
    EXPECT_TRUE(close(shards.gradients(d_out, shards.log_sums[0]),
                      expected_gradients(shards.problem, alibi, d_out), allowed));
  }
}

TEST(LargeBias, FarShardsAreRefusedWithFloatLogSums) {
  const Call call = with_far_queries(sizes[0], 1'000'000);
  Shards<float> coarse(call);
  const Tensor<float> before = coarse.outs[0];
  EXPECT_REFUSED("doubles", coarse.merge());
  EXPECT_TRUE(same_bits(coarse.outs[0], before));

  Shards<double> precise(call);
  precise.merge();
  std::vector<float> rounded(precise.log_sums[0].begin(), precise.log_sums[0].end());
  EXPECT_REFUSED("doubles", precise.gradients(before, rounded));
}

TEST(LargeBias, FloatLogSumsMergeWhereOnePartHasNoWeight) {
  Tensor<float> out({.tokens = 3, .dim = 1}, 1);
  const Tensor<float> other(out.shape, 5);
  std::vector<float> sums{2, -1e8F, -1e6F};
  const std::vector<float> other_sums{-1e8F, -1e6F, -1e6F - 30};
  pe::merge(out.view(), sums, other.view(), other_sums);
  EXPECT_TRUE(close(out, {1, 5, 1}, 1e-7));
}

TEST(LargeScores, AHugeBiasCommonToAllKeysDoesNotSwampTheProducts) {
  for (const Index queries : {1, 70}) {
    const Problem<float> problem({.queries = queries, .keys = 1300, .query_start = 1 << 30});
    EXPECT_TRUE(close(problem.fused(pe::Alibi<float>(4)), problem.expected(formula::alibi(4))));
  }
}

TEST(LargeScores, ALargeBiasThatFallsFromTileToTile) {
  const auto falling = [](Index /*head*/, Position distance) {
    return 40 + std::abs(double(distance) + 150) / 64;
  };
  for (const Index queries : {1, 70}) {
    const Problem<double> problem({.queries = queries, .keys = 700});
    EXPECT_TRUE(close(problem.fused(pe::relative_bias(falling)),
                      problem.expected([&](Meeting& m) { m.bias = falling(0, m.distance()); })));
    EXPECT_TRUE(matches_finite_differences(problem, pe::relative_bias(falling)));
  }
}

TEST(LargeScores, ScoresOfTenThousand) {
  for (const Index queries : {1, 70}) {
    for (const double scale : {1024.0, -1024.0}) {  // The products stay exact.
      Problem<float> problem({.queries = queries, .keys = 1300, .causal = true, .scale = scale});
      const Result<double> expected = problem.expected(formula::none);
      EXPECT_GT(*std::ranges::max_element(expected.log_sum_exp), 1e4);
      // A float score of 1e4 is rounded to 1e-3, and so is the ratio of two weights.
      EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}), expected, 4e-3)) << problem.call;
      problem.call.softcap = 2;
      EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}), problem.expected(formula::none)));
    }
  }
}

TEST(LargeScores, AllScoresFarBelowZeroOrBelowTheSink) {
  for (const Index queries : {1, 70}) {
    Problem<float> problem({.queries = queries, .keys = 200, .scale = 1});
    problem.q = Tensor<float>(problem.q.shape, 25);
    problem.k = Tensor<float>(problem.k.shape, -25);
    EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}), problem.expected(formula::none)));
    problem.call.sinks = {0, 1e4, -2e4, -infinity};
    EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}), problem.expected(formula::none)));
  }
}

}  // namespace test::large_bias_test

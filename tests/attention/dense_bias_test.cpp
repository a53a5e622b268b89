// AttentionOptions::bias.
#include "support/catalogue.hpp"
#include "support/means.hpp"
#include "support/refusals.hpp"
#include "support/routes.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::dense_bias_test {

// The call with a bias of each shape that it may have.
std::vector<Call> with_each_bias(const Call& plain) {
  Random random(plain.seed);
  std::vector<Call> calls(8, plain);
  for (int shared = 0; shared < 8; ++shared) {
    add_bias(calls[shared],
             {shared & 1 ? 1 : plain.batch, shared & 2 ? 1 : plain.heads,
              shared & 4 ? 1 : plain.queries, plain.keys},
             random);
  }
  return calls;
}

TEST(DenseBias, IsNotScaledAndFollowsSoftcap) {
  Call call{.heads = 1, .key_heads = 1, .queries = 1, .keys = 2, .dim = 1, .value_dim = 1};
  call.scale = 100;
  call.softcap = 1;
  call.bias = Tensor<double>(call.weights_shape(), Vector{std::log(3.0), 0});
  Problem<float> problem(call);
  problem.q.data = {1};
  problem.k.data = {1, 1};
  problem.v.data = {1, 0};
  EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}).out, {0.75}));
}

TEST(DenseBias, EveryShapeOnEveryRoute) {
  for (const Index queries : {2, 35}) {
    const Call plain{.batch = 2, .queries = queries, .keys = 117, .dim = 8, .causal = true};
    const auto entries = catalogue<float>(plain);
    std::size_t next = 0;
    for (const Call& call : with_each_bias(plain)) {
      const Problem<float> problem(call);
      for (const Entry<float>& entry : {entries[0], entries[next += 2]}) {
        const Result<double> expected = problem.expected(entry.formula);
        EXPECT_TRUE(close(problem.reference(entry.encoding), expected));
        for (const Route route : routes) {
          EXPECT_TRUE(close(Router(problem, entry.encoding).by(route), expected))
              << entry.name << ", " << route << ", bias " << call.bias->shape;
        }
      }
    }
  }
}

template <class T>
void expect_storage_type(Index queries, Index keys) {
  const Problem<float> problem(with_each_bias({.queries = queries, .keys = keys})[0]);
  const Tensor<T> stored = problem.call.bias->cast<T>();
  pe::AttentionOptions options = problem.call.options();
  options.bias = stored.view();
  EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}, options), problem.expected(formula::none)));
}

TEST(DenseBias, InEveryStorageType) {
  for (const auto& [queries, keys] : {std::pair{1, 2100}, {83, 224}, {80, 203}}) {
    expect_storage_type<float>(queries, keys);
    expect_storage_type<Eigen::half>(queries, keys);
    expect_storage_type<Eigen::bfloat16>(queries, keys);
  }
}

TEST(DenseBias, MinusInfinityHidesJunkAndWholeRows) {
  for (const Index queries : {2, 70}) {
    Call call{.queries = queries, .keys = 192};
    call.bias = Tensor<double>({1, 1, queries, 192}, 0.5);
    for (Index query = 0; query < queries; ++query) call.bias->row(0, 0, query)[100] = -infinity;
    call.bias->set(0, 0, 1, {-infinity});
    Problem<double> clean(call), dirty(call);
    for (auto* x : {&dirty.k, &dirty.v}) x->set(0, 1, 100, {not_a_number});
    EXPECT_TRUE(close(dirty.fused(pe::NoEncoding{}), clean.expected(formula::none)));
    const Tensor<double> d_out(call.out_shape(), Vector{1, -2, 0.5});
    EXPECT_TRUE(close(backward(dirty, pe::NoEncoding{}, d_out).all(),
                      backward(clean, pe::NoEncoding{}, d_out).all(), tolerance<double>));
  }
}

TEST(DenseBias, MinusInfinityHidesATokenThatOverflowedACache) {
  for (const Index queries : {1, 20}) {
    for (const bool in_key : {true, false}) {
      pe::KvCache<Eigen::half> cache({.tokens = 3, .dim = 1});
      cache.append(column({0, in_key ? 1e5 : 0, 0}).view(), column({1, in_key ? 9 : 1e5, 2}).view(),
                   pe::NoEncoding{});
      Tensor<float> bias({1, 1, queries, 3}, {0, -infinity, 0}), out = column(Vector(queries));
      const auto attend = [&] {
        pe::attention(column(Vector(queries)).view(), cache, out.view(), pe::NoEncoding{},
                      {.bias = bias.view()});
      };
      attend();
      EXPECT_TRUE(close(out, Vector(queries, 1.5)));
      bias.row(0, 0, queries - 1)[1] = -1e9;
      EXPECT_REFUSED("overflowed as it was stored", attend());
    }
  }
}

TEST(DenseBias, AnEncodingsMinusInfinityHidesJunkToo) {
  const auto window = pe::relative_bias(
      [](Index /*head*/, Position distance) { return distance < -100 ? -infinity : 0.0; });
  for (const Index queries : {2, 70}) {
    for (const Position step : {1, 2, 1000}) {
      Call call{.queries = queries, .keys = 200, .query_start = 130 * step};
      for (Index key = 0; key < 200; ++key) call.key_ids.push_back(key * step);
      Problem<float> clean(call), dirty(call);
      for (auto* x : {&dirty.k, &dirty.v}) x->set(0, 1, 20, {not_a_number});
      const auto expected =
          clean.expected([](Meeting& m) { m.bias = m.distance() < -100 ? -infinity : 0; });
      EXPECT_TRUE(close(dirty.fused(window), expected));
      EXPECT_TRUE(close(dirty.reference(window), expected));
      EXPECT_TRUE(close(backward(dirty, window, clean.q).all(),
                        backward(clean, window, clean.q).all(), tolerance<float>));
    }
  }
}

TEST(DenseBias, ALargeConstantChangesNoGradient) {
  const Call call = with_each_bias({.queries = 70, .keys = 101, .causal = true})[0];
  Call lowered = call;
  for (double& bias : lowered.bias->data) bias -= 2048;
  const Tensor<double> d_out(call.out_shape(), Vector{1, -2, 0.5});
  for (const Entry<double>& entry : catalogue<double>(call)) {
    EXPECT_TRUE(close(backward(Problem<double>(lowered), entry.encoding, d_out).all(),
                      backward(Problem<double>(call), entry.encoding, d_out).all(), 1e-10))
        << entry.name;
  }
}

TEST(DenseBias, TurnsSkippingOff) {
  Call call{.heads = 1, .key_heads = 1, .queries = 70, .keys = 1000, .causal = true};
  call.bias = Tensor<double>({1, 1, 1, 1000});
  call.bias->data[0] = 600;
  const Problem<double> problem(call);
  EXPECT_TRUE(close(problem.fused(pe::Alibi<double>(std::vector{0.5})),
                    problem.expected([](Meeting& m) { m.bias += 0.5 * double(m.distance()); })));
}

TEST(DenseBias, GradientIsSummedOverSharedAxes) {
  Call plain{.batch = 2, .queries = 70, .keys = 101, .dim = 4, .value_dim = 3, .softcap = 2};
  plain.sliding = 80;
  for (const Call& call : with_each_bias(plain)) {
    EXPECT_TRUE(matches_finite_differences(Problem<double>(call), pe::Alibi<double>(4)))
        << call.bias->shape;
  }
}

TEST(DenseBias, GradientFollowsARaggedLayout) {
  const std::vector<int> query_offsets{0, 3, 73}, key_offsets{0, 30, 110};
  for (const Index rows : {75, 1}) {
    Call call{.queries = 75, .keys = 113};
    Random random(1);
    add_bias(call, {1, 1, rows, 113}, random);
    Call masked = call;
    masked.allowed_shape = {1, 1, 75, 113};
    masked.allowed.resize(75 * 113);
    for (Index pair = 0; pair < 73 * 113; ++pair)
      masked.allowed[pair] = (pair / 113 < 3) == (pair % 113 < 30) && pair % 113 < 110;
    pe::AttentionOptions options = call.options();
    options.query_sequences = pe::Sequences::packed(query_offsets);
    options.key_sequences = pe::Sequences::packed(key_offsets);
    const Tensor<double> d_out(call.out_shape(), Vector{1, -2, 0.5});
    EXPECT_TRUE(close(backward(Problem<double>(call), pe::NoEncoding{}, d_out, options).all(),
                      backward(Problem<double>(masked), pe::NoEncoding{}, d_out).all(),
                      tolerance<double>));
  }
}

TEST(DenseBias, GradientHasTheSameBitsOnAnyThreads) {
  for (const Call& call : with_each_bias({.batch = 3, .queries = 140, .keys = 150})) {
    const Problem<float> problem(call);
    const Tensor<float> d_out(call.out_shape(), Vector{1, -2, 0.5});
    pe::AttentionOptions one = call.options(), three = one;
    one.executor = pe::Executor::serial();
    three.executor = on_threads(3);
    EXPECT_EQ(backward(problem, pe::NoEncoding{}, d_out, one).bias,
              backward(problem, pe::NoEncoding{}, d_out, three).bias);
  }
}

TEST(DenseBias, RefusesWhatDoesNotFit) {
  Problem<float> problem({.batch = 3, .queries = 5, .keys = 16});
  for (const pe::Shape shape :
       {pe::Shape{2, 4, 5, 16}, {3, 2, 5, 16}, {3, 4, 4, 16}, {3, 4, 5, 1}}) {
    problem.call.bias.emplace(shape);
    EXPECT_REFUSED("the bias has the shape", problem.fused(pe::NoEncoding{}));
  }
  Tensor<float> out(problem.call.out_shape());
  EXPECT_REFUSED("out overlaps bias",
                 pe::attention(problem.q.view(), problem.k.view(), problem.v.view(), out.view(),
                               pe::NoEncoding{}, {.bias = out.view()}));
  EXPECT_REFUSED("the call has no such input",
                 backward(problem, pe::NoEncoding{}, out, pe::AttentionOptions{}));
  pe::PagedKvCache<float> cache({1, 2, 64, 16});
  EXPECT_REFUSED("takes no dense bias", pe::attention(problem.q.view(), cache, {}, out.view(),
                                                      pe::NoEncoding{}, {.bias = out.view()}));
}

}  // namespace test::dense_bias_test

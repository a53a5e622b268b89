// A backward pass whose log-sum-exp belongs to another call is refused, and a sound one never is.
#include "support/refusals.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::backward_mismatch_test {

constexpr std::string_view cause = "log_sum_exp is not that of this call";

// A forward call, and the memory for a backward pass, in which every gradient starts as 7.
template <class T = float>
struct Pass {
  explicit Pass(const Call& call, const pe::AnyEncoding<float>& with = pe::NoEncoding{})
      : problem(call), encoding(with) {}

  void run() {
    pe::attention_backward(problem.q.view(), problem.k.view(), problem.v.view(), forward.out.view(),
                           forward.out.view(), into, encoding, options);
  }

  Vector gradients() const { return Derivatives<float>{dq, dk, dv, {}}.all(); }

  Problem<T> problem;
  pe::AnyEncoding<float> encoding;
  Result<T> forward = problem.fused(encoding);
  Tensor<float> dq{problem.q.shape, 7}, dk{problem.k.shape, 7}, dv{problem.v.shape, 7};
  pe::Gradients<float> into{.q = dq.view(), .k = dk.view(), .v = dv.view()};
  pe::AttentionOptions options = [this] {
    pe::AttentionOptions same = problem.call.options();
    same.log_sum_exp = forward.log_sum_exp;
    return same;
  }();
};

TEST(BackwardMismatch, AnotherMaskScaleEncodingOrLayerIsRefusedWithNothingWritten) {
  const Vector sinks(4, 3);
  const std::vector<std::function<void(Pass<>&)>> slips{
      [](Pass<>& pass) { pass.options.mask = pe::Mask::none(); },
      [](Pass<>& pass) { pass.options.scale = 0.3; },
      [](Pass<>& pass) { pass.options.softcap.reset(); },
      [&](Pass<>& pass) { pass.options.sinks = sinks; },
      [](Pass<>& pass) { pass.encoding = pe::Rope<float>(16, pe::Pairing::halves); },
      [](Pass<>& pass) { std::ranges::reverse(pass.forward.log_sum_exp); },
      [](Pass<>& pass) { std::ranges::fill(pass.forward.log_sum_exp, 0); },
      [](Pass<>& pass) { std::ranges::fill(pass.forward.log_sum_exp, -1e6); },
      [](Pass<>& pass) { std::ranges::fill(pass.forward.log_sum_exp, -infinity); }};
  for (const Index queries : {5, 60}) {
    for (const auto& slip : slips) {
      Pass pass({.queries = queries, .keys = queries, .causal = true, .softcap = 3});
      pass.options.executor = pe::Executor::serial();
      slip(pass);
      EXPECT_REFUSED(cause, pass.run()) << "slip " << &slip - slips.data();
      EXPECT_EQ(pass.gradients(), Vector(pass.gradients().size(), 7));
    }
  }
}

TEST(BackwardMismatch, ShowsInASingleWeightAndInLargeScores) {
  for (const double scale : {0.25, 200.0}) {
    Pass pass({.queries = 1, .keys = 1, .scale = scale});
    pass.forward.log_sum_exp[2] -= 0.1F;
    EXPECT_REFUSED("query 0 in head 2", pass.run());
  }
}

TEST(BackwardMismatch, OneFoundLateLeavesNaNAndAddsNothing) {
  for (const Index threads : {1, 3}) {
    Call call{.batch = 3, .queries = 70, .keys = 70, .causal = true, .sinks = {0, 1, 2, 3}};
    Random random(1);
    Pass pass(call, pe::T5Bias<float>(random_matrix(32, 4, random), pe::T5Direction::causal));
    pe::TableGradients<float> tables(pass.encoding);
    Vector d_sinks(4);
    pass.into.tables = &tables;
    pass.into.sinks = d_sinks;
    pass.options.executor = on_threads(threads);
    pass.forward.log_sum_exp[11 * 70] -= 1;
    EXPECT_REFUSED(cause, pass.run());
    EXPECT_TRUE(std::ranges::all_of(pass.gradients(), [](double x) { return std::isnan(x); }));
    EXPECT_EQ(row_by_row(tables[0]), Vector(32 * 4));
    EXPECT_EQ(d_sinks, Vector(4));
  }
}

// Each query's weights sum to 1, so dv sums over the keys to what d_out does over the queries.
template <class T>
void expect_sound_calls_to_pass() {
  for (const Index queries : {3, 70}) {
    for (const double scale : {0.3, 7.7, 333.3, 1.1e5, 1.1e9}) {
      Call call{.key_heads = 4, .queries = queries, .keys = queries, .dim = 96, .causal = true};
      call.scale = scale;
      Pass<T> pass(call);
      pass.run();
      const Vector ones(pass.dv.data.size(), 1);
      if (scale < 1e3) {
        EXPECT_NEAR(dot(pass.dv.values(), ones), dot(pass.forward.out.values(), ones), 0.05);
      }

      call.sinks = {0, scale, -scale, -infinity};
      call.dropout = {.rate = 0.5, .seed = 1};
      Pass<T> varied(call,
                     pe::Compose(pe::Rope<float>(96, pe::Pairing::halves), pe::Alibi<float>(4)));
      varied.run();
      EXPECT_TRUE(
          std::ranges::all_of(varied.gradients(), [](double x) { return std::isfinite(x); }));
    }
  }
}

TEST(BackwardMismatch, SoundCallsPassInEveryTypeAndAtAnyScale) {
  expect_sound_calls_to_pass<float>();
  expect_sound_calls_to_pass<Eigen::half>();
  expect_sound_calls_to_pass<Eigen::bfloat16>();
}

TEST(BackwardMismatch, AShardOfTheKeysGetsItsPartOfTheGradients) {
  for (const double scale : {0.25, 64.0}) {
    Pass whole({.queries = 70, .keys = 100, .scale = scale}), shard(whole.problem.call);
    whole.run();
    std::vector<std::uint8_t> first_keys(100);
    std::fill_n(first_keys.begin(), 40, 1);
    shard.options.mask = pe::Mask::padding(first_keys);
    shard.run();
    // A float score of 1000 is rounded to 6e-5.
    EXPECT_TRUE(close(shard.dv.tokens(0, 40), whole.dv.tokens(0, 40), scale < 1 ? 1e-6 : 5e-4));
  }
}

}  // namespace test::backward_mismatch_test

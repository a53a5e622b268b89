// What an encoding needs reaches every call that leaves it out, and a call can still say otherwise.
#include <posenc/check_encoding.hpp>

#include "support/configs.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::needs {

const Call plain{.batch = 2, .queries = 70, .keys = 70};
const formula::Rotation turn{formula::frequencies(16)};

template <class Change>
Call changed(Call call, const Change& change) {
  change(call);
  return call;
}

// A call with these options gives what the formula does for the call that was meant.
template <class E>
testing::AssertionResult gives(const E& encoding, const pe::AttentionOptions& options,
                               const Call& meant, const Formula& formula) {
  const Problem<float> problem(meant);
  return close(problem.fused(encoding, options), problem.expected(formula));
}

struct Narrow {
  static constexpr pe::Stage stages = pe::Stage::needs | pe::Stage::backward;

  static pe::Needs needs(Index dim) {
    return {.mask = pe::Mask::sliding(9), .scale = 2.0 / double(dim), .softcap = 1.5};
  }
};

const Call narrow = changed(plain, [](Call& call) {
  call.sliding = 9;
  call.scale = 0.125;
  call.softcap = 1.5;
});

TEST(Needs, TravelThroughComposeAndAnyEncoding) {
  const pe::AnyEncoding<float> rope = pe::Rope<float>(16, pe::Pairing::halves), own = Narrow{};
  EXPECT_TRUE(gives(Narrow{}, {}, narrow, formula::none));
  EXPECT_TRUE(gives(own, {}, narrow, formula::none));
  const pe::AnyEncoding<float> nested = pe::Compose(pe::Compose(own, pe::NoEncoding{}), rope);
  EXPECT_TRUE(gives(nested, {}, narrow, formula::rope(turn)));
  EXPECT_TRUE(pe::check_encoding<float>(pe::Compose(nested, pe::Needs{.sinks = true})).passed());
}

TEST(Needs, ReachEveryKindOfCall) {
  const Problem<float> problem(changed(narrow, [](Call& call) { call.batch = 1; }));
  const auto q = problem.q.view(), k = problem.k.view(), v = problem.v.view();
  const Result<double> expected = problem.expected(formula::none);
  Tensor<float> out(expected.out.shape);
  pe::reference_attention(q, k, v, out.view(), Narrow{});
  EXPECT_TRUE(close(out, expected.out));

  pe::KvCache<float> cache(k.shape());
  cache.append(k, v, Narrow{});
  pe::attention(q.tokens(69, 1), cache, out.view().tokens(69, 1), Narrow{});
  EXPECT_TRUE(close(out, expected.out));

  Tensor<float> scores(problem.call.weights_shape());
  pe::attention_weights(q, k, scores.view(), Narrow{}, {}, {.scores = true});
  EXPECT_TRUE(close(scores, problem.expected_scores(formula::none)));

  const auto d_q = [&](const auto& encoding, pe::AttentionOptions options) {
    Result<float> result = problem.fused(encoding, options);
    options.log_sum_exp = result.log_sum_exp;
    Tensor<float> of_q(q.shape()), of_k(k.shape()), of_v(v.shape());
    pe::attention_backward(q, k, v, result.out.view(), q,
                           {.q = of_q.view(), .k = of_k.view(), .v = of_v.view()}, encoding,
                           options);
    return of_q;
  };
  EXPECT_TRUE(same_bits(d_q(Narrow{}, {}), d_q(pe::NoEncoding{}, problem.call.options())));
}

TEST(Needs, ReachBeamsThatShareTheirPages) {
  const Problem<float> problem(
      {.queries = 1, .keys = 200, .causal = true, .scale = 0.5, .softcap = 2});
  const pe::Needs needs{.mask = pe::Mask::causal(), .scale = 0.5, .softcap = 2};
  pe::PagedKvCache<float> pool({.heads = 2, .tokens = 512, .dim = 16});
  pool.append(std::vector<pe::Chunk>{{0, 200}}, problem.k.view(), problem.v.view(), needs);
  pool.fork(0, 1);
  const pe::View<const float> twice(problem.q.data.data(), {1, 4, 2, 16}, {.head = 16, .token = 0});
  Tensor<float> out(twice.shape());
  pe::attention(twice, pool, std::vector<pe::Chunk>{{0, 1}, {1, 1}}, out.view(), needs);
  for (const Index beam : {0, 1})
    EXPECT_TRUE(close(out.tokens(beam, 1), problem.expected(formula::none).out));
}

TEST(Needs, ACallsMaskTakesTheLimitsThatItLeavesOut) {
  using pe::Mask;
  Random random(3);
  const Call padded = changed(narrow, [&](Call& call) { add_padding(call, random); });
  const Call images = changed(narrow, [&](Call& call) { add_blocks(call, random); });
  const auto check = [](const Mask& mask, const Call& meant) {
    return gives(Narrow{}, {.mask = mask}, meant, formula::none);
  };
  EXPECT_TRUE(check(Mask::causal(), narrow));
  EXPECT_TRUE(check(Mask::padding(padded.padding), padded));
  Mask joined = Mask::causal();
  joined &= Mask::padding(padded.padding);
  EXPECT_TRUE(check(joined, padded));
  EXPECT_TRUE(check(Mask::boolean(pe::head_major(padded.padding.data(), {2, 1, 1, 70})), padded));
  EXPECT_TRUE(check(Mask().with_blocks(images.blocks), images));
  EXPECT_TRUE(check(Mask::causal().with_blocks(images.blocks), images));
  EXPECT_TRUE(check(Mask::sliding(9).with_blocks(images.blocks), images));
  EXPECT_TRUE(check(Mask::causal().with_first(3), changed(narrow, [](Call& c) { c.first = 3; })));
  EXPECT_TRUE(check(Mask::chunks(16), changed(narrow, [](Call& c) { c.chunk = 16; })));
}

TEST(Needs, WhatACallStatesWins) {
  const auto check = [](const pe::AttentionOptions& options, const auto& change) {
    return gives(Narrow{}, options, changed(narrow, change), formula::none);
  };
  EXPECT_TRUE(check({.mask = pe::Mask::none()}, [](Call& c) { c.sliding.reset(); }));
  EXPECT_TRUE(check({.mask = pe::Mask::sliding(30)}, [](Call& c) { c.sliding = 30; }));
  EXPECT_TRUE(
      check({.mask = pe::Mask::none() & pe::Mask::causal()}, [](Call& c) { c.sliding = 70; }));
  EXPECT_TRUE(check({.scale = 0.3}, [](Call& c) { c.scale = 0.3; }));
  EXPECT_TRUE(check({.softcap = 4}, [](Call& c) { c.softcap = 4; }));
  EXPECT_TRUE(check({.softcap = infinity}, [](Call& c) { c.softcap.reset(); }));
}

TEST(Needs, ABooleanMaskThatOpensHiddenPairsMustSayWhatItMeans) {
  Random random(4);
  Call call = changed(narrow, [&](Call& c) { add_boolean_mask(c, random); });
  const pe::Mask flags = pe::Mask::boolean(pe::head_major(&call.allowed[0], call.allowed_shape));
  for (const pe::Mask& mask : {flags, flags & pe::Mask::causal()})
    EXPECT_REFUSED("the encoding's mask hides it",
                   Problem<float>(call).fused(Narrow{}, {.mask = mask}));
  EXPECT_TRUE(gives(Narrow{}, {.mask = flags & pe::Mask::sliding(9)}, call, formula::none));
  EXPECT_TRUE(gives(Narrow{}, {.mask = flags & pe::Mask::none()},
                    changed(call, [](Call& c) { c.sliding.reset(); }), formula::none));
  for (std::size_t i = 0; i < call.allowed.size(); ++i)
    call.allowed[i] &= narrow.sees(0, 0, Index(i) / 70 % 70, Index(i) % 70);
  EXPECT_TRUE(gives(Narrow{}, {.mask = flags}, call, formula::none));
}

TEST(Needs, PartsThatDisagreeAskTheCall) {
  const pe::Compose both(Narrow{}, pe::Needs{.mask = pe::Mask::sliding(20), .scale = 1});
  EXPECT_REFUSED("different scales", Problem<float>(plain).fused(both, {}));
  EXPECT_TRUE(gives(both, {.scale = 0.125}, narrow, formula::none));
  const std::vector<std::uint8_t> flags(140, 1);
  EXPECT_REFUSED("belong to a call",
                 Problem<float>(plain).fused(pe::Needs{pe::Mask::padding(flags)}, {}));
}

TEST(Needs, CausalEncodingsAreCausalUnlessToldOtherwise) {
  Random random(5);
  const Call causal = changed(plain, [](Call& call) { call.causal = true; });
  const Eigen::MatrixXd table = random_matrix(32, 4, random);
  const pe::T5Bias<float> t5(table, pe::T5Direction::causal);
  EXPECT_TRUE(gives(t5, {}, causal, formula::t5(table, true)));
  EXPECT_TRUE(gives(t5, {.mask = pe::Mask::none()}, plain, formula::t5(table, true)));
  EXPECT_TRUE(gives(pe::T5Bias<float>(table, pe::T5Direction::bidirectional), {}, plain,
                    formula::t5(table, false)));
  EXPECT_TRUE(gives(pe::XPos<float>(16), {}, causal, formula::xpos(16, 512)));
  EXPECT_TRUE(gives(pe::DualChunk<float>(pe::Rope<float>(16, pe::Pairing::halves), 20, 3), {},
                    causal, formula::dual_chunk(turn, 20, 3)));
  const Tensor<float> gates({2, 4, 70, 1}, -0.25);
  EXPECT_TRUE(gives(pe::Forgetting(), {.key_data = gates.view()}, causal,
                    [](Meeting& m) { m.bias += 0.25 * double(m.distance()); }));
}

TEST(Needs, DebertaAndInklingBringTheirScales) {
  const auto scaled = [](double scale) {
    return changed(plain, [&](Call& c) { c.scale = scale; });
  };
  const Eigen::MatrixXd zeros = Eigen::MatrixXd::Zero(16, 64), left_out;
  EXPECT_TRUE(
      gives(pe::Deberta<float>(4, zeros, zeros), {}, scaled(1 / std::sqrt(48.0)), formula::none));
  EXPECT_TRUE(gives(pe::Deberta<float>(4, zeros, left_out), {}, scaled(1 / std::sqrt(32.0)),
                    formula::none));
  const Tensor<float> data({2, 4, 70, 64});
  EXPECT_TRUE(gives(pe::Inkling<float>(zeros), {.query_data = data.view()},
                    changed(scaled(1.0 / 16), [](Call& c) { c.causal = true; }), formula::none));
}

TEST(Needs, AConfigsLayerCarriesItsOptions) {
  Random random(6);
  Call gemma = changed(narrow, [&](Call& call) { add_padding(call, random); });
  const auto layer = support::small_config("gemma2", R"("head_dim": 16, "sliding_window": 9,
      "query_pre_attn_scalar": 64, "attn_logit_softcapping": 1.5)")
                         .layer<float>(0, 70);
  EXPECT_TRUE(gives(layer.encoding, {}, narrow, formula::rope(turn)));
  pe::AttentionOptions options = layer.options;
  options.mask = pe::Mask::padding(gemma.padding);
  EXPECT_TRUE(gives(layer.encoding, options, gemma, formula::rope(turn)));

  const Eigen::MatrixXd table = random_matrix(32, 4, random);
  const auto t5 = pe::hf::parse_config(
      R"({"model_type": "t5", "d_model": 64, "d_kv": 16, "num_heads": 4, "num_layers": 1})");
  const Call unscaled = changed(plain, [](Call& call) { call.scale = 1; });
  EXPECT_TRUE(
      gives(t5.cross_attention().layer<float>(0, 70).encoding, {}, unscaled, formula::none));
  EXPECT_TRUE(gives(t5.decoder().layer<float>(0, 70, table).encoding, {.mask = pe::Mask::causal()},
                    changed(unscaled, [](Call& call) { call.causal = true; }),
                    formula::t5(table, true)));

  const auto bert =
      support::small_config("modernbert", R"("num_key_value_heads": 4, "local_attention": 12)");
  gemma.sliding.reset();
  gemma.scale = gemma.softcap = std::nullopt;
  gemma.band = {6, 6};
  EXPECT_TRUE(
      gives(bert.layer<float>(1, 70).encoding, {.mask = options.mask}, gemma, formula::rope(turn)));
}

TEST(Needs, ALayerWithSinksRefusesASoftmaxWithoutThem) {
  const auto layer =
      support::small_config("gpt_oss",
                            R"("head_dim": 16, "rope_scaling": {"type": "yarn", "factor": 4})")
          .layer<float>(1, 70);
  const Problem<float> problem(plain);
  EXPECT_REFUSED("needs sinks", problem.fused(layer.encoding, layer.options));
  Tensor<float> weights(plain.weights_shape());
  const auto q = problem.q.view(), k = problem.k.view();
  EXPECT_REFUSED("needs sinks", pe::attention_weights(q, k, weights.view(), layer.encoding));
  EXPECT_NO_THROW(
      pe::attention_weights(q, k, weights.view(), layer.encoding, {}, {.scores = true}));
  EXPECT_GT(pe::workspace_size(q, k, k, layer.encoding), 0U);
  EXPECT_TRUE(
      gives(pe::Needs{.sinks = true}, {.sinks = Vector(4, -infinity)}, plain, formula::none));
}

}  // namespace test::needs

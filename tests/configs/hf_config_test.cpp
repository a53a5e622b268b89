// Configs give the attention that transformers gives, also where other libraries misread them.
#include "posenc/hf_config.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "support/configs.hpp"

namespace hf_config_test {

namespace pe = posenc;
using Json = nlohmann::json;
using Matrix = pe::RowMatrix<double>;
using support::small_config;

pe::Frequencies frequencies(const pe::hf::Config& config, pe::Index layer = 0,
                            pe::Position tokens = 1) {
  const pe::hf::RopeSettings rope = config.rope(layer, tokens).value();
  return pe::Rope<double>(rope.rotary_dim, rope.pairing, rope.options).frequencies();
}

void expect_rope(const pe::Frequencies& got, const std::map<std::size_t, double>& values,
                 double amplitude = 1) {
  for (const auto& [pair, value] : values) EXPECT_NEAR(got.values.at(pair), value, 1e-6 * value);
  EXPECT_NEAR(got.amplitude, amplitude, 1e-6);
}

/// The weights of the last of `keys` tokens in head 0, when all queries and keys are zero.
Eigen::RowVectorXd weights_without_scores(const pe::hf::Config& config,
                                          const pe::hf::Layer<double>& layer, pe::Index keys) {
  const Matrix zeros = Matrix::Zero(keys, config.heads() * config.head_dim());
  const Matrix v = Matrix::Identity(keys, zeros.cols());
  const Matrix out = pe::attention(zeros, zeros, v, config.heads(), layer.encoding, layer.options);
  return out.row(keys - 1).head(keys);
}

TEST(HfConfig, Llama3HasMoreThanAFactor) {
  const auto config = small_config("llama", R"("head_dim": 128, "rope_theta": 5e5, "rope_scaling":
      {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
       "original_max_position_embeddings": 8192})");
  expect_rope(frequencies(config), {{0, 1}, {32, 5.248460e-4}, {63, 3.068926e-7}});
}

// Pair 28 turns 4.2 times in 8192 positions, and pair 29 turns 3.4 times.
TEST(HfConfig, Llama3WithEqualFactorsBlendsNothing) {
  const auto config = small_config("llama", R"("head_dim": 128, "rope_theta": 5e5, "rope_scaling":
      {"rope_type": "llama3", "factor": 8, "low_freq_factor": 4, "high_freq_factor": 4,
       "original_max_position_embeddings": 8192})");
  expect_rope(frequencies(config),
              {{28, std::pow(5e5, -28.0 / 64)}, {29, std::pow(5e5, -29.0 / 64) / 8}});
}

TEST(HfConfig, TheBaseIsTheTextModelsOwn) {
  const auto config = small_config("mistral3", R"("vision_config": {"rope_theta": 1e4},
      "text_config": {"model_type": "ministral3", "hidden_size": 64, "num_attention_heads": 8,
        "num_hidden_layers": 1, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e8,
          "factor": 16, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1,
          "original_max_position_embeddings": 8192}})");
  EXPECT_EQ(config.model_type(), "mistral3");
  EXPECT_EQ(config.rope(0, 1)->options.base, 1e8);
  EXPECT_EQ(frequencies(config).amplitude, 1);
}

TEST(HfConfig, Gemma3ScalesOnlyItsFullLayers) {
  const auto config = small_config("gemma3_text", R"("head_dim": 128, "num_hidden_layers": 6,
      "rope_scaling": {"type": "linear", "factor": 8})");
  expect_rope(frequencies(config, 5), {{0, 0.125}, {1, 0.1007303}});
  expect_rope(frequencies(config, 0), {{0, 1}, {1, 0.8659643}});
}

TEST(HfConfig, YarnGoesByTheOriginalLength) {
  for (const std::string length : {"32768", "131072"}) {
    const auto config = small_config("qwen2", R"("head_dim": 128, "rope_theta": 1e6, "rope_scaling":
        {"type": "yarn", "factor": 4, "original_max_position_embeddings": 32768},
        "max_position_embeddings": )" + length);
    expect_rope(frequencies(config), {{30, 1.064361e-3}}, 1.138629);
  }
}

TEST(HfConfig, YarnWithoutTruncation) {
  const auto config = small_config("gpt_oss", R"("rope_scaling": {"rope_type": "yarn", "factor": 32,
      "truncate": false, "original_max_position_embeddings": 4096})");
  expect_rope(frequencies(config), {{17, 1.293187e-4}}, 1.346574);
  EXPECT_TRUE(config.layer_info(0).has_sinks);
}

TEST(HfConfig, YarnKeepsTheSections) {
  const auto config = small_config("qwen3_5_text", R"("num_hidden_layers": 4, "rope_parameters":
      {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 262144,
       "rope_theta": 1e7, "mrope_section": [11, 11, 10], "mrope_interleaved": true})");
  EXPECT_FALSE(config.rope(0, 1));
  expect_rope(frequencies(config, 3), {{0, 1}}, 1.138629);
  const std::vector<pe::Index> axes = config.rope(3, 1)->options.axes.of_pair;
  ASSERT_EQ(axes.size(), 32U);
  for (std::size_t pair = 0; pair < 32; ++pair) EXPECT_EQ(axes[pair], pe::Index(pair % 3));
}

TEST(HfConfig, DeepSeekCorrectsTheScaleAndNotTheAmplitude) {
  for (const auto& [mscale, scale] : {std::pair{"0.707", 0.114721}, std::pair{"1", 0.135234}}) {
    const auto config = small_config(
        "deepseek_v2", std::string(R"("rope_scaling": {"type": "yarn", "factor": 40, "mscale": )") +
                           mscale + R"(, "mscale_all_dim": )" + mscale + "}");
    EXPECT_EQ(frequencies(config).amplitude, 1);
    EXPECT_NEAR(config.layer<double>(0, 1).options.scale.value(), scale, 1e-6);
  }
}

TEST(HfConfig, Olmo3SharesItsBaseAndTakesItsAmplitudeAsStated) {
  const auto config = small_config("olmo3", R"("num_hidden_layers": 4, "rope_theta": 1e8,
      "rope_scaling": {"rope_type": "yarn", "factor": 8, "attention_factor": 1.2079441541679836})");
  expect_rope(frequencies(config, 3), {{0, 1}}, 1.207944);
  expect_rope(frequencies(config, 0), {{1, 0.1}, {7, 1e-7}}, 1);
}

TEST(HfConfig, DynamicNtkIsPlainOnShortInputs) {
  const auto config = small_config("qwen2", R"("rope_theta": 1e8,
      "rope_scaling": {"type": "dynamic", "rope_type": "dynamic", "factor": 2})");
  expect_rope(frequencies(config, 0, 512), {{0, 1}, {7, 1e-7 / 3}});
  expect_rope(frequencies(config, 0, 100), {{0, 1}, {1, 0.1}, {7, 1e-7}});
}

TEST(HfConfig, LongRopeSwitchesAtPhi3sTopLevelLength) {
  const Json block = {{"type", "longrope"},
                      {"short_factor", std::vector(48, 3.05)},
                      {"long_factor", std::vector(48, 64.76)}};
  const auto config = small_config("phi3", R"("hidden_size": 384, "max_position_embeddings": 131072,
      "original_max_position_embeddings": 4096, "rope_scaling": )" +
                                               block.dump());
  expect_rope(frequencies(config, 0, 4096), {{47, 3.972221e-5}}, 1.190238);
  expect_rope(frequencies(config, 0, 4097), {{47, 1.870796e-6}}, 1.190238);
}

TEST(HfConfig, DecodingAcrossALengthThresholdEqualsOnePassWhateverTheCapacity) {
  for (const char* settings :
       {R"("max_position_embeddings": 6, "rope_scaling": {"type": "dynamic", "factor": 2})",
        R"("original_max_position_embeddings": 6, "rope_scaling":
           {"type": "longrope", "short_factor": [1, 1.5], "long_factor": [2, 8]})"}) {
    const auto config = small_config("llama", std::string(R"("head_dim": 4, )") + settings);
    const Matrix q = Matrix::Random(10, 4), k = Matrix::Random(10, 4), v = Matrix::Random(10, 4);
    for (const pe::Index capacity : {16, 131072}) {
      pe::KvCache<double> cache({.tokens = capacity, .dim = 4});
      for (pe::Index n = 1; n <= 10; ++n) {
        const auto [encoding, options] = config.layer<double>(0, n);
        Matrix step(1, 4), pass(n, 4);
        cache.append(pe::view(k).tokens(n - 1, 1), pe::view(v).tokens(n - 1, 1), encoding);
        pe::attention(pe::view(q).tokens(n - 1, 1), cache, pe::view(step), encoding, options);
        pe::attention(pe::view(q).tokens(0, n), pe::view(k).tokens(0, n), pe::view(v).tokens(0, n),
                      pe::view(pass), encoding, options);
        for (pe::Index i = 0; i < 4; ++i) EXPECT_NEAR(step(0, i), pass(n - 1, i), 1e-12) << n;
      }
    }
  }
}

TEST(HfConfig, FalconScalesItsAlibiAndBloomDoesNot) {
  const std::string sizes = R"("hidden_size": 512, "num_attention_heads": 8, "alibi": true)";
  for (const auto& [family, last] : {std::pair{"falcon", 0.515620}, std::pair{"bloom", 0.622459}}) {
    const auto config = small_config(family, sizes);
    EXPECT_NEAR(weights_without_scores(config, config.layer<double>(0, 2), 2)[1], last, 1e-6);
  }
}

TEST(HfConfig, MptUsesItsStatedMaximumBias) {
  const auto config = small_config("mpt", R"("attn_config": {"alibi_bias_max": 16})");
  const auto weights = weights_without_scores(config, config.layer<double>(0, 2), 2);
  EXPECT_NEAR(std::log(weights[1] / weights[0]), 1.0 / 16, 1e-12);
}

TEST(HfConfig, T5HasNoBiasInCrossAttentionAndOnlyUmt5HasOneForEachLayer) {
  const auto cross = small_config("t5").cross_attention();
  EXPECT_TRUE(cross.tables(0, 1).empty());
  EXPECT_TRUE(weights_without_scores(cross, cross.layer<double>(0, 4), 4).isConstant(0.25));
  EXPECT_FALSE(small_config("t5").decoder().tables(0, 1).at(0).shape.per_layer);
  EXPECT_FALSE(small_config("mt5").encoder().tables(0, 1).at(0).shape.per_layer);
  EXPECT_TRUE(small_config("umt5").encoder().tables(0, 1).at(0).shape.per_layer);
}

TEST(HfConfig, RobertasPaddingIdSetsItsOffsetAndItsLength) {
  const Eigen::MatrixXf row_numbers = Eigen::VectorXf::LinSpaced(514, 0, 513).replicate(1, 64);
  for (const auto& [pad, length] : {std::pair{1, 512}, std::pair{3, 510}}) {
    const auto config = small_config(
        "roberta", R"("max_position_embeddings": 514, "pad_token_id": )" + std::to_string(pad));
    EXPECT_EQ(config.max_positions(), length);
    const auto layer = config.layer<double>(0, length, row_numbers);
    Matrix x = Matrix::Zero(length + 1, 64);
    EXPECT_THROW(pe::embed(pe::view(x), layer.encoding), pe::Error);
    pe::embed(pe::view(x).tokens(0, length), layer.encoding);
    EXPECT_EQ(x(0, 0), pad + 1);
    EXPECT_EQ(x(length - 1, 0), 513);
  }
}

TEST(HfConfig, ASectionTakesItsFamilysUsualSizes) {
  const auto llava = pe::hf::parse_config(R"({"model_type": "llava",
      "text_config": {"model_type": "llama"}, "vision_config": {"image_size": 336, "patch_size": 14}})");
  EXPECT_EQ(llava.layers(), 32);
  EXPECT_EQ(llava.kv_heads(), 32);
  expect_rope(frequencies(llava), {{1, 0.8659644}});
  EXPECT_EQ(llava.parts(), std::vector<std::string>{"vision_config"});
  const pe::hf::Config tower = llava.part("vision_config");
  EXPECT_EQ(tower.model_type(), "clip_vision_model");
  EXPECT_EQ(tower.tables(0, 1).at(0).shape.rows, 577);
  EXPECT_EQ(tower.layer_info(0).grid->prefix, 1);
}

TEST(HfConfig, MiniMaxRotatesItsRotaryDim) {
  const auto config = small_config("minimax_m2", R"("rotary_dim": 64)");
  EXPECT_EQ(frequencies(config).values.size(), 32U);
  expect_rope(frequencies(config), {{1, 0.6175287}});
}

TEST(HfConfig, MpnetTakesABiasAndRobertasRows) {
  const auto config = small_config("mpnet");
  const std::vector<pe::hf::TableInfo> tables = config.tables(1, 21);
  ASSERT_EQ(tables.size(), 2U);
  EXPECT_FALSE(tables[0].shape.per_layer);
  EXPECT_TRUE(tables[1].is_embedding);
  const Matrix buckets = Eigen::VectorXd::LinSpaced(32, 0, 31).replicate(1, 4);
  const Matrix rows = Eigen::VectorXd::LinSpaced(256, 0, 255).replicate(1, 64);
  const auto layer = config.layer<double>(1, 21, {buckets, rows});
  const auto weights = weights_without_scores(config, layer, 21);
  EXPECT_NEAR(std::log(weights[0] / weights[20]), 10, 1e-9);
  EXPECT_NEAR(std::log(weights[17] / weights[20]), 3, 1e-9);
  Matrix x = Matrix::Zero(1, 64);
  pe::embed(pe::view(x), layer.encoding);
  EXPECT_EQ(x(0, 0), 2);
  EXPECT_THROW(pe::embed(pe::view(x), config.layer<double>(1, 21, buckets).encoding), pe::Error);
}

TEST(HfConfig, ALayerTellsWhatItsCacheNeeds) {
  const auto gemma4 = small_config("gemma4_text", R"("num_hidden_layers": 12,
      "num_kv_shared_layers": 3, "attention_k_eq_v": true, "num_global_key_value_heads": 1)");
  const pe::hf::LayerInfo sliding = gemma4.layer_info(9), full = gemma4.layer_info(11);
  EXPECT_EQ(std::tuple(sliding.window, sliding.head_dim, sliding.kv_heads, sliding.kv_from),
            std::tuple(512, 256, 2, 8));
  EXPECT_EQ(std::tuple(full.window, full.head_dim, full.kv_heads, full.kv_from),
            std::tuple(std::nullopt, 512, 1, 5));
  EXPECT_EQ(gemma4.heads(), 4);
  EXPECT_THROW(gemma4.head_dim(), pe::Error);

  EXPECT_EQ(small_config("llama4_text").layer_info(0).chunk, 8192);
  const auto scaled = [](const std::string& type) {
    return small_config("llama", R"("rope_scaling": {"factor": 2, "type": ")" + type + "\"}");
  };
  EXPECT_TRUE(scaled("dynamic").layer_info(0).raw_keys);
  EXPECT_FALSE(scaled("yarn").layer_info(0).raw_keys);
}

TEST(HfConfig, LayersAreDescribed) {
  EXPECT_EQ(small_config("gemma2").describe(0),
            "RoPE, halves, base 10000; window of 4096 keys; scale 0.0625; softcap 50");
  EXPECT_EQ(small_config("deepseek_v3").describe(1),
            "RoPE on the last 64, adjacent pairs, base 10000; causal; scale 0.0721688");
  EXPECT_EQ(small_config("umt5").encoder().describe(0),
            "T5 bias, own 32 x 4 table, max distance 128; no mask; scale 1");
}

}  // namespace hf_config_test

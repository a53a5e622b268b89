// Keys that makers publish and transformers never saves: switches that are off, lists of their own,
// and the settings of their own code. Each is honoured or refused.
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "posenc/hf_config.hpp"
#include "support/configs.hpp"

namespace hf_published_test {

namespace pe = posenc;
using support::small_config;

/// Each is a family, and the members of its config.
using Cases = std::vector<std::pair<std::string, std::string>>;

const std::string yarn = R"("rope_scaling": {"type": "yarn", "factor": 4})";
const std::string gte = R"("architectures": ["NewModel"])";
const std::string nomic = R"("auto_map": {"AutoConfig": "code.NomicBertConfig"},
    "num_key_value_heads": null)";
const std::string jina_v2 = R"("architectures": ["JinaBertForMaskedLM"])";
const std::string jina_v3 = R"("auto_map": {"AutoModel": "maker/code--lora.XLMRobertaLoRA"})";

void expect_refused(const std::string& family, const std::string& members, const std::string& key) {
  try {
    small_config(family, members);
    ADD_FAILURE() << family << " accepted " << members;
  } catch (const pe::Error& error) {
    EXPECT_NE(std::string(error.what()).find(key), std::string::npos) << error.what();
  }
}

/// The error must name the first key of each case.
void expect_refused(const Cases& cases) {
  for (const auto& [family, members] : cases)
    expect_refused(family, members, members.substr(1, members.find('"', 1) - 1));
}

TEST(HfPublished, ASwitchThatTakesAwayWhatTheLayersHaveIsRefused) {
  expect_refused({
      {"llama", R"("use_rope": false)"},
      {"llama", R"("use_rope": 0)"},
      {"llama", R"("rotary_pct": 0)"},
      {"llama", R"("rotary_dim": 0)"},
      {"llama", R"("rope_ratio": 0.0)"},
      {"llama", R"("rope_type": "none")"},
      {"llama", R"("rope_layers": [])"},
      {"llama", R"("rope_is_neox_style": false)"},
      {"llama", R"("position_embedding_type": "none")"},
      {"llama", R"("use_pos_emb": false)"},
      {"llama", R"("causal": false)"},
      {"llama", R"("scale_attn_weights": false)"},
      {"llama", R"("use_yarn": false, )" + yarn},
      {"llama", R"("use_scaled_rope": false, )" + yarn},
      {"llama", R"("use_dynamic_ntk": false, "rope_scaling": {"type": "dynamic", "factor": 2})"},
      {"mistral", R"("use_sliding_window": false, "sliding_window": 16)"},
      {"mistral3", R"("use_rope": false, "text_config": {})"},
      {"gptj", R"("rotary": false, "rotary_dim": 8)"},
      {"cohere", R"("rope_interleaved": false)"},
      {"qwen2_vl", R"("use_mrope": false, "mrope_section": [4, 2, 2])"},
      {"bloom", R"("alibi": false)"},
      {"bert", R"("use_position_embeddings": false)"},
      {"t5", R"("relative_attention": false)"},
      {"kimi_linear", R"("mla_use_nope": false, "num_hidden_layers": 5)"},
      {"mimo_v2_flash", R"("add_swa_attention_sink_bias": false)"},
  });
}

TEST(HfPublished, ASwitchThatIsOnIsNotTakenForAFactorOfOne) {
  expect_refused({{"llama", R"("use_dynamic_ntk": 1)"},
                  {"llama", R"("no_rope_layer_interval": 1)"},
                  {"llama", R"("use_nope": true)"},
                  {"bert", R"("causal": true)"}});
}

TEST(HfPublished, AZeroInABlockIsRefused) {
  for (const std::string key : {"extrapolation_factor", "attn_factor", "attention_factor", "alpha",
                                "apply_yarn_scaling", "long_mscale"}) {
    for (const char* off : {"0", "false"}) {
      expect_refused(
          "llama", R"("rope_scaling": {"type": "yarn", "factor": 4, ")" + key + "\": " + off + "}",
          "rope_scaling." + key);
    }
  }
  expect_refused("llama", R"("rope_scaling": {"type": "default", "factor": 0})", "factor is 0");
}

TEST(HfPublished, ASwitchForWhatTheLayersLackChangesNothing) {
  for (const auto& [family, members] : Cases{
           {"llama", R"("alibi": false, "use_alibi": 0, "use_mrope": false, "no_rope": false)"},
           {"llama", R"("rope_interleaved": false, "rope_traditional": false, "causal": true)"},
           {"llama", R"("use_dynamic_ntk": false, "use_logn_attn": false, "use_yarn": false)"},
           {"llama", R"("use_scaled_rope": false, "rope_scaling_type": "none", "use_rope": true)"},
           {"llama", R"("fuse_rope": false, "rotary_emb_scale_base": 0, "no_rope_layers": [])"},
           {"llama", R"("use_sliding_window": false, "use_cache": false, "pad_token_id": 0)"},
           {"llama", R"("rope_scaling": {"finetuned": false, "llama_4_scaling_beta": 0})"},
           {"mistral", R"("use_sliding_window": false)"},
           {"gpt2", R"("use_rope": false, "rotary_pct": 0, "relative_attention": false)"},
           {"distilbert", R"("sinusoidal_pos_embds": false, "causal": false)"},
           {"bloom", R"("offset_alibi": 0, "rotary": false)"},
           {"mpt", R"("learned_pos_emb": false)"},
       }) {
    EXPECT_EQ(small_config(family, members).describe(1), small_config(family).describe(1))
        << members;
  }
}

TEST(HfPublished, MakersKeysThatTransformersIgnoresMustAgreeWithIt) {
  expect_refused({
      {"mimo_v2_flash", R"("hybrid_layer_pattern": [1, 0])"},
      {"mimo_v2_flash", R"("rope_theta": 1e6)"},
      {"mimo_v2_flash", R"("swa_rope_theta": 5e6)"},
      {"mimo_v2_flash", R"("partial_rotary_factor": 0.5)"},
      {"mimo_v2_flash", R"("swa_num_key_value_heads": 2)"},
      {"mimo_v2_flash", R"("swa_v_head_dim": 64)"},
      {"nemotron_h", yarn + R"(, "hybrid_override_pattern": "M*")"},
      {"nemotron_h", R"("use_rope": true, "hybrid_override_pattern": "M*")"},
      {"exaone", R"("num_layers": 3)"},
  });
}

TEST(HfPublished, AMakersListMustCoverTheLayers) {
  expect_refused({
      {"gpt_neo", R"("attention_types": [[["global", "local"], 2]])"},
      {"gpt_neo", R"("attention_types": [["global"]])"},
      {"kimi_linear", R"("linear_attn_config": {"full_attn_layers": [1], "kda_layers": [0]})"},
      {"ultrabert", R"("attention_windows": [4])"},
      {"ultrabert", R"("attention_windows": [4, 8])"},
  });
}

TEST(HfPublished, GtesNtkRaisesTheBaseAndThenDividesEveryFrequency) {
  const auto config = small_config("new", gte + R"(, "hidden_size": 256, "rope_theta": 20000,
      "rope_scaling": {"type": "ntk", "factor": 8})");
  EXPECT_EQ(config.model_type(), "gte");
  const pe::hf::RopeSettings rope = config.rope(0, 1).value();
  const auto got =
      pe::Rope<double>(rope.rotary_dim, rope.pairing, rope.options).frequencies().values;
  ASSERT_EQ(got.size(), 32U);
  for (std::size_t pair = 0; pair < got.size(); ++pair) {
    const double wanted = std::pow(160000, -static_cast<double>(pair) / 32) / std::pow(8, 2.0 / 64);
    EXPECT_NEAR(got[pair], wanted, 1e-14 * wanted);
  }
}

TEST(HfPublished, SettingsOfOwnCodeThatPosencLacksAreRefused) {
  const std::string rotating = R"(, "rotary_emb_fraction": 1, )" + nomic;
  expect_refused({
      {"new", R"("position_embedding_type": "absolute", )" + gte},
      {"new", R"("logn_attention_scale": true, )" + gte},
      {"new", R"("rope_scaling": {"type": "ntk", "factor": 8, "mixed_b": 0}, )" + gte},
      {"nomic_bert", R"("rotary_emb_fraction": 0, )" + nomic},
      {"nomic_bert", R"("rotary_emb_interleaved": true)" + rotating},
      {"nomic_bert", R"("rotary_emb_scale_base": 512)" + rotating},
      {"nomic_bert", R"("causal": true)" + rotating},
      {"nomic_bert", R"("rotary_emb_base": 1e4, "rope_theta": 1e3)" + rotating},
      {"nomic_bert", R"("rotary_scaling_factor": 2, )" + yarn + rotating},
      {"xlm-roberta", R"("position_embedding_type": "alibi", )" + jina_v3},
      {"bert", R"("position_embedding_type": "absolute", )" + jina_v2},
  });
  expect_refused("nomic_bert", nomic, "rotary_emb_fraction is missing");
  expect_refused("bert", jina_v2, "position_embedding_type is missing");
}

TEST(HfPublished, OwnCodeIsToldByItsClassesAndItsType) {
  expect_refused("new", "", "not a supported family");
  expect_refused("bert", R"("position_embedding_type": "alibi")", "position_embedding_type");
  EXPECT_EQ(small_config("llama", gte).model_type(), "llama");
  // Jina's reranker has the code of its third embedder, with a table of positions.
  EXPECT_EQ(small_config("xlm-roberta", jina_v3 + R"(, "position_embedding_type": "absolute")")
                .describe(0),
            small_config("xlm-roberta").describe(0));
}

}  // namespace hf_published_test

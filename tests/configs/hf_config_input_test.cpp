// Configs as people save them read like clean ones; all else is refused, naming the file and key.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

#include "posenc/hf_config.hpp"
#include "support/configs.hpp"

namespace hf_config_input_test {

namespace pe = posenc;
namespace fs = std::filesystem;
using support::small_config;

const std::string sizes = R"("hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2)";
const std::string llama = R"({"model_type": "llama", )" + sizes;  // Left open.

void expect_error(const std::function<void()>& action, const std::string& text) {
  try {
    action();
    ADD_FAILURE() << "accepted: " << text;
  } catch (const pe::Error& error) {
    EXPECT_NE(std::string(error.what()).find(text), std::string::npos) << error.what();
  }
}

void expect_refused(const std::string& family, const std::string& members, const std::string& why) {
  expect_error([&] { small_config(family, members); }, "small.json: " + why);
}

void expect_text_refused(const std::string& text, const std::string& why) {
  expect_error([&] { pe::hf::parse_config(text); }, "config.json: " + why);
}

void expect_scaling_refused(const std::string& block, const std::string& why) {
  expect_refused("llama", R"("rope_scaling": {)" + block + "}", "rope_scaling." + why);
}

TEST(HfConfigInput, FilesAsPeopleSaveThem) {
  for (const std::string& text : {
           llama + "}",
           "\xEF\xBB\xBF" + llama + "\r\n}\r\n",
           llama + R"(, "rope_theta": 10000, "head_dim": 16.0})",
           llama + R"(, "rope_theta": 1e4, "head_dim": 1.6E1, "rope_scaling": {}})",
           llama + R"(, "rope_theta": null, "rope_scaling": null, "head_dim": null})",
           llama + R"(, "note": "\"[{é", "multi_query": true, "sliding_window": "all"})",
           llama + R"(, "limits": [NaN, -Infinity,Infinity], "NaN": "Infinity", "least": -1})",
           llama + R"(, "rotary_pct": 1.0, "rope_interleaved": false, "rotary_emb_base": 10000})",
           llama + R"(, "auto_map": {"a": "b"}, "properties": 3, "alibi": false, "rope_ratio": 1})",
           llama + R"(, "rope_scaling": {"type": "default", "factor": 1.0, "note": "off"}})",
           llama + R"(, "brackets": "\")" + std::string(100, '[') + "\"}",
           llama + R"(, "deep": )" + std::string(63, '[') + std::string(63, ']') + "}",
       }) {
    const pe::hf::Config config = pe::hf::parse_config(text);
    EXPECT_EQ(config.describe(1), "RoPE, halves, base 10000; causal; scale 0.25") << text;
    EXPECT_EQ(config.kv_heads(), 4);
    EXPECT_FALSE(config.max_positions());
  }
}

TEST(HfConfigInput, AFileOrItsFolder) {
  const fs::path folder = fs::path(testing::TempDir()) / "posenc hf_config_input_test";
  const fs::path file = folder / "config.json";
  fs::remove_all(folder);
  fs::create_directories(folder);
  expect_error([&] { pe::hf::read_config(folder); }, file.string() + ": does not exist");
  std::ofstream(file) << std::string(5000, ' ') << llama << "}";
  EXPECT_EQ(pe::hf::read_config(folder).heads(), 4);
  EXPECT_EQ(pe::hf::read_config(file).heads(), 4);
  fs::resize_file(file, (16 << 20) + 1);
  expect_error([&] { pe::hf::read_config(file); }, file.string() + ": is over 16 MB");
  fs::remove_all(folder);
}

TEST(HfConfigInput, MalformedText) {
  for (const std::string& text : {std::string(), llama, llama + ",}", llama + "} x",
                                  llama + R"(, "a": NaNa})", llama + R"(, "a": 1e999})"}) {
    expect_text_refused(text, "is not valid JSON");
  }
  expect_text_refused(std::string("\xFF\xFE{\0}\0", 6), "holds a zero byte");
  expect_text_refused(std::string(65, '['), "is nested more than 64 levels");
  expect_text_refused("[1]", "the config is a list, but must be an object");
}

TEST(HfConfigInput, UnknownFamiliesAreRefusedByName) {
  expect_refused("baichuan", "", R"(model_type is "baichuan", which is not a supported family)");
  expect_refused("internvl_chat", R"("llm_config": {"model_type": "qwen2"})", "model_type is \"in");
  expect_refused("mistral3", R"("text_config": {"model_type": "x"})", "text_config.model_type is");
  expect_text_refused("{" + sizes + "}", "model_type is missing");
}

TEST(HfConfigInput, MissingKeys) {
  expect_text_refused(R"({"model_type": "gpt2", "n_embd": 8, "n_layer": 1})", "n_head is missing");
  expect_text_refused(R"({"model_type": "bert", )" + sizes + "}", "max_position_embeddings is mis");
  expect_refused("llama", R"("hidden_size": null)", "hidden_size is null");
  expect_refused("llama", R"("is_causal": null)", "is_causal is null");
  expect_refused("gemma3", "", "text_config is missing");
  expect_refused("bart", R"("decoder_layers": 2)", "decoder_attention_heads is missing");
  expect_refused("gpt_oss", "", "rope_parameters is missing");
  expect_refused("modernbert", R"("local_rope_theta": null)", "local_rope_theta is null");
  expect_scaling_refused(R"("factor": 2)", "rope_type is missing");
  expect_scaling_refused(R"("type": "yarn")", "factor is missing");
  expect_scaling_refused(R"("type": "llama3", "factor": 8)", "low_freq_factor is missing");
}

TEST(HfConfigInput, IllTypedKeys) {
  expect_refused("llama", R"("rope_theta": "1e4")", R"(rope_theta is "1e4", but must be a number)");
  expect_refused("llama", R"("num_attention_heads": 4.5)", "num_attention_heads is 4.5");
  expect_refused("llama", R"("num_hidden_layers": true)", "num_hidden_layers is true");
  expect_refused("llama", R"("rope_scaling": [])", "rope_scaling is a list");
  expect_refused("falcon", R"("alibi": "false")", "alibi is \"false\", but must be true or false");
  expect_refused("qwen2", R"("layer_types": ["full_attention", 1])", "layer_types[1] is 1");
  expect_refused("mpt", R"("attn_config": 1)", "attn_config is 1");
}

TEST(HfConfigInput, SizesThatNoModelHas) {
  for (const std::string key : {"hidden_size", "num_attention_heads", "num_key_value_heads",
                                "head_dim", "num_hidden_layers", "max_position_embeddings"}) {
    for (const char* size : {"0", "-1", "1e10", "18446744073709551617"}) {
      expect_refused("llama", '"' + key + "\": " + size, key + " is ");
    }
  }
  expect_refused("bert", R"("max_position_embeddings": 1e9)", "max_position_embeddings is");
  expect_refused("t5", R"("relative_attention_num_buckets": 1e6)", "relative_attention_num_buck");
}

TEST(HfConfigInput, BadScalings) {
  expect_scaling_refused(R"("type": "ntk")", R"(type is "ntk", but must be default, linear)");
  expect_scaling_refused(R"("type": "mrope")", R"(type is "mrope")");
  expect_scaling_refused(R"("type": "linear", "factor": 0)", "factor is 0");
  expect_scaling_refused(R"("type": "yarn", "factor": 2, "beta_slow": 40)", "beta_slow is 40");
  expect_scaling_refused(R"("type": "yarn", "factor": 2, "beta_fast": 0.5)", "beta_fast is 0.5");
  expect_scaling_refused(R"("type": "longrope", "short_factor": [1])", "short_factor has 1 entr");
  expect_refused("llama", R"("rope_theta": 1)", "rope_theta is 1");
}

TEST(HfConfigInput, KeysThatDisagree) {
  expect_refused("llama", R"("num_key_value_heads": 3)", "num_key_value_heads is 3");
  expect_refused("llama", R"("hidden_size": 66)", "hidden_size is 66");
  expect_refused("llama", R"("head_dim": 7)", "head_dim gives a rotary width of 7");
  expect_refused("gpt_neox", R"("head_dim": 8)", "head_dim is 8, but must be 16");
  expect_refused("gpt2", R"("n_head": 8)", "n_head is 8, but must be the same as num_attention_");
  expect_refused("qwen2", R"("layer_types": ["full_attention"])", "layer_types has 1 entries");
  expect_refused("gemma2", R"("sliding_window": null)", "sliding_window is unset");
  expect_refused("qwen2_vl", "", "mrope_section adds up to 64, but there are 8");
  expect_refused("roberta", R"("pad_token_id": 255)", "pad_token_id is 255");
  expect_refused("llama", R"("rope_scaling": {"type": "linear", "factor": 2},
      "rope_parameters": {"rope_theta": 5e5})",
                 "rope_scaling and rope_parameters disagree");
}

TEST(HfConfigInput, SettingsThatAFamilyDoesNotHave) {
  expect_refused("bert", R"("position_embedding_type": "relative_key")", "position_embedding_type");
  expect_refused("mpt", R"("attn_config": {"alibi": false})", "attn_config.alibi is false");
  expect_refused("llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5");
  expect_refused("llama", R"("rope_parameters": {"full_attention": {}})", "rope_parameters has");
  expect_refused("olmo3", R"("rope_parameters": {"rope_theta": 5})", "rope_parameters must keep");
  expect_refused("gptj", R"("rope_scaling": {"type": "linear"})", "rope_scaling is an object");
  expect_refused("bloom", R"("is_causal": false)", "is_causal is false");
  expect_refused("qwen3_vl_text", R"("rope_scaling": {"mrope_interleaved": false})",
                 "rope_scaling.mrope_interleaved is false");
  expect_refused("qwen2", R"("layer_types": ["chunked_attention", ""])", "layer_types[0] is");
}

TEST(HfConfigInput, ANumberThatIsNotFiniteIsRefusedWhereItIsRead) {
  expect_text_refused(llama + R"(, "rope_theta": Infinity})", R"(rope_theta is "Infinity")");
}

TEST(HfConfigInput, ABlockDropsNoKey) {
  const std::string yarn = R"("rope_type": "yarn", "factor": 4, )";
  expect_scaling_refused(yarn + R"("attn_factor": 0.878)",
                         "attn_factor is 0.878, which may change");
  expect_scaling_refused(yarn + R"("long_mscale": 1)", "long_mscale is 1");
  expect_scaling_refused(yarn + R"("llama_4_scaling_beta": 0.1)", "llama_4_scaling_beta is 0.1");
  expect_scaling_refused(yarn + R"("type": "linear")", "type is \"linear\", but must be the same");
  expect_scaling_refused(R"("type": "default", "factor": 4)", "factor is 4");
  expect_scaling_refused(R"("type": "dynamic", "factor": 1, "alpha": 1000)", "alpha is 1000");
  expect_scaling_refused(R"("type": "linear", "factor": 2, "attention_factor": 2)", "attention_f");
  expect_refused("olmo3", R"("rope_parameters": {"full_attention": {}, "factor": 2})",
                 "rope_parameters.factor is 2");
  expect_refused("llama", R"("rope_scaling": {"type": "linear", "factor": 2},
      "rope_parameters": {"rope_type": "linear", "factor": 4})",
                 "rope_scaling and rope_parameters disagree on the scaling");
  const std::string harmless = R"("finetuned": true, "attn_factor": 1, "low_freq_factor": 1)";
  EXPECT_EQ(small_config("llama", R"("rope_scaling": {)" + yarn + harmless + "}").describe(0),
            "RoPE, halves, base 10000, YaRN x4 from 256; causal; scale 0.25");
}

TEST(HfConfigInput, SettingsBesideTheTextModelMustRepeatItsOwn) {
  const std::string linear = R"("rope_scaling": {"type": "linear", "factor": 2})";
  const auto text = [](const std::string& more) {
    return R"(, "text_config": {"num_key_value_heads": 4, )" + sizes + more + "}";
  };
  expect_refused("mistral3", linear + text(""), "rope_scaling is an object, which may change");
  expect_refused("mistral3", R"("rope_theta": 5e5)" + text(""), "rope_theta is 500000");
  EXPECT_EQ(
      small_config("mistral3", linear + R"(, "rope_theta": 1e4)" + text(", " + linear)).describe(0),
      "RoPE, halves, base 10000, linear x2; window of 4096 keys; scale 0.25");
}

TEST(HfConfigInput, ABlockBesideTheTextModelDropsNoKey) {
  const std::string text = R"(, "text_config": {"num_key_value_heads": 4, )" + sizes + "}";
  expect_refused("mistral3", R"("rope_parameters": {"rope_theta": 5e5})" + text,
                 "rope_parameters is");
  expect_refused("mistral3", R"("rope_scaling": {"alpha": 9})" + text, "rope_scaling.alpha is 9");
}

TEST(HfConfigInput, ATowerIsRefusedOnlyWhenItIsAskedFor) {
  const auto llava =
      small_config("llava", R"("text_config": {}, "vision_config": {"model_type": "x"})");
  EXPECT_EQ(llava.heads(), 32);
  expect_error([&] { llava.part("vision_config"); }, R"(vision_config.model_type is "x")");
  expect_error([&] { llava.part("audio_config"); }, R"(has no part "audio_config")");
}

TEST(HfConfigInput, SettingsOfLayersAndGrids) {
  expect_refused("gemma4_text", R"("per_layer_config": {"01": {"sliding_window": 4}})",
                 "per_layer_config.01.sliding_window is not supported");
  expect_refused("gemma4_text", R"("per_layer_config": {"2": {}})",
                 "per_layer_config.2 is not one");
  expect_refused("gemma4_text", R"("num_kv_shared_layers": 1)", "num_kv_shared_layers is 1");
  expect_refused("gemma4_text", R"("rope_scaling": {"type": "linear"})",
                 "rope_scaling is not read");
  expect_refused("nemotron_h", R"("hybrid_override_pattern": "M")", "hybrid_override_pattern is");
  expect_refused("minimax_m2", R"("rotary_dim": 64, "partial_rotary_factor": 0.25)",
                 "partial_rotary_factor and rotary_dim disagree");
  expect_refused("lfm2_moe", "", "layer_types is missing");
  expect_refused("wav2vec2-bert", R"("position_embeddings_type": "rotary")",
                 "position_embeddings_");
  expect_refused("vit", R"("image_size": 8, "patch_size": 16)", "image_size must hold 1 to");
  expect_refused("beit", R"("image_size": [32, 48], "patch_size": 16,
      "use_relative_position_bias": true)",
                 "image_size is a list, but must be square");
}

TEST(HfConfigInput, KeysOfAModelsOwnCode) {
  expect_refused("gpt2", R"("position_embedding_type": "rope")", "position_embedding_type is");
  expect_refused("xlm-roberta", R"("position_embedding_type": "rotary")",
                 "position_embedding_type");
  expect_refused("bert", R"("alibi_starting_size": 512)", "alibi_starting_size is 512");
  expect_refused("gpt2", R"("rotary_emb_fraction": 1)", "rotary_emb_fraction is 1");
  expect_refused("llama", R"("use_alibi": true)", "use_alibi is true");
  expect_refused("llama", R"("rope_interleaved": true)", "rope_interleaved is true");
  expect_refused("llama", R"("rotary_pct": 0.5)", "rotary_pct is 0.5");
  expect_refused("qwen2", R"("dual_chunk_attention_config": {"chunk_size": 8})", "dual_chunk_att");
  expect_refused("mpt", R"("attn_config": {"clip_qkv": 6})", "attn_config.clip_qkv is 6");
}

TEST(HfConfigInput, OlderListsOfLayers) {
  const auto hybrid = small_config("qwen3_5_text", R"("layer_types": ["mamba", "attention"])");
  EXPECT_FALSE(hybrid.has_attention(0));
  EXPECT_TRUE(hybrid.has_attention(1));
  const auto cut = small_config("smollm3", R"("no_rope_layers": [0, 1, 0, 1])");
  EXPECT_FALSE(cut.rope(0, 1));
  EXPECT_TRUE(cut.rope(1, 1));
}

TEST(HfConfigInput, AMessageStaysShortAndPrintable) {
  expect_refused("llama", R"("rope_theta": "\u001b[2J)" + std::string(999, 'x') + "\"",
                 R"(rope_theta is "\u001b[2J)" + std::string(50, 'x') + "..., but");
}

TEST(HfConfigInput, WrongRequests) {
  const auto decoder = small_config("llama");
  const auto t5 = small_config("t5");
  const Eigen::MatrixXd transposed = Eigen::MatrixXd::Zero(4, 32);
  expect_error([&] { decoder.layer<double>(2, 1); }, "there is no layer 2");
  expect_error([&] { decoder.layer<double>(-1, 1); }, "there is no layer -1");
  expect_error([&] { decoder.layer<double>(0, -1); }, "the tokens in use are -1");
  expect_error([&] { decoder.layer<double>(0, 1, transposed); }, "these layers have none");
  expect_error([&] { decoder.encoder(); }, "llama is not an encoder-decoder");
  expect_error([&] { t5.layer<double>(0, 1); }, "choose encoder(), decoder()");
  expect_error([&] { t5.encoder().layer<double>(0, 1); }, "pass its table");
  expect_error([&] { t5.encoder().layer<double>(0, 1, transposed); }, "must be 32 x 4");
  expect_error([&] { small_config("qwen3_5_text").layer<double>(0, 1); }, "linear attention");

  pe::RowMatrix<double> x = pe::RowMatrix<double>::Zero(1, 64);
  const auto without_table = small_config("bert").layer<double>(0, 1);
  expect_error([&] { pe::embed(pe::view(x), without_table.encoding); }, "pass their table");
  const auto convolving = small_config("wav2vec2").layer<double>(0, 1);
  expect_error([&] { pe::embed(pe::view(x), convolving.encoding); }, "PositionalConvolution");
}

}  // namespace hf_config_input_test

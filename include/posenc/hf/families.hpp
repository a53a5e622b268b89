// All that differs among model families, as transformers 5 has it. The code that reads a config
// names no family: it asks for keys, and a family's row says which of them count.
#pragma once

#include <string_view>

namespace posenc::hf::detail {

enum class Scheme { none, rope, alibi, t5, absolute, sinusoidal };
enum class Architecture { decoder, encoder, encoder_decoder };

/// Where a family has a RoPE block for each layer type: which of them `rope_scaling` reaches.
enum class RopeBlocks { shared, full_layers_scaled, all_layers_scaled };

struct Family {
  std::string_view name;
  Scheme scheme = Scheme::rope;
  Architecture architecture = Architecture::decoder;

  // The next three are the members of JSON objects.

  /// The optional keys that it reads, with their defaults (null for none). Others are ignored.
  std::string_view keys = "";
  /// Settings that are built into it. A file that says otherwise is refused.
  std::string_view fixed = "";
  /// Its own names for common keys.
  std::string_view spellings = "";

  RopeBlocks rope_blocks = RopeBlocks::shared;
  bool needs_rope_block = false;  ///< transformers would make up a scaling without one.
  bool yarn_is_longrope = false;  ///< Early files gave LongRoPE that name.
  bool only_sliding_layers_rotate = false;
  bool scales_queries = false;     ///< By llama_4_scaling_beta.
  bool has_sinks = false;          ///< A learned logit for each head.
  bool table_per_layer = false;    ///< Otherwise a stack's layers share one.
  int rows_before_position_0 = 0;  ///< Added to the table's configured size.
};

/// A multimodal model, of which only the language model is read.
struct Wrapper {
  std::string_view name;
  std::string_view text_family;
  bool text_may_name_family = false;  ///< By its own model_type.
  bool text_may_be_on_top = false;    ///< Instead of in text_config.
};

inline constexpr Wrapper wrappers[] = {
    {.name = "gemma3", .text_family = "gemma3_text"},
    {.name = "mistral3", .text_family = "mistral", .text_may_name_family = true},
    {.name = "qwen2_vl", .text_family = "qwen2_vl_text", .text_may_be_on_top = true},
    {.name = "qwen2_5_vl", .text_family = "qwen2_5_vl_text", .text_may_be_on_top = true},
    {.name = "qwen3_vl", .text_family = "qwen3_vl_text"},
    {.name = "qwen3_5", .text_family = "qwen3_5_text"},
};

constexpr Family like(Family family, std::string_view name) {
  family.name = name;
  return family;
}

// clang-format off
inline constexpr Family mistral_family = {
    .name = "mistral",
    .keys = R"("num_key_value_heads": 8, "head_dim": null, "layer_types": null,
               "sliding_window": 4096)"};

inline constexpr Family qwen2_vl_family = {
    .name = "qwen2_vl_text",
    .keys = R"("num_key_value_heads": 8, "rope_theta": 1e6, "mrope_section": [16, 24, 24],
               "layer_types": null, "use_sliding_window": false, "sliding_window": 4096,
               "max_window_layers": 80)",
    .fixed = R"("mrope_interleaved": false, "is_causal": true,
                "original_max_position_embeddings": null)"};

constexpr Family t5_family(std::string_view name, bool table_per_layer) {
  return {.name = name,
          .scheme = Scheme::t5,
          .architecture = Architecture::encoder_decoder,
          .keys = R"("head_dim": 64, "num_decoder_layers": null,
                     "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128)",
          .fixed = R"("scale_attn_weights": false)",
          .spellings = R"("hidden_size": "d_model", "num_attention_heads": "num_heads",
                          "num_hidden_layers": "num_layers", "head_dim": "d_kv")",
          .table_per_layer = table_per_layer};
}

inline constexpr std::string_view gpt_spellings =
    R"("hidden_size": "n_embd", "num_attention_heads": "n_head", "num_hidden_layers": "n_layer",
       "max_position_embeddings": "n_positions")";

inline constexpr std::string_view bart_spellings =
    R"("hidden_size": "d_model", "num_attention_heads": "encoder_attention_heads",
       "num_hidden_layers": "encoder_layers")";

inline constexpr Family families[] = {
    {.name = "llama", .keys = R"("num_key_value_heads": null, "head_dim": null)"},
    mistral_family,
    like(mistral_family, "ministral"),  // What transformers saves a mistral with layer_types as.
    {.name = "ministral3",
     .keys = R"("num_key_value_heads": 8, "head_dim": 128, "sliding_window": null)",
     .needs_rope_block = true,
     .scales_queries = true},
    {.name = "qwen2",
     .keys = R"("num_key_value_heads": 32, "head_dim": null, "layer_types": null,
                "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28)"},
    {.name = "qwen3",
     .keys = R"("num_key_value_heads": 32, "head_dim": 128, "layer_types": null,
                "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28)"},
    {.name = "qwen3_5_text",
     .keys = R"("num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25,
                "mrope_section": [11, 11, 10], "layer_types": null, "full_attention_interval": 4)",
     .fixed = R"("mrope_interleaved": true)"},
    qwen2_vl_family,
    like(qwen2_vl_family, "qwen2_5_vl_text"),
    {.name = "qwen3_vl_text",
     .keys = R"("num_key_value_heads": 32, "head_dim": 128, "rope_theta": 5e5,
                "mrope_section": [24, 20, 20])",
     .fixed = R"("mrope_interleaved": true)"},
    {.name = "gemma2",
     .keys = R"("num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
                "attn_logit_softcapping": 50, "layer_types": null, "sliding_window": 4096)",
     .fixed = R"("sliding_window_pattern": 2, "use_bidirectional_attention": false)"},
    // Released Gemma 3 files leave out every size that has its default value.
    {.name = "gemma3_text",
     .keys = R"("hidden_size": 2304, "num_hidden_layers": 26, "num_attention_heads": 8,
                "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
                "query_pre_attn_scalar": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
                "layer_types": null, "sliding_window": 4096, "sliding_window_pattern": 6,
                "use_bidirectional_attention": false)",
     .fixed = R"("is_causal": true)",
     .rope_blocks = RopeBlocks::full_layers_scaled},
    {.name = "phi",
     .keys = R"("num_key_value_heads": null, "head_dim": null, "partial_rotary_factor": 0.5)"},
    {.name = "phi3",
     .keys = R"("num_key_value_heads": null, "head_dim": null, "partial_rotary_factor": 1,
                "original_max_position_embeddings": 4096, "sliding_window": null)",
     .yarn_is_longrope = true},
    {.name = "deepseek_v2",
     .keys = R"("qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128)",
     .fixed = R"("rope_interleave": true)"},
    {.name = "deepseek_v3",
     .keys = R"("qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
                "rope_interleave": true)"},
    {.name = "gpt_oss",
     .keys = R"("num_key_value_heads": 8, "head_dim": 64, "rope_theta": 150000,
                "layer_types": null, "sliding_window": 128)",
     .fixed = R"("sliding_window_pattern": 2)",
     .needs_rope_block = true,
     .has_sinks = true},
    {.name = "gpt_neox",
     .keys = R"("partial_rotary_factor": 0.25)",
     .spellings = R"("rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct")"},
    {.name = "gptj",
     .keys = R"("rotary_dim": 64)",
     .fixed = R"("rope_interleave": true, "rope_theta": 1e4, "rope_scaling": null,
                 "rope_parameters": null)",
     .spellings = gpt_spellings},
    {.name = "falcon",
     .keys = R"("num_kv_heads": null, "new_decoder_architecture": false, "multi_query": true,
                "alibi": false)",
     .spellings = R"("hidden_size": "n_embed")"},
    {.name = "stablelm", .keys = R"("num_key_value_heads": 32, "partial_rotary_factor": 0.25)"},
    {.name = "cohere2",
     .keys = R"("num_key_value_heads": null, "head_dim": null, "layer_types": null,
                "sliding_window": 4096, "sliding_window_pattern": 4)",
     .fixed = R"("rope_interleave": true)",
     .only_sliding_layers_rotate = true},
    {.name = "olmo3",
     .keys = R"("num_key_value_heads": null, "head_dim": null, "rope_theta": 5e5,
                "layer_types": null, "sliding_window": 4096)",
     .fixed = R"("sliding_window_pattern": 4)",
     .rope_blocks = RopeBlocks::full_layers_scaled},
    {.name = "smollm3",
     .keys = R"("num_key_value_heads": 4, "head_dim": null, "rope_theta": 2e6,
                "no_rope_layers": null, "no_rope_layer_interval": 4, "layer_types": null,
                "use_sliding_window": false, "sliding_window": null)"},
    {.name = "modernbert",
     .architecture = Architecture::encoder,
     .keys = R"("rope_theta": 160000, "rope_local_base_freq": 1e4, "layer_types": null,
                "global_attn_every_n_layers": 3, "local_attention": 128, "sliding_window": null)",
     .spellings = R"("rope_theta": "global_rope_theta",
                     "rope_local_base_freq": "local_rope_theta")",
     .rope_blocks = RopeBlocks::all_layers_scaled},
    {.name = "bloom",
     .scheme = Scheme::alibi,
     .spellings = R"("hidden_size": "n_embed", "num_attention_heads": "n_head",
                     "num_hidden_layers": "n_layer")"},
    {.name = "mpt",
     .scheme = Scheme::alibi,
     .fixed = R"("attn_config": {"alibi": true, "prefix_lm": false, "clip_qkv": null,
                                 "rope": false, "sliding_window_size": -1,
                                 "attn_logit_softcapping": null,
                                 "attn_type": "multihead_attention"})",
     .spellings = R"("hidden_size": "d_model", "num_attention_heads": "n_heads",
                     "num_hidden_layers": "n_layers", "max_position_embeddings": "max_seq_len")"},
    t5_family("t5", /*table_per_layer=*/false),
    t5_family("mt5", /*table_per_layer=*/false),
    t5_family("umt5", /*table_per_layer=*/true),
    {.name = "bert",
     .scheme = Scheme::absolute,
     .architecture = Architecture::encoder,
     .keys = R"("is_decoder": false)",
     .fixed = R"("position_embedding_type": "absolute")"},
    {.name = "roberta",
     .scheme = Scheme::absolute,
     .architecture = Architecture::encoder,
     .keys = R"("is_decoder": false, "pad_token_id": 1)",
     .fixed = R"("position_embedding_type": "absolute")"},
    {.name = "gpt2",
     .scheme = Scheme::absolute,
     .keys = R"("scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false)",
     .spellings = gpt_spellings},
    {.name = "opt", .scheme = Scheme::absolute, .rows_before_position_0 = 2},
    {.name = "bart",
     .scheme = Scheme::absolute,
     .architecture = Architecture::encoder_decoder,
     .keys = R"("decoder_layers": null, "decoder_attention_heads": null)",
     .spellings = bart_spellings,
     .rows_before_position_0 = 2},
    {.name = "marian",
     .scheme = Scheme::sinusoidal,
     .architecture = Architecture::encoder_decoder,
     .keys = R"("decoder_layers": null, "decoder_attention_heads": null)",
     .spellings = bart_spellings},
};
// clang-format on

}  // namespace posenc::hf::detail

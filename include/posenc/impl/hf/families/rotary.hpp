// Text models with RoPE, and the hybrids among their relatives. row.hpp explains the entries, and
// tools/check_configs proves each row against transformers.
#pragma once

#include "posenc/impl/hf/row.hpp"

namespace posenc::hf::detail::rows {

using namespace key;  // NOLINT(google-build-using-namespace): the rows are made of its names

// clang-format off
inline constexpr Entries llama = {{num_key_value_heads}, {head_dim}};
inline constexpr Entries mistral = {like(llama), {num_key_value_heads, 8}, {sliding_window, 4096}};
inline constexpr Entries adjacent = {fixed(rope_interleave, true)};
inline constexpr Entries half_rotary = {like(llama), {partial_rotary_factor, 0.5}};
inline constexpr Entries qwen2 = {like(llama), Layers::last_ones_slide, {num_key_value_heads, 32},
    {layer_types}, {use_sliding_window, false}, {sliding_window, 4096}, {max_window_layers, 28}};
inline constexpr Entries qwen2_vl = {like(qwen2), Axes::sectioned, {mrope_section, "[16, 24, 24]"},
    {rope_theta, 1e6}, ignored(head_dim), fixed(is_causal, true),
    fixed(original_max_position_embeddings)};
inline constexpr Entries qwen3_vl = {like(llama), Axes::interleaved, {mrope_section, "[24, 20, 20]"},
    {rope_theta, 5e5}};
inline constexpr Entries qwen3_next = {Trait::hybrid, Layers::period_ends_attending, {layer_types},
    {full_attention_interval, 4}, {num_key_value_heads, 2}, {head_dim, 256},
    {partial_rotary_factor, 0.25}};
inline constexpr Entries qwen3_5 = {like(qwen3_next), Axes::interleaved,
    {mrope_section, "[11, 11, 10]"}};
inline constexpr Entries glm_vl = {like(llama), Axes::sectioned, {mrope_section, "[8, 12, 12]"},
    {partial_rotary_factor, 1}};
inline constexpr Entries patterned = {like(llama), Layers::period_ends_full, {layer_types},
    {sliding_window, 4096}};
inline constexpr Entries by_type = {like(llama), RopeBlocks::only_by_type, {layer_types}};
inline constexpr Entries gemma2 = {like(patterned), {num_key_value_heads, 4}, {head_dim, 256},
    {query_pre_attn_scalar, 256}, {attn_logit_softcapping, 50}, fixed(sliding_window_pattern, 2),
    fixed(use_bidirectional_attention, false)};
inline constexpr Entries gemma3 = {like(patterned), RopeBlocks::full_layers_scaled, {head_dim, 256},
    {rope_theta, 1e6}, {rope_local_base_freq, 1e4}};
inline constexpr Entries gemma4 = {like(patterned), RopeBlocks::only_by_type,
    Trait::last_layer_is_full, Trait::window_reaches_one_further,
    {num_key_value_heads, 4}, {head_dim, 256}, {per_layer_config},
    {global_head_dim, 512}, {num_global_key_value_heads}, {attention_k_eq_v, false},
    {num_kv_shared_layers, 0}, {sliding_window, 512}, fixed(sliding_window_pattern, 6),
    fixed(scale_attn_weights, false), one_of(use_bidirectional_attention, "vision all"),
    {rope_parameters, R"({"sliding_attention": {"rope_theta": 1e4}, "full_attention":
        {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})"}};
inline constexpr Entries cohere2 = {like(patterned), like(adjacent), {sliding_window_pattern, 4},
    Trait::only_sliding_layers_rotate};
inline constexpr Entries local_rope = {Trait::only_sliding_layers_rotate,
    Trait::full_layers_rotate_without_a_window};
inline constexpr Entries muse = {like(llama), Layers::period_ends_last, {layer_types},
    fixed(sliding_window_pattern, 4), {sliding_window, 2048}, Trait::layer_bases_only_switch,
    {layer_rope_theta}, renamed(key_multiplier, "qk_scale_factor")};
inline constexpr Entries granite = {like(llama), {attention_multiplier, 1}};
inline constexpr Entries granite_swa = {like(granite), Layers::period_starts_full, Trait::sinks,
    {layer_types}, {sliding_window, 128}, fixed(sliding_window_pattern, 4), {layer_rope_theta}};
inline constexpr Entries latent = {Trait::latent, {qk_nope_head_dim, 128}, {qk_rope_head_dim, 64},
    {v_head_dim, 128}};
inline constexpr Entries deepseek_v3 = {like(latent), Trait::yarn_corrects_scale,
    {rope_interleave, true}};
inline constexpr Entries gpt_oss = {like(llama), Trait::needs_rope_block, Trait::sinks,
    {head_dim, 64}, {rope_theta, 150000}, {sliding_window, 128}};
inline constexpr Entries gpt_spellings = {spelt(hidden_size, "n_embd"),
    spelt(num_attention_heads, "n_head"), spelt(num_hidden_layers, "n_layer"),
    spelt(max_position_embeddings, "n_positions")};
inline constexpr Entries neox = {spelt(rope_theta, "rotary_emb_base"),
    spelt(partial_rotary_factor, "rotary_pct")};
inline constexpr Entries modernbert = {Layers::period_starts_full, RopeBlocks::all_layers_scaled,
    {layer_types}, {sliding_window_pattern, 3}, {local_attention, 128}, {sliding_window},
    {rope_theta, 160000}, {rope_local_base_freq, 1e4}, spelt(rope_theta, "global_rope_theta"),
    renamed(sliding_window_pattern, "global_attn_every_n_layers"),
    spelt(rope_local_base_freq, "local_rope_theta")};
inline constexpr Entries lfm2 = {like(llama), Trait::hybrid, {layer_types}, {num_key_value_heads, 8},
    {rope_theta, 1e6}};
inline constexpr Entries gte = {Architecture::encoder, Trait::has_fixed_ntk, {rope_theta, 160000},
    fixed(position_embedding_type, "rope")};
inline constexpr Entries nomic_bert = {Architecture::encoder, {head_dim}, {rope_theta, 1000},
    spelt(hidden_size, "n_embd"), spelt(num_attention_heads, "n_head"),
    spelt(num_hidden_layers, "n_layer"), {n_positions}, {rotary_emb_base}, {rotary_scaling_factor},
    {max_trained_positions, 2048}, fixed(scale_attn_by_inverse_layer_idx, false),
    fixed(num_key_value_heads), renamed(num_key_value_heads, "num_heads_kv")};

inline constexpr Row rotary_families[] = {
    // Llama and its plain relatives
    {"llama arcee aria_text jais2 olmo2", {like(llama)}},
    {"deepseek_ocr2_text", {{num_key_value_heads}}},
    {"olmo olmoe", {like(llama), fixed(clip_qkv)}},
    {"flex_olmo", {like(llama), {rope_theta, 5e5}}},
    {"apertus apertus1p5_text", {like(llama), Trait::needs_rope_block, {rope_theta, 12e6}}},
    {"bitnet", {like(llama), {num_key_value_heads, 5}, {rope_theta, 5e5}}},
    {"hunyuan_v1_dense hunyuan_v1_moe", {like(llama), Trait::has_ntk_alpha, Trait::norm_after_rope,
        Trait::gain_after_rope, {rms_norm_eps, 1e-5}, fixed(use_qk_norm, true),
        fixed(use_cla, false)}},
    {"nanochat", {like(llama), Trait::rotates_backwards, Trait::norm_after_rope,
        {rms_norm_eps, 1e-6}}},
    {"chameleon", {like(llama), {num_key_value_heads, 32}}},
    {"emu3_text_model", {like(llama), {num_key_value_heads, 8}, {rope_theta, 1e6}}},
    {"exaone", {like(llama), {num_key_value_heads, 8}, {rope_theta, 5e5},
        spelt(num_hidden_layers, "num_layers")}},
    {"gemma", {{num_key_value_heads, 16}, {head_dim, 256}}},
    {"hy_v3", {{num_key_value_heads, 8}, {head_dim, 128}, {rope_theta, 11158840}}},
    {"internlm3", {like(llama), {num_key_value_heads, 2}}},
    {"iquestcoder", {like(llama), {num_key_value_heads, 8}}},
    {"minicpm5_moe", {{num_key_value_heads, 2}, {head_dim, 128}, {rope_theta, 5e6}}},
    {"mllama_text_model", {{num_key_value_heads, 8}, {rope_theta, 5e5},
        {cross_attention_layers, "[3, 8, 13, 18, 23, 28, 33, 38]"}}},
    {"molmo3_text", {{num_key_value_heads, 8}, {head_dim, 128}, {rope_theta, 5e6}}},
    {"seed_oss", {{num_key_value_heads, 8}, {head_dim, 128}}},
    {"solar_open", {{num_key_value_heads, 8}, {head_dim, 128}, {rope_theta, 1e6},
        {partial_rotary_factor, 1}}},
    {"cohere", {like(llama), like(adjacent), {rope_theta, 5e5}}},
    {"ernie4_5", {like(adjacent), {num_key_value_heads, 2}, {head_dim, 128}, {rope_theta, 5e5}}},
    {"ernie4_5_moe", {like(llama), like(adjacent), {num_key_value_heads, 4}, {rope_theta, 5e5}}},
    {"helium", {like(adjacent), {num_key_value_heads, 20}, {head_dim, 128}, {rope_theta, 1e5}}},

    // A scale of their own
    {"granite granitemoe granitemoeshared granite4_vision_text", {like(granite)}},
    {"granite_docling_text", {like(granite), {num_key_value_heads, 4},
        {attention_multiplier, 0.015625}}},
    {"granite_swa", {like(granite_swa), {num_key_value_heads, 4}}},
    {"granitemoe_swa", {like(granite_swa)}},
    {"hyperclovax", {like(llama), {attention_multiplier}}},
    {"falcon_h1", {like(llama), {num_key_value_heads, 8}, {key_multiplier, 1}}},

    // RoPE on a part of the head
    {"phi nemotron", {like(half_rotary)}},
    {"persimmon", {{partial_rotary_factor, 0.5}}},
    {"stablelm", {{num_key_value_heads, 32}, {partial_rotary_factor, 0.25}}},
    {"glm glm4", {like(half_rotary), like(adjacent), {num_key_value_heads, 2}, {head_dim, 128}}},
    {"glm4_moe", {like(half_rotary), {num_key_value_heads, 8}}},
    {"gpt_neox", {like(neox), {partial_rotary_factor, 0.25}}},
    {"gpt_neox_japanese", {like(neox), {partial_rotary_factor, 1}}},
    {"gptj codegen", {like(gpt_spellings), like(adjacent), {rotary_dim, 64}, fixed(rope_theta, 1e4),
        fixed(rope_scaling), fixed(rope_parameters)}},
    {"minimax_m2", {{num_key_value_heads, 8}, {head_dim, 128}, {rope_theta, 5e6}, {rotary_dim},
        {partial_rotary_factor}}},
    {"param2moe", {like(llama), {num_key_value_heads, 8}, {rope_theta, 5e5},
        {partial_rotary_factor, 1}}},
    {"sarvam_moe", {{num_key_value_heads, 4}, {head_dim, 64}, {rope_theta, 8e6},
        {partial_rotary_factor, 1}}},
    {"phi3", {like(llama), Trait::yarn_is_longrope, {partial_rotary_factor, 1}, {sliding_window},
        {original_max_position_embeddings, 4096}}},
    {"falcon", {Trait::alibi_is_scaled, {alibi, false}, {multi_query, true},
        {new_decoder_architecture, false}, {num_key_value_heads},
        renamed(num_key_value_heads, "num_kv_heads"), spelt(hidden_size, "n_embed")}},

    // One window for all layers. transformers saves a mistral with layer_types as a ministral.
    {"mistral ministral", {like(mistral), {layer_types}}},
    {"voxtral_realtime_text", {like(mistral)}},
    {"voxtral_realtime_encoder", {{head_dim, 64}, {sliding_window, 750},
        fixed(num_key_value_heads), spelt(hidden_size, "d_model"),
        spelt(num_attention_heads, "encoder_attention_heads"),
        spelt(num_hidden_layers, "encoder_layers")}},
    {"ministral3", {like(mistral), Trait::needs_rope_block, Trait::scales_queries, {head_dim, 128},
        {sliding_window}}},
    {"mixtral", {like(mistral), {sliding_window}, {rope_theta, 1e6}}},
    {"phimoe", {like(mistral), Trait::amplitude_by_length, {sliding_window}, {rope_theta, 1e6}}},
    {"starcoder2", {like(llama), {num_key_value_heads, 2}, {sliding_window}}},
    {"qwen3_moe", {like(mistral), {num_key_value_heads, 4}, {use_sliding_window, false}}},

    // Sliding and full layers
    {"qwen2", {like(qwen2)}},
    {"qwen3", {like(qwen2), {head_dim, 128}}},
    {"qwen2_moe", {like(qwen2), Layers::even_ones_slide, {num_key_value_heads, 16}}},
    {"dots1", {like(qwen2), ignored(use_sliding_window), {max_window_layers, 62}}},
    {"gemma2 vaultgemma", {like(gemma2)}},
    {"gemma3_text", {like(gemma3), {num_key_value_heads, 4}, {query_pre_attn_scalar, 256},
        {sliding_window_pattern, 6}, {use_bidirectional_attention, false}, fixed(is_causal, true),
        // Released files leave out every size that has its default value.
        {hidden_size, 2304}, {num_hidden_layers, 26}, {num_attention_heads, 8},
        {max_position_embeddings, 131072}}},
    {"gemma3n_text", {like(gemma3), {num_key_value_heads, 2}, {sliding_window, 512},
        fixed(sliding_window_pattern, 5), {num_kv_shared_layers, 15},
        fixed(scale_attn_weights, false)}},
    {"gemma4_text", {like(gemma4)}},
    {"embedding_gemma2_text", {like(gemma4), Architecture::encoder, {num_key_value_heads, 2},
        {num_global_key_value_heads, 1}, {sliding_window_pattern, 6}, ignored(attention_k_eq_v),
        ignored(num_kv_shared_layers), ignored(use_bidirectional_attention), {rope_parameters,
        R"({"sliding_attention": {"rope_theta": 1e4}, "full_attention": {"rope_theta": 1e6}})"}}},
    {"gemma4_unified_text", {like(gemma4), {sliding_window, 1024}}},
    {"cohere2", {like(cohere2)}},
    {"cohere2_moe", {like(cohere2), {head_dim, 128}, {first_k_dense_replace, 0},
        {prefix_dense_sliding_window_pattern, 1}}},
    {"afmoe", {like(patterned), Trait::only_sliding_layers_rotate, {head_dim, 128},
        {sliding_window, 1024}, {sliding_window_pattern, 4},
        renamed(sliding_window_pattern, "global_attn_every_n_layers")}},
    {"exaone4 exaone_moe", {like(patterned), like(local_rope), {num_key_value_heads, 32},
        {sliding_window_pattern, 4}}},
    {"cwm", {like(patterned), Layers::period_starts_full, Trait::needs_rope_block,
        {num_key_value_heads, 8}, {head_dim, 128}, {rope_theta, 1e6}, {sliding_window, 8192},
        fixed(sliding_window_pattern, 4)}},
    {"kolibri1", {like(patterned), like(local_rope), {num_key_value_heads, 4}, {head_dim, 128}, {sliding_window, 513},
        fixed(sliding_window_pattern, 5)}},
    {"flint", {Trait::sinks, Trait::only_sliding_layers_rotate,
        {layer_types}, cycle("FF|SSSF|F"), {num_key_value_heads, 4}, {head_dim, 128},
        {sliding_window, 513}}},
    {"gpt_oss", {like(gpt_oss), Layers::period_ends_full, {layer_types}, {num_key_value_heads, 8},
        fixed(sliding_window_pattern, 2)}},
    {"olmo3", {like(patterned), RopeBlocks::full_layers_scaled, {rope_theta, 5e5},
        fixed(sliding_window_pattern, 4)}},
    {"smollm3", {like(llama), Layers::unrotated_slide, {layer_types}, {num_key_value_heads, 4},
        {rope_theta, 2e6}, {no_rope_layers}, {no_rope_layer_interval, 4},
        {use_sliding_window, false}, {sliding_window}}},
    {"llama4_text", {like(adjacent), Layers::rotated_are_chunked, {layer_types},
        {num_key_value_heads, 8}, {head_dim, 128}, {rope_theta, 5e5}, {no_rope_layers},
        {no_rope_layer_interval, 4}, {attention_chunk_size, 8192}, {attn_temperature_tuning, true},
        {floor_scale, 8192}, {attn_scale, 0.1}, fixed(is_causal, true)}},
    {"modernbert-decoder", {like(modernbert)}},
    {"muse_glimmer_text", {like(muse), {num_key_value_heads, 2}, {head_dim, 128},
        {key_multiplier, 3.87}}},
    {"muse_spark_text", {like(muse), {num_key_value_heads, 16}, {head_dim, 64},
        Trait::needs_rope_block, {key_multiplier, 5.4730064863875}}},
    {"ergo", {like(by_type), like(adjacent), fixed(attention_multiplier),
        renamed(attention_multiplier, "global_attention_scale"), {num_key_value_heads, 8}, {sliding_window, 512},
        spelt(sliding_window, "local_attention_window"), Layers::period_ends_full,
        {sliding_window_pattern, 4}, renamed(sliding_window_pattern, "global_attention_every_n_layers"),
        Trait::flat_block_is_for_sliding_layers, {rope_theta, 1e6}}},
    {"mellum", {like(by_type), {num_key_value_heads, 4}, {head_dim, 128}, {sliding_window, 1024},
        cycle("|F|"), {rope_parameters,
        R"({"sliding_attention": {"rope_theta": 1e4}, "full_attention": {"rope_theta": 5e5}})"}}},
    {"laguna", {like(by_type), {num_key_value_heads, 8}, {head_dim, 128}, {sliding_window, 512},
        {partial_rotary_factor, 1}, {num_attention_heads_per_layer}, cycle("|F|"),
        {rope_parameters, R"({"sliding_attention": {"rope_theta": 1e4, "partial_rotary_factor": 1},
            "full_attention": {"rope_theta": 5e5, "partial_rotary_factor": 0.5}})"}}},
    {"mimo_v2_flash", {like(by_type), Trait::sliding_layers_have_sinks,
        Trait::sliding_layers_double_kv_heads, {num_key_value_heads, 4}, {head_dim, 192},
        {v_head_dim, 128}, {sliding_window, 129}, {partial_rotary_factor, 0.334},
        {earlier_keys}, renamed(earlier_keys, "sliding_window_size"), cycle("F|SSSSFS|"),
        {hybrid_layer_pattern}, fixed(add_swa_attention_sink_bias, true),
        fixed(add_full_attention_sink_bias, false), {rope_parameters,
        R"({"sliding_attention": {"rope_theta": 1e4, "partial_rotary_factor": 0.334},
            "full_attention": {"rope_theta": 5e6, "partial_rotary_factor": 0.334}})"}}},

    // Latent attention
    {"deepseek_v2", {like(deepseek_v3), like(adjacent)}},
    {"deepseek_v3 axk1 sarvam_mla youtu", {like(deepseek_v3)}},
    {"glm4_moe_lite", {like(deepseek_v3), {qk_nope_head_dim, 192}, {v_head_dim, 256},
        spelt(qk_rope_head_dim, "head_dim")}},
    {"mistral4", {like(deepseek_v3), Trait::needs_rope_block, Trait::scales_queries,
        {qk_nope_head_dim, 64}, {partial_rotary_factor}}},
    {"minicpm3", {like(deepseek_v3), fixed(rope_interleave, false), {qk_nope_head_dim, 64},
        {qk_rope_head_dim, 32}, {v_head_dim}}},

    // Hybrids
    {"qwen3_next", {like(qwen3_next)}},
    {"bailing_hybrid", {like(deepseek_v3), Trait::hybrid, Layers::period_ends_attending,
        {layer_types}, {full_attention_interval, 6}, {rope_theta, 6e6},
        renamed(full_attention_interval, "layer_group_size"),
        spelt(max_position_embeddings, "model_max_length")}},
    {"kimi_linear", {like(latent), Scheme::none, Trait::hybrid, Trait::keeps_idle_rope_keys,
        {layer_types}, cycle("L|LLLF|"), within("linear_attn_config"), {full_attn_layers},
        {kda_layers}, spelt(max_position_embeddings, "model_max_length")}},
    {"olmo_hybrid", {like(llama), Trait::hybrid, Layers::period_ends_attending, {layer_types},
        fixed(full_attention_interval, 4), Trait::some_layer_attends, Trait::null_base_is_no_rope}},
    {"minimax", {like(llama), Trait::hybrid, {layer_types}, cycle("|FL|"), {num_key_value_heads, 8},
        {rope_theta, 1e6}, fixed(sliding_window)}},
    {"lfm2", {like(lfm2), {attn_layer_indices}, renamed(attn_layer_indices, "full_attn_idxs")}},
    {"lfm2_moe", {like(lfm2), required(layer_types)}},
    {"lfm3", {like(by_type), Trait::hybrid, {num_key_value_heads, 4}, {head_dim, 128},
        {sliding_window, 256}, cycle("L|LFLS|"), {rope_parameters,
        R"({"sliding_attention": {"rope_theta": 1e4}, "full_attention":
            {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 1e6}})"}}},
    {"lara_mini", {Trait::only_sliding_layers_rotate,
        Trait::hybrid, {layer_types}, cycle("|LSLFS|"), {num_key_value_heads, 4},
        {head_dim, 128}, {sliding_window, 512}}},
    {"bamba", {like(llama), Trait::hybrid, required(attn_layer_indices), {num_key_value_heads, 8},
        {partial_rotary_factor, 0.5}}},
    {"granitemoehybrid", {like(granite), Trait::hybrid, Trait::names_its_scheme, required(layer_types), spelt(layer_types, "layers_block_type"),
        one_of(position_embedding_type, "nope rope")}},
    {"jamba", {like(llama), Scheme::none, Trait::hybrid, Layers::one_attends_in_period,
        Trait::keeps_idle_rope_keys,
        {num_key_value_heads, 8}, {attn_layer_period, 8}, {attn_layer_offset, 4}}},
    {"nemotron_h", {Scheme::none, Trait::hybrid, Layers::spelt_out, {layer_types},
        Trait::keeps_idle_rope_keys,
        spelt(layer_types, "layers_block_type"), {num_key_value_heads, 8}, {head_dim, 128}}},

    // M-RoPE
    {"qwen2_vl_text qwen2_5_vl_text", {like(qwen2_vl), {num_key_value_heads, 8},
        {max_window_layers, 80}}},
    {"qwen2_5_omni_text", {like(qwen2_vl), {num_key_value_heads, 4}, {head_dim},
        {sliding_window, 32768}}},
    {"paddleocr_vl_text", {Axes::sectioned, {mrope_section, "[16, 24, 24]"},
        {num_key_value_heads, 2}, {head_dim, 128}, {rope_theta, 5e5}}},
    {"qwen2_5_omni_talker", {like(qwen2_vl), {num_key_value_heads, 4}, {head_dim, 128},
        {sliding_window, 32768}}},
    {"qwen3_vl_text", {like(qwen3_vl), {num_key_value_heads, 32}, {head_dim, 128}}},
    {"qwen3_vl_moe_text", {like(qwen3_vl), {num_key_value_heads, 16}}},
    {"qwen3_omni_moe_text", {like(qwen3_vl), {num_key_value_heads, 4}, {rope_theta, 1e6}}},
    {"cosmos3_edge_text", {like(qwen3_vl), Trait::needs_rope_block, {num_key_value_heads, 8},
        {head_dim, 128}, {rope_theta, 1e8}}},
    {"qwen3_5_text", {like(qwen3_5), {num_key_value_heads, 4}}},
    {"qwen3_5_moe_text", {like(qwen3_5)}},
    {"glm4v_text", {like(glm_vl), like(adjacent), {num_key_value_heads, 2}}},
    {"glm_ocr_text", {like(glm_vl), like(adjacent), {num_key_value_heads, 8}}},
    {"glm_image_text", {like(glm_vl), {num_key_value_heads, 2}}},
    {"glm4v_moe_text", {like(glm_vl), {num_key_value_heads, 8}, {partial_rotary_factor, 0.5}}},

    // Encoders
    {"modernbert", {like(modernbert), Architecture::encoder}},
    {"eurobert esmc", {like(llama), Architecture::encoder}},
    {"dia_encoder", {Architecture::encoder, {num_key_value_heads, 16}, {head_dim, 128},
        fixed(scale_attn_weights, false)}},
    {"gte", {like(gte)}},
    {"jina_embeddings_v3", {Architecture::encoder, {rope_theta, 2e4}}},
    {"nomic_bert", {like(nomic_bert)}},
    {"roformer", {like(adjacent), Architecture::encoder, {is_decoder, false}, fixed(rope_theta, 1e4),
        fixed(rope_scaling), fixed(rope_parameters), fixed(rotary_value, false)}},
    {"esm", {Architecture::encoder, Embedding::learned, Trait::counts_from_padding,
        Trait::names_its_scheme, one_of(position_embedding_type, "absolute rotary"),
        {is_decoder, false}, fixed(rope_scaling), fixed(rope_parameters)}},
    {"ultrabert", {like(by_type), Architecture::encoder, {sliding_window, 128},
        Layers::period_ends_full, fixed(sliding_window_pattern, 3), {attention_windows},
        {layer_rope_theta}, renamed(layer_rope_theta, "rope_theta"), {rope_parameters,
        R"({"sliding_attention": {"rope_theta": 1e4}, "full_attention": {"rope_theta": 256e4}})"}}},
    {"openai_privacy_filter", {like(gpt_oss), like(adjacent), Architecture::encoder,
        {num_key_value_heads, 2}}},
};
// clang-format on

}  // namespace posenc::hf::detail::rows

// Text models without RoPE.
#pragma once

#include "posenc/impl/hf/families/rotary.hpp"

namespace posenc::hf::detail::rows {

// clang-format off
inline constexpr Entries learned = {Scheme::none, Embedding::learned};
inline constexpr Entries plain_bert = {like(learned), Architecture::encoder,
    fixed(position_embedding_type, "absolute")};
inline constexpr Entries bert = {like(plain_bert), {is_decoder, false}};
inline constexpr Entries from_padding = {Trait::counts_from_padding, {pad_token_id, 1}};
inline constexpr Entries gpt2 = {like(learned), like(gpt_spellings), {scale_attn_weights, true}};
inline constexpr Entries bart_shape = {Architecture::encoder_decoder, Scheme::none,
    Trait::decoder_is_sized_apart, spelt(hidden_size, "d_model"),
    spelt(num_attention_heads, "encoder_attention_heads"),
    spelt(num_hidden_layers, "encoder_layers")};
inline constexpr Entries bart = {like(bart_shape), Embedding::learned, fixed(position_offset, 2)};
inline constexpr Entries fairseq = {Scheme::none, Embedding::sinusoids_endpoint, like(from_padding)};
inline constexpr Entries t5_shape = {Architecture::encoder_decoder, Scheme::t5, {head_dim, 64},
    {relative_attention_num_buckets, 32}, {relative_attention_max_distance, 128},
    fixed(scale_attn_weights, false), spelt(hidden_size, "d_model"), spelt(head_dim, "d_kv"),
    spelt(num_attention_heads, "num_heads"), spelt(num_hidden_layers, "num_layers"),
    renamed(decoder_layers, "num_decoder_layers")};
inline constexpr Entries deberta = {Architecture::encoder, Scheme::deberta, Embedding::learned,
    {relative_attention, false}, {pos_att_type}, {max_relative_positions, -1}, {embedding_size},
    {use_absolute_position_embeddings, true},
    renamed(use_absolute_position_embeddings, "position_biased_input")};
inline constexpr Entries xlm = {like(learned), Architecture::encoder, {is_decoder, false},
    renamed(is_decoder, "causal"), spelt(hidden_size, "emb_dim"),
    spelt(num_attention_heads, "n_heads"), spelt(num_hidden_layers, "n_layers")};

inline constexpr Row text_families[] = {
    // Encoders with learned positions
    {"bert bert-generation ernie megatron-bert dpr roc_bert", {like(bert)}},
    {"align_text_model chinese_clip_text_model flava_text_model splinter visual_bert",
        {like(plain_bert)}},
    {"roberta xlm-roberta xlm-roberta-xl camembert roberta-prelayernorm data2vec-text xmod "
     "bridgetower_text_model", {like(bert), like(from_padding)}},
    {"altclip_text_model clap_text_model luke", {like(plain_bert), like(from_padding)}},
    {"electra", {like(bert), {embedding_size, 128}}},
    {"albert", {like(plain_bert), {embedding_size, 128}, fixed(inner_group_num, 1)}},
    {"rembert", {like(bert), {embedding_size, 256}, renamed(embedding_size, "input_embedding_size")}},
    {"distilbert", {like(plain_bert), spelt(hidden_size, "dim"),
        spelt(num_attention_heads, "n_heads"), spelt(num_hidden_layers, "n_layers")}},
    {"xlm flaubert", {like(xlm)}},
    {"blip_text_model", {like(plain_bert)}},
    {"tipsv2_text_model", {Architecture::encoder, Scheme::none, Embedding::sinusoids_endpoint}},
    {"siglip_text_model siglip2_text_model", {like(learned), Architecture::encoder}},
    {"layoutlm markuplm tapas", {like(plain_bert), Embedding::other}},

    // Decoders with learned positions
    {"gpt2 gpt-sw3 imagegpt", {like(gpt2), {scale_attn_by_inverse_layer_idx, false}}},
    {"gpt_bigcode", {like(gpt2), {multi_query, true}}},
    {"openai-gpt", {like(learned), like(gpt_spellings)}},
    {"gpt_neo", {like(learned), {layer_types}, {sliding_window, 256},
        {attention_types, R"([[["global", "local"], 12]])"},
        fixed(scale_attn_weights, false), renamed(layer_types, "attention_layers"),
        renamed(sliding_window, "window_size"), spelt(num_attention_heads, "num_heads"),
        spelt(num_hidden_layers, "num_layers")}},
    {"opt biogpt", {like(learned), fixed(position_offset, 2)}},
    {"trocr", {like(learned), fixed(position_offset, 2),
        fixed(use_learned_position_embeddings, true), spelt(hidden_size, "d_model"),
        spelt(num_attention_heads, "decoder_attention_heads"),
        spelt(num_hidden_layers, "decoder_layers")}},
    {"clip_text_model clipseg_text_model groupvit_text_model metaclip_2_text_model "
     "owlvit_text_model owlv2_text_model xclip_text_model aimv2_text_model", {like(learned)}},

    // Encoder-decoders with absolute positions
    {"bart mbart plbart", {like(bart)}},
    {"mvp", {like(bart), fixed(use_prompt, false)}},
    {"blenderbot blenderbot-small", {like(bart_shape), Embedding::learned}},
    {"marian pegasus", {like(bart_shape), Embedding::sinusoids_concatenated}},
    {"m2m_100 nllb-moe fsmt", {like(bart_shape), like(fairseq)}},

    // Decoders with sinusoids
    {"xglm", {like(fairseq), fixed(pad_token_id, 1),
        spelt(hidden_size, "d_model"), spelt(num_attention_heads, "attention_heads"),
        spelt(num_hidden_layers, "num_layers")}},
    {"kosmos_2_text_model kosmos_2_5_text_model", {like(fairseq), spelt(hidden_size, "embed_dim"),
        spelt(num_attention_heads, "attention_heads"), spelt(num_hidden_layers, "layers")}},
    {"ctrl", {like(gpt_spellings), Scheme::none, Embedding::sinusoids_concatenated}},

    // ALiBi
    {"bloom", {Scheme::alibi, spelt(hidden_size, "n_embed"), spelt(num_attention_heads, "n_head"),
        spelt(num_hidden_layers, "n_layer")}},
    {"mpt", {Scheme::alibi, within("attn_config"), {alibi_bias_max, 8}, {attention_multiplier},
        renamed(attention_multiplier, "softmax_scale"), fixed(alibi, true), fixed(prefix_lm, false),
        fixed(clip_qkv), fixed(rope, false), fixed(sliding_window_size, -1),
        fixed(attn_logit_softcapping), fixed(attn_type, "multihead_attention"),
        spelt(hidden_size, "d_model"), spelt(num_attention_heads, "n_heads"),
        spelt(num_hidden_layers, "n_layers"), spelt(max_position_embeddings, "max_seq_len")}},

    // Relative positions
    {"t5 mt5", {like(t5_shape), Trait::shares_table}},
    {"switch_transformers pop2piano", {like(t5_shape), Trait::shares_table,
        renamed(head_dim, "d_kv")}},
    {"umt5", {like(t5_shape)}},
    {"pix2struct_text_model", {like(t5_shape), Architecture::decoder, Trait::shares_table,
        renamed(head_dim, "d_kv"), fixed(is_decoder, true),
        spelt(num_attention_heads, "num_heads encoder_attention_heads decoder_attention_heads"),
        spelt(num_hidden_layers, "num_layers encoder_layers decoder_layers")}},
    {"mpnet", {like(plain_bert), Scheme::t5, Trait::shares_table, Trait::counts_from_padding,
        fixed(pad_token_id, 1), fixed(relative_attention_num_buckets, 32),
        fixed(relative_attention_max_distance, 128)}},
    {"deberta", {like(deberta), Trait::table_fits_tokens}},
    {"deberta-v2", {like(deberta), {position_buckets, -1}, {head_dim},
        renamed(head_dim, "attention_head_size")}},
    {"inkling_text", {Scheme::inkling, Layers::period_ends_full, Trait::scale_is_one_over_width,
        {layer_types}, fixed(sliding_window_pattern, 6), {local_layer_ids},
        spelt(max_position_embeddings, "model_max_length"),
        {sliding_window, 512}, spelt(sliding_window, "sliding_window_size"),
        {num_key_value_heads, 8}, {head_dim, 128}, {swa_num_attention_heads, 64},
        {swa_num_key_value_heads, 16}, {swa_head_dim, 128}, {d_rel, 16}, {rel_extent, 1024},
        {log_scaling_n_floor}, {log_scaling_alpha, 0.1}}},
};
// clang-format on

}  // namespace posenc::hf::detail::rows

// The keys that posenc reads, under their most common names. A family may spell them otherwise.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace posenc::hf::detail {

// One list gives both the constants and their text.
#define POSENC_KEYS(...)    \
  namespace key {           \
  enum Key { __VA_ARGS__ }; \
  }                         \
  inline constexpr std::string_view key_list = #__VA_ARGS__;

// clang-format off
POSENC_KEYS(
    // Sizes
    hidden_size, num_hidden_layers, num_attention_heads, num_key_value_heads, head_dim, v_head_dim,
    qk_nope_head_dim, qk_rope_head_dim, max_position_embeddings, multi_query,
    new_decoder_architecture, n_positions,
    // Sizes of a decoder, and of single layers
    decoder_layers, decoder_attention_heads, max_target_positions, per_layer_config,
    num_attention_heads_per_layer, global_head_dim, num_global_key_value_heads, attention_k_eq_v,
    swa_num_attention_heads, swa_num_key_value_heads, swa_head_dim, swa_v_head_dim,
    num_kv_shared_layers,
    // Masks
    is_causal, is_decoder, use_bidirectional_attention, sliding_window, use_sliding_window,
    local_attention, attention_chunk_size, earlier_keys, attention_windows,
    // Types of layers
    layer_types, sliding_window_pattern, max_window_layers, full_attention_interval,
    attn_layer_period, attn_layer_offset, attn_layer_indices, hybrid_override_pattern,
    cross_attention_layers, no_rope_layers, no_rope_layer_interval, local_layer_ids,
    attention_types, full_attn_layers, kda_layers, hybrid_layer_pattern, first_k_dense_replace,
    prefix_dense_sliding_window_pattern, mlp_layer_types,
    // The softmax
    scale_attn_weights, scale_attn_by_inverse_layer_idx, attention_multiplier, key_multiplier,
    query_pre_attn_scalar, attn_logit_softcapping, attn_temperature_tuning, floor_scale, attn_scale,
    // RoPE
    rope_theta, rope_local_base_freq, layer_rope_theta, rope_scaling, rope_parameters, rotary_dim,
    partial_rotary_factor, original_max_position_embeddings, rope_interleave, mrope_section,
    rotary_emb_base, rotary_scaling_factor, max_trained_positions, rms_norm_eps,
    // Other encodings
    position_embedding_type, alibi, alibi_bias_max, relative_attention_num_buckets,
    relative_attention_max_distance, left_max_position_embeddings, right_max_position_embeddings,
    relative_attention, pos_att_type, position_buckets, max_relative_positions, d_rel, rel_extent,
    log_scaling_n_floor, log_scaling_alpha, use_rel_pos, use_shared_relative_position_bias,
    // The embedding
    embedding_size, use_absolute_position_embeddings, pad_token_id, position_offset,
    // Grids of patches
    image_size, patch_size, num_patches, num_cls_tokens, num_register_tokens, window_size,
    global_attn_indexes, spatial_merge_size, embed_dim, depths, num_mel_bins, max_length,
    frequency_stride, time_stride,
    // Settings that are only ever required to have one value, or known to be harmless
    clip_qkv, prefix_lm, rope, attn_type, use_prompt, rotary_value, rotary_embedding_base,
    add_adapter, inner_group_num, use_learned_position_embeddings, sliding_window_size,
    rotary_emb_fraction, add_swa_attention_sink_bias, add_full_attention_sink_bias, use_qk_norm,
    use_cla)
// clang-format on
#undef POSENC_KEYS

using key::Key;

/// The pieces between separators.
inline std::vector<std::string> split(std::string_view text, char separator = ' ') {
  std::vector<std::string> pieces(1);
  for (const char letter : text) {
    if (letter == separator) pieces.emplace_back();
    if (letter != separator) pieces.back() += letter;
  }
  return pieces;
}

inline const std::vector<std::string>& key_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all = split(key_list, ',');
    for (std::string& name : all) std::erase(name, ' ');
    return all;
  }();
  return names;
}

inline const std::string& name_of(Key key) { return key_names()[static_cast<std::size_t>(key)]; }

/// Whether one of the pieces between spaces is this word.
constexpr bool has_word(std::string_view text, std::string_view word) {
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find(' ', start), text.size());
    if (text.substr(start, end - start) == word) return true;
  }
  return false;
}

}  // namespace posenc::hf::detail

// Vision and audio models, alone or as the towers of a multimodal one.
#pragma once

#include "posenc/impl/hf/families/text.hpp"

namespace posenc::hf::detail::rows {

// clang-format off
inline constexpr Entries plain_encoder = {Architecture::encoder, Scheme::none};
inline constexpr Entries patches = {like(learned), Architecture::encoder, Input::image};
inline constexpr Entries clip_vision = {like(patches), fixed(num_cls_tokens, 1)};
inline constexpr Entries vit = {like(clip_vision), {head_dim}};
inline constexpr Entries axial = {Architecture::encoder, Input::image_of_any_size, Axes::axial};
inline constexpr Entries qwen_tower = {like(axial), spelt(num_hidden_layers, "depth"),
    spelt(num_attention_heads, "num_heads")};
inline constexpr Entries qwen_windows = {like(qwen_tower), Trait::window_in_pixels,
    {window_size, 112}, {patch_size, 14}, {spatial_merge_size, 2},
    {global_attn_indexes, "[7, 15, 23, 31]"}, renamed(global_attn_indexes, "fullatt_block_indexes")};
inline constexpr Entries sam = {like(patches), Scheme::grid_vectors, {use_rel_pos, true},
    {window_size, 14}, {global_attn_indexes, "[2, 5, 8, 11]"},
    {use_absolute_position_embeddings, true},
    renamed(use_absolute_position_embeddings, "use_abs_pos")};
inline constexpr Entries beit = {like(clip_vision), Scheme::grid_bias, {use_rel_pos, false},
    renamed(use_rel_pos, "use_relative_position_bias"), {use_shared_relative_position_bias, false},
    {use_absolute_position_embeddings, false}};
inline constexpr Entries swin = {Architecture::encoder, Input::image_in_stages, Scheme::grid_bias,
    {window_size, 7}, spelt(num_attention_heads, "num_heads"),
    fixed(use_absolute_position_embeddings, false),
    renamed(use_absolute_position_embeddings, "use_absolute_embeddings")};
inline constexpr Entries whisper_encoder = {like(learned), Architecture::encoder,
    spelt(hidden_size, "d_model"), spelt(num_attention_heads, "encoder_attention_heads"),
    spelt(num_hidden_layers, "encoder_layers"),
    renamed(max_position_embeddings, "max_source_positions")};
inline constexpr Entries wav2vec2 = {like(plain_encoder), Embedding::convolution};
inline constexpr Entries conformer = {like(plain_encoder), Trait::names_its_scheme,
    renamed(position_embedding_type, "position_embeddings_type"), {rotary_embedding_base}};

inline constexpr Row tower_families[] = {
    // A table of positions
    {"flava_image_model clip_vision_model altclip_vision_model "
     "chinese_clip_vision_model clipseg_vision_model git_vision_model kosmos_2_vision_model "
     "metaclip_2_vision_model owlvit_vision_model owlv2_vision_model blip_vision_model "
     "blip_2_vision_model instructblip_vision_model instructblipvideo_vision_model "
     "mgp-str", {like(clip_vision)}},
    {"vit vit_msn vit_mae dinov2", {like(vit)}},
    {"detr table-transformer", {like(bart_shape), Embedding::grid_sinusoids,
        fixed(position_embedding_type, "sine"), fixed(use_bidirectional_attention, true)}},
    {"ijepa", {like(vit), ignored(num_cls_tokens)}},
    {"deit", {like(vit), fixed(num_cls_tokens, 2)}},
    {"pixio", {like(vit), {num_cls_tokens, 8}, renamed(num_cls_tokens, "n_cls_tokens")}},
    {"dinov2_with_registers", {like(vit), {num_register_tokens, 4}}},
    {"tipsv2_vision_model", {like(vit), {num_register_tokens, 1}}},
    {"internvl_vision qianfan_ocr_vision", {like(clip_vision),
        {use_absolute_position_embeddings, true}}},
    {"siglip_vision_model janus_vision_model ovis2_vision", {like(patches)}},
    {"idefics2_vision idefics3_vision smolvlm_vision phi4_multimodal_vision granite_docling_vision "
     "vitpose_backbone videomae yolos", {like(plain_encoder), Embedding::other}},
    {"vivit", {like(plain_encoder), Embedding::other, {head_dim}}},
    {"siglip2_vision_model", {like(patches), {num_patches, 256}}},
    {"audio-spectrogram-transformer", {like(vit), Input::spectrogram,
        fixed(num_cls_tokens, 2)}},

    // RoPE by rows and columns
    {"qwen2_vl_vision", {like(qwen_tower), renamed(hidden_size, "embed_dim")}},
    {"ernie4_5_vl_moe_vision glm_ocr_vision glm5_next_vision", {like(qwen_tower)}},
    {"video_llama_3_vision", {like(axial)}},
    {"cosmos3_edge_vision", {like(plain_encoder), Embedding::resampled}},
    {"qwen2_5_vl_vision qwen2_5_omni_vision_encoder", {like(qwen_windows)}},
    {"exaone4_5_vision", {like(qwen_windows), {num_key_value_heads, 8}}},
    {"qwen3_vl_vision qwen3_vl_moe_vision qwen3_5_vision qwen3_5_moe_vision "
     "qwen3_omni_moe_vision_encoder qwen4_vision qwen4_moe_vision qwen4_exp_vision "
     "cohere_compass_vision glm4v_vision glm4v_moe_vision",
        {like(qwen_tower), Embedding::resampled}},
    {"pixtral", {like(axial), Axes::alternating}},
    {"gemma4_vision", {like(axial), Axes::axial_apart, Embedding::other, {num_key_value_heads, 12},
        {head_dim, 64}, {rope_theta, 100}, fixed(scale_attn_weights, false)}},
    {"dinov3_vit", {Architecture::encoder, Input::image, Scheme::grid_rope, Axes::axial,
        {rope_theta, 100}, fixed(num_cls_tokens, 1), {num_register_tokens, 0}}},

    // Relative positions on a grid
    {"sam_vision_model sam_hq_vision_model got_ocr2_vision "
     "pp_formulanet_vision slanext_vision deepseek_ocr2_sam_vision_model "
     "unlimited_ocr_sam_vision_model", {like(sam)}},
    {"beit", {like(beit), {head_dim}}},
    {"data2vec-vision", {like(beit)}},
    {"swin donut-swin", {like(swin)}},

    // Speech
    {"whisper", {like(whisper_encoder), like(bart_shape), {max_target_positions, 448},
        fixed(num_key_value_heads)}},
    {"qwen2_audio_encoder voxtral_encoder audioflamingo3_encoder moss_transcribe_diarize_audio",
        {like(whisper_encoder)}},
    {"speech_to_text", {like(bart_shape), like(fairseq), {max_target_positions, 1024},
        renamed(max_position_embeddings, "max_source_positions")}},
    {"wav2vec2 hubert unispeech unispeech-sat data2vec-audio sew", {like(wav2vec2)}},
    {"wavlm", {like(wav2vec2), Scheme::gated_t5, Trait::shares_table,
        {relative_attention_num_buckets, 320}, {relative_attention_max_distance, 800},
        renamed(relative_attention_num_buckets, "num_buckets"),
        renamed(relative_attention_max_distance, "max_bucket_distance")}},
    {"wav2vec2-bert", {like(conformer), one_of(position_embedding_type, "relative_key relative"),
        {left_max_position_embeddings, 64}, {right_max_position_embeddings, 8},
        fixed(add_adapter, false)}},
    {"wav2vec2-conformer", {like(conformer), one_of(position_embedding_type, "relative")}},
    {"parakeet_encoder", {like(llama), Architecture::encoder, Scheme::transformer_xl}},
    {"glmasr_encoder", {like(half_rotary), Architecture::encoder}},
    {"lasr_encoder", {like(llama), Architecture::encoder}},
};
// clang-format on

}  // namespace posenc::hf::detail::rows

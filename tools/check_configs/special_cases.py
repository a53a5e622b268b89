"""What cases.py cannot work out from a config class."""

from typing import Any

Config = dict[str, Any]


def for_each(kinds: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(kinds.split(), value)


EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
SOME_ATTEND = ["linear_attention", "full_attention"] * 3 + ["linear_attention"]
SWIN = {"depths": [2, 3], "num_heads": [2, 4], "embed_dim": 16, "image_size": 24, "window_size": 3}
DEBERTA = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "max_relative_positions": 9}
LONG_ROPE = {"type": "longrope", "original_max_position_embeddings": 64}


def long_rope(pairs: int) -> Config:
    short, long = [1 + m / 8 for m in range(pairs)], [1.5 + m for m in range(pairs)]
    return LONG_ROPE | {"short_factor": short, "long_factor": long}


# Without these, a small config of the type is not valid, or has no attention.
NEEDED: dict[str, Config] = {
    "audio-spectrogram-transformer": {"max_length": 64, "num_mel_bins": 48},
    "bamba": {"num_hidden_layers": 4, "attn_layer_indices": [1, 2]},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * 2, "num_hidden_layers": 2},
    "esm": {"pad_token_id": 1, "vocab_size": 33, "mask_token_id": 32},
    "esmc": {"num_key_value_heads": 4},
    "gemma3n_text": {"num_hidden_layers": 11, "num_kv_shared_layers": 0, "intermediate_size": 8},
    "glm4v_moe_text": {"head_dim": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granite_docling_vision": {"image_size": 128},
    "granitemoehybrid": {"layer_types": SOME_ATTEND},
    "jamba": {"num_hidden_layers": 13},
    "lfm2": {"full_attn_idxs": [1, 4]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3 + ["conv"]},
    "ministral": {"head_dim": 16},
    "mllama_text_model": {"num_hidden_layers": 5},
    "nemotron": {"num_key_value_heads": 2},
    "nemotron_h": {"num_hidden_layers": 5, "hybrid_override_pattern": "M*-E*"},
    "qwen2_5_omni_talker": {"embedding_size": 512},
    "qwen3_omni_moe": {"enable_audio_output": False},
    "qwen3_omni_moe_text": {"head_dim": 128},
    "vit_mae": {"mask_ratio": 0.0},
    "xmod": {"default_language": "en_XX"},
    **for_each("chameleon emu3", {"vocabulary_map": {"<image>": 3}}),
    **for_each("hunyuan_v1_dense hunyuan_v1_moe", {"head_dim": 16}),
    **for_each("deepseek_v2 dots1", EXPERTS),
    **for_each("glm4v_text glm_image_text", {"partial_rotary_factor": 0.5}),
    **for_each("internvl_vision qianfan_ocr_vision", {"image_size": [56, 56]}),
    **for_each("swin donut-swin", SWIN),
    **for_each("videomae vivit", {"num_frames": 4, "image_size": 48}),
}

# Options that make others matter.
SWITCHES: dict[str, Config] = {
    "deberta": DEBERTA,
    "esm": {"position_embedding_type": "rotary"},
    "gemma3n_text": {"num_kv_shared_layers": 3},
    "gpt_neo": {"window_size": 5},
    "granitemoehybrid": {"position_embedding_type": "rope"},
    "inkling_text": {"log_scaling_n_floor": 4, "rel_extent": 9, "swa_num_attention_heads": 8},
    "minimax": {"sliding_window": None},
    "wav2vec2-bert": {"left_max_position_embeddings": 5, "right_max_position_embeddings": 3},
    "wavlm": {"num_buckets": 8, "max_bucket_distance": 11},
    "deberta-v2": DEBERTA | {"position_buckets": 6, "share_att_key": True},
    **for_each("beit data2vec-vision", {"use_relative_position_bias": True}),
    **for_each("gemma4_text gemma4_unified_text", {"attention_k_eq_v": True}),
}

GEMMA_4 = [
    {"global_head_dim": 64, "num_global_key_value_heads": 1},
    {"num_global_key_value_heads": 1, "attention_k_eq_v": False},
    {"use_bidirectional_attention": "all"},
    {"use_bidirectional_attention": "all", "sliding_window": 8},
]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
SCALINGS = [
    {"rope_type": "linear", "factor": 8.0},
    YARN | {"rope_type": "llama3", "low_freq_factor": 0.5, "high_freq_factor": 6.0},
    YARN | {"beta_fast": 0, "mscale": 0.7},
    YARN | {"beta_fast": 8, "beta_slow": 2, "truncate": False},
    YARN | {"factor": None},
    {"type": "yarn", "factor": 2.0},
    long_rope(64) | {"attention_factor": 1.5},
    {"type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0},
]
SHARED_BIAS = {"use_relative_position_bias": False, "use_shared_relative_position_bias": True}

# Settings whose other values cannot be guessed from their defaults.
OWN_CHANGES: dict[str, list[Config]] = {
    "falcon": [{"new_decoder_architecture": True, "num_kv_heads": 2}],
    "gpt_neox": [{"rotary_pct": 0.5, "rotary_emb_base": 500}],
    "gemma3_text": [{"rope_scaling": SCALINGS[0], "rope_local_base_freq": 300}],
    "llama": [
        *({"rope_scaling": scaling} for scaling in SCALINGS),
        {"rope_scaling": YARN, "original_max_position_embeddings": 16},
        {"rope_theta": 500, "rope_scaling": SCALINGS[0], "rope_parameters": {"rope_theta": 500}},
    ],
    "minicpm3": [{"rope_scaling": long_rope(16)}],
    "minimax_m2": [{"rotary_dim": 64}],
    "mpt": [{"attn_config": {"softmax_scale": 0.2}}],
    "phi3": [
        {"rope_scaling": long_rope(48) | {"type": name}, "original_max_position_embeddings": 64}
        for name in ("longrope", "su", "yarn")
    ],
    "phimoe": [{"rope_scaling": long_rope(64) | {"short_mscale": 1.1, "long_mscale": 1.3}}],
    "wav2vec2-bert": [{"position_embeddings_type": kind} for kind in ("relative", None)],
    "wav2vec2-conformer": [{"position_embeddings_type": None}],
    **for_each("beit data2vec-vision", [SHARED_BIAS, {"image_size": [48, 80]}]),
    **for_each("deberta deberta-v2", [{"pos_att_type": terms} for terms in ("c2p", "P2C|c2p")]),
    **for_each("gemma4_text gemma4_unified_text embedding_gemma2_text", GEMMA_4),
    **for_each("hunyuan_v1_dense hunyuan_v1_moe nanochat", [{"rms_norm_eps": 0.25}]),
    **for_each("granite_swa granitemoe_swa", [{"layer_rope_theta": [0, 500, 9e3] * 2 + [70]}]),
    **for_each(
        "modernbert modernbert-decoder",
        [{"global_attn_every_n_layers": 2, "global_rope_theta": 900.0, "local_rope_theta": 50.0}],
    ),
    **for_each("qwen3_next qwen3_5_text qwen3_5_moe_text", [{"full_attention_interval": 3}]),
    **for_each("vit swin dinov3_vit", [{"image_size": [48, 80]}]),
}

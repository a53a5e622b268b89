"""Small configs in the forms that makers publish, and that transformers never saves.

Each must match. They stand under the model type whose check runs them.
"""

from typing import Any

Config = dict[str, Any]

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "max_position_embeddings": 256}
ENCODER = SIZES | {"num_hidden_layers": 2}
DECODER = SIZES | {"num_hidden_layers": 7, "num_key_value_heads": 2, "head_dim": 16}
LATENT = SIZES | {"num_hidden_layers": 4, "num_key_value_heads": 4}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64, "mscale": 1.0, "mscale_all_dim": 1.0}

NOMIC = {
    "auto_map": {"AutoConfig": "configuration_hf_nomic_bert.NomicBertConfig"},
    "n_embd": 64,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": 256,
    "max_trained_positions": 32,
    "causal": False,
    "rotary_emb_base": 700,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_interleaved": False,
    "rotary_emb_scale_base": None,
    "scale_attn_weights": True,
}
GTE = ENCODER | {
    "model_type": "new",
    "architectures": ["NewModel"],
    "position_embedding_type": "rope",
    "logn_attention_scale": False,
}
NTK = {"rope_theta": 900, "rope_scaling": {"type": "ntk", "factor": 8.0}}
JINA_V3 = ENCODER | {
    "model_type": None,
    "architectures": ["XLMRobertaModel"],
    "auto_map": {"AutoConfig": "maker/code--configuration_xlm_roberta.XLMRobertaFlashConfig"},
    "position_embedding_type": "rotary",
}
JINA_V2 = ENCODER | {"architectures": ["JinaBertForMaskedLM"], "position_embedding_type": "alibi"}
MIMO = DECODER | {
    "head_dim": 24,
    "v_head_dim": 16,
    "rope_theta": 5000000,
    "swa_rope_theta": 10000,
    "partial_rotary_factor": 0.334,
    "sliding_window": 4,
    "sliding_window_size": 4,
    "swa_num_key_value_heads": 4,
    "swa_head_dim": 24,
    "swa_v_head_dim": 16,
    "hybrid_layer_pattern": [0, 1, 1, 1, 1, 0, 1],
    "add_swa_attention_sink_bias": True,
    "add_full_attention_sink_bias": False,
}
HUNYUAN = DECODER | {
    "attention_head_dim": 16,
    "cla_share_factor": 2,
    "use_cla": False,
    "use_qk_norm": True,
    "use_rotary_pos_emb": True,
    "rope_theta": 10000.0,
    "rope_scaling": {"type": "dynamic", "alpha": 1000.0, "factor": 1.0, "beta_fast": 32}
    | {"beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0},
}
IDLE_ROPE = {"rope_theta": 10000, "partial_rotary_factor": 1.0}
NEMOTRON = DECODER | IDLE_ROPE | {"hybrid_override_pattern": "ME*-ME*"}
KIMI_LAYERS = {"full_attn_layers": [2, 4], "kda_layers": [1, 3], "head_dim": 8, "num_heads": 2}
COHERE = DECODER | {"sliding_window": 5, "first_k_dense_replace": 2}
CLIP = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
TOWER = {"hidden_size": 64, "num_heads": 4, "depth": 2, "out_hidden_size": 64}

PUBLISHED: dict[str, list[Config]] = {
    # Code of the makers' own
    "nomic_bert": [NOMIC | {"rotary_scaling_factor": factor} for factor in (None, 1, 2)],
    "gte": [GTE, GTE | NTK, GTE | NTK | {"model_type": "gte", "architectures": ["GteModel"]}],
    "jina_embeddings_v3": [
        JINA_V3,
        JINA_V3 | {"model_type": "xlm-roberta", "rotary_emb_base": 900},
    ],
    "bert": [JINA_V2, JINA_V2 | {"hidden_size": 96, "num_attention_heads": 12}],
    # Keys that transformers does without
    "nemotron_h": [NEMOTRON],
    "hunyuan_v1_dense": [HUNYUAN],
    "hunyuan_v1_moe": [HUNYUAN],
    "jamba": [DECODER | IDLE_ROPE],
    "mimo_v2_flash": [MIMO],
    "qwen2": [DECODER | {"use_mrope": False, "rope_interleaved": False}],
    "qwen3_omni_moe_text": [
        DECODER
        | {"rope_scaling": {"type": "default", "mrope_section": [4, 2, 2], "interleaved": True}}
    ],
    # Lists and blocks that transformers derives
    "cohere2_moe": [
        COHERE,
        COHERE | {"first_k_dense_replace": 3, "prefix_dense_sliding_window_pattern": 2},
    ],
    "ergo": [DECODER | {"sliding_window": 5, "rope_scaling": YARN | {"rope_type": "yarn"}}],
    "gpt_neo": [
        SIZES
        | {"num_layers": 5, "window_size": 5}
        | {"attention_types": [[["local", "global"], 2], [["global"], 1]]}
    ],
    # The recorder tells a query from its data by their widths, so d_rel is not head_dim.
    "inkling_text": [
        DECODER | {"d_rel": 8, "sliding_window_size": 5, "local_layer_ids": [0, 2, 3]}
    ],
    "kimi_linear": [
        LATENT | {"rope_theta": 1e4, "mla_use_nope": True, "linear_attn_config": KIMI_LAYERS}
    ],
    "lfm2": [DECODER],
    "olmo_hybrid": [
        DECODER | {"num_hidden_layers": 3},
        DECODER | {"rope_parameters": {"rope_theta": None}},
        DECODER | {"rope_theta": None},
    ],
    "sarvam_mla": [LATENT | {"head_dim": 576, "rope_scaling": YARN | {"type": "deepseek_yarn"}}],
    "ultrabert": [ENCODER | {"attention_windows": [0, 4], "rope_theta": [9000.0, 700.0]}],
    # Sections that transformers renames, moves or overrides
    "clip": [{"text_config": CLIP, "text_config_dict": ENCODER}, {"text_config_dict": ENCODER}],
    "exaone4_5": [{"text_config": DECODER | {"model_type": "exaone4_5_text"}}],
    "fuyu": [ENCODER | {"rope_theta": 25000.0}, {"text_config": {"num_hidden_layers": 2}}],
    "hyperclovax_vision_v2": [
        {"text_config": DECODER, "vision_config": TOWER | {"model_type": "qwen2_5_vl"}}
    ],
    "kimi_k25": [{"text_config": LATENT | {"model_type": "kimi_k2"}}],
    "nemotron_h_omni": [{"llm_config": NEMOTRON}],
}


def published(kind: str) -> list[Config]:
    """A model_type of None stands for a file that has none."""
    typed = [{"model_type": kind} | config for config in PUBLISHED.get(kind, [])]
    return [{k: v for k, v in config.items() if k != "model_type" or v} for config in typed]

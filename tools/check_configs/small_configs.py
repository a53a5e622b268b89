"""Small configs in version 4's spelling that between them use every family and every setting."""

from typing import Any

Config = dict[str, Any]

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
GPT = {"n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": 40}
T5 = {"d_model": 20, "d_kv": 8, "num_heads": 3, "num_layers": 2}
FEW_BUCKETS = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20}
BART = {"d_model": 24, "max_position_embeddings": 30, "pad_token_id": 1}
BART |= {"encoder_layers": 2, "encoder_attention_heads": 2}
BART |= {"decoder_layers": 3, "decoder_attention_heads": 3}
MPT = {"d_model": 48, "n_heads": 6, "n_layers": 2, "max_seq_len": 40}
LATENT = {"qk_nope_head_dim": 6, "qk_rope_head_dim": 8, "v_head_dim": 10, "num_key_value_heads": 4}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
ALTERNATING = ["full_attention", "sliding_attention"]

ORIGINAL = {"original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "factor": 8.0}
DYNAMIC = {"type": "dynamic", "factor": 2.0}
YARN = {"rope_type": "yarn", "factor": 4.0} | ORIGINAL
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 0.5, "high_freq_factor": 6.0}
MSCALES = {"mscale": 1.0, "mscale_all_dim": 0.707}
SECTIONS = {"mrope_section": [2, 3, 3]}
INTERLEAVED = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [4, 2, 2]}


def long_rope(kind: str, pairs: int = 8) -> Config:
    short, long = [1 + m / 8 for m in range(pairs)], [1.5 + m for m in range(pairs)]
    return {"type": kind, "short_factor": short, "long_factor": long}


def model(family: str, **settings: Any) -> Config:
    return {"model_type": family, "max_position_embeddings": 256} | SIZES | settings


def grouped(family: str, **settings: Any) -> Config:
    return model(family, num_key_value_heads=2) | settings


def wrapped(family: str, text: Config) -> Config:
    return {"model_type": family, "text_config": text}


def deep(family: str, **settings: Any) -> Config:
    return grouped(family, num_hidden_layers=7) | settings


MINISTRAL3 = grouped(
    "ministral3",
    head_dim=8,
    rope_parameters=YARN | MSCALES | {"rope_theta": 1e8, "llama_4_scaling_beta": 0.1},
)

CONFIGS: dict[str, Config] = {
    "llama": model("llama", rope_scaling=None, sliding_window=3),
    "llama_wide_heads": grouped("llama", head_dim=20, rope_theta=500),
    "llama_linear": grouped("llama", rope_scaling=LINEAR),
    "llama_dynamic": grouped("llama", rope_scaling=DYNAMIC | ORIGINAL),
    "llama_llama3": grouped("llama", rope_theta=5e3, rope_scaling=LLAMA3 | ORIGINAL),
    "llama_yarn": grouped("llama", rope_scaling=YARN | {"beta_fast": 0, "mscale": 0.7}),
    "llama_yarn_knobs": grouped(
        "llama", rope_scaling=YARN | MSCALES | {"beta_fast": 8, "beta_slow": 2, "truncate": False}
    ),
    "llama_yarn_null_factor": grouped("llama", rope_scaling=YARN | {"factor": None}),
    "llama_yarn_no_original": grouped("llama", rope_scaling={"type": "yarn", "factor": 2.0}),
    "llama_yarn_original_on_top": grouped(
        "llama", original_max_position_embeddings=16, rope_scaling=YARN
    ),
    "llama_longrope": grouped(
        "llama", rope_scaling=long_rope("longrope") | ORIGINAL | {"attention_factor": 1.5}
    ),
    "llama_proportional": grouped(
        "llama", rope_scaling={"type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0}
    ),
    "llama_both_blocks": grouped(
        "llama", rope_theta=500, rope_scaling=LINEAR, rope_parameters={"rope_theta": 500}
    ),
    "llama_not_causal": grouped("llama", is_causal=False),
    "mistral": grouped("mistral", sliding_window=5),
    "mistral_defaults": model("mistral", num_attention_heads=16),
    "mistral_no_window": grouped("mistral", sliding_window=None),
    "mistral_not_causal": grouped("mistral", sliding_window=5, is_causal=False),
    "mistral_alternating": grouped(
        "mistral", head_dim=8, sliding_window=5, layer_types=ALTERNATING
    ),
    "mistral3": wrapped("mistral3", SIZES | {"num_key_value_heads": 1, "sliding_window": 4}),
    "mistral3_ministral3": wrapped("mistral3", MINISTRAL3),
    "ministral3_window": MINISTRAL3 | {"sliding_window": 5},
    "qwen2_unused_window": grouped("qwen2", **QWEN_WINDOW | {"use_sliding_window": False}),
    "qwen2_window": grouped("qwen2", **QWEN_WINDOW),
    "qwen2_defaults": grouped("qwen2", use_sliding_window=True, num_hidden_layers=29),
    "qwen3": grouped("qwen3", num_key_value_heads=None, rope_scaling=YARN, **QWEN_WINDOW),
    "qwen3_5": wrapped("qwen3_5", deep("qwen3_5_text")),
    "qwen3_5_yarn": grouped(
        "qwen3_5_text", head_dim=64, full_attention_interval=2, rope_parameters=INTERLEAVED | YARN
    ),
    "qwen2_vl": grouped("qwen2_vl", rope_scaling={"type": "mrope"} | SECTIONS),
    "qwen2_vl_defaults": grouped("qwen2_vl_text", hidden_size=256, num_attention_heads=2),
    "qwen2_5_vl": grouped("qwen2_5_vl", rope_scaling=YARN | SECTIONS, **QWEN_WINDOW),
    "qwen2_5_vl_text": grouped("qwen2_5_vl_text", rope_scaling=DYNAMIC | SECTIONS),
    "qwen3_vl": wrapped(
        "qwen3_vl", grouped("qwen3_vl_text", head_dim=16, rope_scaling=INTERLEAVED)
    ),
    "qwen3_vl_defaults": grouped("qwen3_vl_text"),
    "gemma2": grouped(
        "gemma2", head_dim=8, sliding_window=5, query_pre_attn_scalar=3, attn_logit_softcapping=2.0
    ),
    "gemma2_defaults": model("gemma2"),
    "gemma2_no_softcap": grouped("gemma2", head_dim=8, attn_logit_softcapping=None),
    "gemma3": wrapped(
        "gemma3", {"hidden_size": 64, "num_hidden_layers": 7, "rope_scaling": LINEAR}
    ),
    "gemma3_text": deep(
        "gemma3_text",
        head_dim=8,
        sliding_window=5,
        sliding_window_pattern=3,
        rope_theta=5e4,
        rope_local_base_freq=300,
        attn_logit_softcapping=2.0,
    ),
    "gemma3_bidirectional": deep(
        "gemma3_text", head_dim=8, sliding_window=7, use_bidirectional_attention=True
    ),
    "phi": model("phi"),
    "phi_dynamic": grouped("phi", partial_rotary_factor=0.4, rope_scaling=DYNAMIC),
    "phi3": model("phi3", sliding_window=5),
    "phi3_longrope": grouped("phi3", rope_scaling=long_rope("longrope"), **ORIGINAL),
    "phi3_su": grouped("phi3", rope_scaling=long_rope("su") | ORIGINAL, **ORIGINAL),
    "phi3_yarn_partial": grouped(
        "phi3", partial_rotary_factor=0.75, rope_scaling=long_rope("yarn", 6), **ORIGINAL
    ),
    "deepseek_v2": model("deepseek_v2", q_lora_rank=None, rope_scaling=YARN | MSCALES, **LATENT),
    "deepseek_v2_defaults": model("deepseek_v2"),
    "deepseek_v3": model("deepseek_v3", rope_scaling=YARN | {"mscale_all_dim": 1.0}, **LATENT),
    "deepseek_v3_halves": model("deepseek_v3", rope_interleave=False, **LATENT),
    "gpt_oss": grouped("gpt_oss", sliding_window=5, rope_scaling=YARN | {"truncate": False}),
    "gpt_neox": model("gpt_neox"),
    "gpt_neox_linear": model("gpt_neox", rotary_pct=0.5, rotary_emb_base=500, rope_scaling=LINEAR),
    "gptj": {"model_type": "gptj", "rotary_dim": 6} | GPT,
    "falcon": model("falcon"),
    "falcon_grouped": model(
        "falcon", new_decoder_architecture=True, num_kv_heads=2, rope_theta=500
    ),
    "falcon_alibi": model("falcon", num_attention_heads=6, n_embed=48, hidden_size=48)
    | {"alibi": True, "multi_query": False},
    "stablelm": grouped("stablelm"),
    "cohere2": deep("cohere2"),
    "cohere2_pattern": deep("cohere2", sliding_window=5, sliding_window_pattern=3),
    "olmo3": deep("olmo3", sliding_window=5, rope_scaling=YARN | {"attention_factor": 1.2}),
    "smollm3": deep("smollm3", pad_token_id=0),
    "smollm3_window": deep("smollm3", no_rope_layer_interval=3, pad_token_id=0, **QWEN_WINDOW),
    "smollm3_list": grouped("smollm3", no_rope_layers=[0, 1], pad_token_id=0),
    "modernbert": model("modernbert", num_hidden_layers=4, local_attention=7),
    "modernbert_scaled": model(
        "modernbert",
        num_hidden_layers=3,
        local_attention=8,
        global_attn_every_n_layers=2,
        global_rope_theta=900.0,
        local_rope_theta=50.0,
        position_embedding_type="absolute",
        rope_scaling=LINEAR,
    ),
    "bloom": {"model_type": "bloom", "n_embed": 48, "num_attention_heads": 6, "n_layer": 2},
    "mpt": {"model_type": "mpt", "learned_pos_emb": True} | MPT,
    "mpt_scale": {"model_type": "mpt", "attn_config": {"alibi": True, "softmax_scale": 0.2}} | MPT,
    "t5": {"model_type": "t5"} | T5,
    "mt5": {"model_type": "mt5", "num_decoder_layers": 3} | T5 | FEW_BUCKETS,
    "umt5": {"model_type": "umt5"} | T5 | FEW_BUCKETS,
    "bert": model("bert", position_embedding_type="absolute"),
    "bert_decoder": model("bert", is_decoder=True),
    "roberta": model("roberta"),
    "roberta_pad_3": model("roberta", pad_token_id=3),
    "gpt2": {"model_type": "gpt2"} | GPT,
    "gpt2_unscaled": {"model_type": "gpt2", "scale_attn_weights": False} | GPT,
    "gpt2_scaled_by_layer": {"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True} | GPT,
    "opt": model("opt", word_embed_proj_dim=32),
    "bart": {"model_type": "bart"} | BART,
    "marian": {"model_type": "marian"} | BART,
}

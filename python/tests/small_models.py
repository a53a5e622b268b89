"""Small seeded models of each family that can be patched, and inputs for them."""

import torch
import transformers as tf

TEXT = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
TEXT |= {"num_attention_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 64}
WINDOW = {"sliding_window": 5}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
QWEN = WINDOW | {"use_sliding_window": True, "max_window_layers": 1}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 16}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1, 1, 2, 2], "long_factor": [1, 3, 5, 9]}
T5 = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
T5 |= {"decoder_start_token_id": 0, "eos_token_id": None}
BART = {"vocab_size": 64, "d_model": 32, "encoder_layers": 2, "decoder_layers": 2}
BART |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "pad_token_id": 0}
BART |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "decoder_start_token_id": 1}
DEBERTA = TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
IMAGE = TEXT | {"image_size": 24, "patch_size": 4}
SPEECH = TEXT | {"conv_dim": [8, 8], "conv_stride": [2, 2], "conv_kernel": [3, 3]}
SPEECH |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
SPEECH |= {"apply_spec_augment": False, "feat_extract_norm": "layer"}
FEATURES = TEXT | {"feature_projection_input_dim": 10, "apply_spec_augment": False}

# A name is a model type, and maybe a colon and a variant.
DECODERS = {
    **dict.fromkeys(["arcee", "cohere", "ernie4_5", "gemma", "glm", "glm4", "granite"], DECODER),
    **dict.fromkeys(["helium", "llama", "olmo", "olmo2", "phi", "seed_oss"], DECODER),
    **dict.fromkeys(["cohere2", "exaone4", "gemma3_text", "ministral", "olmo3"], DECODER | MIXED),
    **dict.fromkeys(["mistral", "mixtral", "starcoder2"], DECODER | WINDOW),
    **dict.fromkeys(["qwen2", "qwen3"], DECODER | QWEN),
    **dict.fromkeys(["qwen2_moe", "qwen3_moe", "olmoe"], DECODER | EXPERTS),
    "llama:yarn": DECODER | {"rope_parameters": YARN},
    "gemma2": DECODER | WINDOW | {"attn_logit_softcapping": 0.5},
    "gpt_neox": TEXT,
    "gpt_oss": DECODER | WINDOW | {"num_local_experts": 2, "num_experts_per_tok": 2},
    "ministral3": DECODER | {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.5}},
    "phi3": DECODER | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 8},
    "smollm3": DECODER | {"no_rope_layer_interval": 2},
    "stablelm": DECODER,
    "gpt2": TEXT,
    "bloom": TEXT | {"hidden_size": 48, "num_attention_heads": 6},
    "mpt": TEXT | {"attn_config": {"clip_qkv": 0.5}},
}
ENCODERS = {
    **dict.fromkeys(["bert", "electra", "roberta", "xlm-roberta", "distilbert"], TEXT),
    **dict.fromkeys(["nomic_bert", "gte", "jina_embeddings_v3"], TEXT | {"head_dim": 8}),
    "eurobert": DECODER | {"mask_token_id": 2},
    "mpnet": TEXT | {"pad_token_id": 1},
    "modernbert": TEXT | {"local_attention": 6, "cls_token_id": 1, "sep_token_id": 2},
    "deberta": DEBERTA | {"max_relative_positions": 9},
    "deberta:short": DEBERTA,
    "deberta-v2": DEBERTA
    | {"position_buckets": 8, "max_relative_positions": 12, "share_att_key": True},
    "deberta-v2:short": DEBERTA | {"position_buckets": 64, "pos_att_type": ["c2p"]},
    "deberta-v2:convolution": DEBERTA | {"conv_kernel_size": 3},
}
TRANSLATORS = {
    "t5": T5,
    "mt5": T5,
    "umt5": T5,
    "bart": BART | {"eos_token_id": 2, "forced_eos_token_id": None},
    "whisper": BART | {"num_mel_bins": 6, "max_source_positions": 9, "begin_suppress_tokens": None},
}
IMAGES = {
    "vit": IMAGE,
    "dinov2": IMAGE,
    "swin": {
        "image_size": 24,
        "patch_size": 2,
        "embed_dim": 8,
        "depths": [2, 2],
        "num_heads": [1, 2],
        "window_size": 3,
    },
    "sam_vision_model": IMAGE
    | {"window_size": 4, "global_attn_indexes": [1], "output_channels": 8},
}
SOUNDS = {
    **dict.fromkeys(["hubert", "wav2vec2", "wav2vec2-conformer"], SPEECH),
    "wavlm": SPEECH | {"num_buckets": 8, "max_bucket_distance": 12},
    "wav2vec2-bert": FEATURES
    | {"left_max_position_embeddings": 5, "right_max_position_embeddings": 2},
    "parakeet_encoder": TEXT
    | {"num_mel_bins": 10, "subsampling_factor": 2, "subsampling_conv_channels": 4},
    "wav2vec2-bert:relative": FEATURES | {"position_embeddings_type": "relative"},
}
ALL = DECODERS | ENCODERS | TRANSLATORS | IMAGES | SOUNDS


def small_model(name, **changes):
    """Its weights are large enough that a wrong position changes the output."""
    config = tf.AutoConfig.for_model(name.partition(":")[0], **ALL[name] | changes)
    kind = tf.AutoModelForCausalLM if name in DECODERS else tf.AutoModel
    if name in TRANSLATORS:
        kind = tf.AutoModelForSpeechSeq2Seq if name == "whisper" else tf.AutoModelForSeq2SeqLM
    # Only eager attention has Gemma 2's softcap.
    model = kind.from_config(config, **{"attn_implementation": "eager"} if name == "gemma2" else {})
    torch.manual_seed(0)
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            is_gain = parameter.dim() == 1 and "weight" in key
            parameter.normal_(float(is_gain), 0.25)
    return model.eval()


def small_inputs(name, padding=None):
    generator = torch.Generator().manual_seed(1)
    if name in IMAGES:
        return {"pixel_values": torch.randn(2, 3, 24, 24, generator=generator)}
    ids = torch.randint(3, 64, (2, 20), generator=generator)
    inputs = {"input_ids": ids}
    if name.startswith(("wav2vec2-bert", "parakeet")):
        inputs = {"input_features": torch.randn(2, 20, 10, generator=generator)}
    elif name in SOUNDS:
        inputs = {"input_values": torch.randn(2, 90, generator=generator)}
    elif name == "whisper":
        return {
            "input_features": torch.randn(2, 6, 18, generator=generator),
            "decoder_input_ids": ids,
        }
    if padding:
        mask = torch.ones(next(iter(inputs.values())).shape[:2], dtype=torch.long)
        mask[0, slice(0, 6) if padding == "left" else slice(-6, None)] = 0
        inputs["attention_mask"] = mask
    return inputs | ({"decoder_input_ids": ids[:, :15]} if name in TRANSLATORS else {})

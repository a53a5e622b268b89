"""Models that their makers publish with code of their own, which the comparison never runs.

Three are restated for the classes that transformers has ported. Jina's second version has no port,
and is computed from its formula.
"""

import json
import math
from typing import Any

import noise as seeds
import torch
from models import TOKENS
from noise import digest, noise
from record import Record
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

Config = dict[str, Any]

SIZES = ("hidden_size", "num_attention_heads", "num_hidden_layers", "max_position_embeddings")


def names_class(config: Config, name: str) -> bool:
    return name in json.dumps([config.get("architectures"), config.get("auto_map")])


def is_jina_v2(config: Config) -> bool:
    return names_class(config, "JinaBert")


def as_nomic_bert(config: Config) -> Config:
    sizes = (config[key] for key in ("n_embd", "n_head", "n_layer", "n_positions"))
    ported = dict(zip(SIZES, sizes, strict=True))
    rope = {"rope_type": "default", "rope_theta": config["rotary_emb_base"]}
    if factor := config.get("rotary_scaling_factor"):
        rope |= {"rope_type": "dynamic", "factor": float(factor)}
        ported["max_position_embeddings"] = config.get("max_trained_positions", 2048)
    return ported | {"model_type": "nomic_bert", "rope_parameters": rope}


def as_gte(config: Config) -> Config:
    rope = {"rope_type": "default", "rope_theta": config.get("rope_theta", 1e4)}
    if scaling := config.get("rope_scaling"):
        width = config["hidden_size"] // config["num_attention_heads"]
        rope = {
            "rope_type": "linear",
            "rope_theta": rope["rope_theta"] * scaling["factor"],
            "factor": scaling["factor"] ** (2 / width),
        }
    return {key: config[key] for key in SIZES} | {"model_type": "gte", "rope_parameters": rope}


def as_jina_v3(config: Config) -> Config:
    ported = {"model_type": "jina_embeddings_v3", "rope_theta": config.get("rotary_emb_base", 1e4)}
    return {key: config[key] for key in SIZES} | ported


def for_transformers(config: Config) -> Config:
    """The config itself, unless it is for the makers' code."""
    kind = config.get("model_type")
    if kind == "nomic_bert" and "hidden_size" not in config:
        return as_nomic_bert(config)
    is_ntk = (config.get("rope_scaling") or {}).get("type") == "ntk"
    if kind == "new" or (kind == "gte" and is_ntk):
        return as_gte(config)
    is_rotary = config.get("position_embedding_type") == "rotary"
    return as_jina_v3(config) if is_rotary and kind in (None, "xlm-roberta") else config


def record_jina_v2(config: Config) -> Record:
    """BERT without a table of positions, whose scores fall by slope * |key - query|."""
    heads, layers = config["num_attention_heads"], config["num_hidden_layers"]
    width = config["hidden_size"] // heads
    slopes = build_alibi_tensor(torch.ones(1, 2), heads, torch.float64)[:, :, 1:]
    queries = noise(seeds.QUERY, TOKENS, heads, width).transpose(0, 1)
    values = noise(seeds.VALUE, TOKENS, heads, width).transpose(0, 1)
    scores = queries @ noise(seeds.KEY, TOKENS, width).T / math.sqrt(width)
    distances = (torch.arange(TOKENS)[:, None] - torch.arange(TOKENS)).abs()
    output = digest(((scores - slopes * distances).softmax(-1) @ values).transpose(0, 1))
    facts: dict[str, float] = {"model layers": layers, "model embedding": 0}
    for index in range(layers):
        own = {"heads": heads, "KV heads": heads, "head width": width, "value width": width}
        own |= {"queries": TOKENS, "keys from": index, "output at 0": output}
        facts |= {f"model {index} {name}": value for name, value in own.items()}
    return Record({"tokens": [TOKENS], "lengths": []}, facts)

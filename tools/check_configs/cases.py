"""Small configs of any type, made from its config class, that between them try each setting."""

import copy
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from special_cases import NEEDED, OWN_CHANGES, SWITCHES
from transformers import CONFIG_MAPPING

Config = dict[str, Any]

HEADS = re.compile(r"((en|de)coder_|swa_)?(num_|n_)?(attention_)?heads?")
KV_HEADS = re.compile(r"(swa_)?num_(key_value|kv)_heads")
LAYERS = re.compile(r"(num_|n_)?(hidden_|(en|de)coder_)?layers?|depth")
WIDTH = re.compile(r"hidden_size|d_model|n_embd|dim|emb(ed)?_dim")
LENGTH = re.compile(r"max_(position_embeddings|seq_len|(source|target)_positions)|n_positions")
SIZES = re.compile("|".join(p.pattern for p in (HEADS, LAYERS, WIDTH, LENGTH)) + "|depths")
IMAGE_SIZES = re.compile(r"(image|patch)_size|num_mel_bins|max_length|(frequency|time)_stride")
WINDOW = re.compile(
    r"sliding_window(_size)?|local_attention|attention_chunk_size|floor_scale|rel_extent"
)
# Settings of the other parts of a model, and of its training.
UNRELATED = re.compile(
    r"drop|vocab|(?<!pad)_token_i|init|eps|act(ivation)?(_f\w+)?$|intermediate|ffn|d_ff|n_inner"
    r"|expert|moe|rout|mlp|(?<!position_)bias$|^use_cache|tie_|^output_|return_dict|dtype|label"
    r"|chunk_size_feed|architectures|problem_type|^_|version|model_type|is_encoder_decoder|mamba"
    r"|^linear_|summary|classifier|top_?k|n_group|pretraining_tp|mask_(time|feat|ratio)|codevector|ctc"
    r"|tdnn|xvector|time_step|ssm|projection_dim|out_(features|indices)|stage_names|channels|loss"
    r"|mtp|nextn|^conv_|codebook|_config$"
)

ORIGINAL = {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, "mscale": 1.0, "mscale_all_dim": 0.707} | ORIGINAL
# transformers acts on these in some families whose configs do not declare them.
UNDECLARED: list[Config] = [
    {"head_dim": 24},
    {"num_key_value_heads": 1},
    {"sliding_window": 5},
    {"is_causal": False},
    {"is_decoder": True},
]
UNDECLARED_FOR_ROPE: list[Config] = [
    {"rope_theta": 500.0},
    {"partial_rotary_factor": 0.5},
    {"rope_scaling": YARN},
    {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
    {"sliding_window_pattern": 3},
]


def saved(config: Config) -> Config:
    """As transformers writes it, with every default filled in."""
    loaded = load(config)
    return dict(json.loads(loaded.to_json_string(use_diff=False)))


def load(config: Config) -> Any:
    return CONFIG_MAPPING[config["model_type"]].from_dict(copy.deepcopy(config))


def sizes_only(kind: str) -> Config:
    """The default config, without the settings that have defaults in posenc too."""
    full = saved({"model_type": kind})
    sizes = {key: full[key] for key in full if SIZES.fullmatch(key) or IMAGE_SIZES.fullmatch(key)}
    return {"model_type": kind} | sizes


def small(kind: str, refusal: Callable[[Config], str]) -> Config:
    """Four heads of the default width, and enough layers to show any pattern."""
    full, config = saved({"model_type": kind}), sizes_only(kind)
    head_counts = [value for key, value in config.items() if HEADS.fullmatch(key)]
    heads = full.get("num_attention_heads", head_counts[-1])
    patterned = any(re.search("layer_types|attn_index|block_index|layers_block", k) for k in full)
    for key, value in full.items():
        if not isinstance(value, int) or not isinstance(heads, int):
            continue
        if HEADS.fullmatch(key):
            config[key] = 2 if key.startswith("decoder") and len(config) > 5 else 4
        elif KV_HEADS.fullmatch(key) and kind not in ("falcon", "gpt_bigcode"):
            config[key] = 4 if value == heads and "kv_lora_rank" in full else 2
        elif WIDTH.fullmatch(key):
            config[key] = 4 * (value // heads // 4 * 4)
        elif LAYERS.fullmatch(key):
            config[key] = 7 if patterned else 3 if "decoder" in key else 2
        elif LENGTH.fullmatch(key):
            config[key] = 256
    patch, image = full.get("patch_size"), full.get("image_size")
    if isinstance(patch, int) and image and "depths" not in full:
        config["image_size"] = 6 * patch if isinstance(image, int) else [6 * patch, 7 * patch]
    if "max_source_positions" in config and "num_mel_bins" in config:
        config["max_source_positions"] = 20
    config |= NEEDED.get(kind, {})
    # posenc does not make up a scaling for a file that has no block.
    if refusal(config).startswith(": rope_parameters is missing"):
        config["rope_parameters"] = saved(config)["rope_parameters"]
    return config


def other_spellings(config: Config) -> Iterator[tuple[str, str]]:
    """Each key of a config with another name under which transformers reads it."""
    aliases = CONFIG_MAPPING[config["model_type"]].attribute_map
    for key in config:
        stored = aliases.get(key, key)
        names = {stored, *(alias for alias in aliases if aliases[alias] == stored)}
        # The KV heads are an alias of the heads where the two are always equal.
        yield from ((key, name) for name in sorted(names - {*config, "num_key_value_heads"}))


def respelt(config: Config, key: str, name: str) -> Config:
    return {name if other == key else other: value for other, value in config.items()}


def switched_on(config: Config) -> Config:
    """With windows short enough to matter, in lists of layers too."""
    full = saved(config)
    changes: Config = {key: 5 for key in full if WINDOW.fullmatch(key)}
    changes |= {key: True for key in ("use_sliding_window",) if key in full}
    changes |= {key: 3 for key in ("max_window_layers",) if key in full}
    if "global_attn_indexes" in full:
        changes |= {"window_size": 4, "global_attn_indexes": [2, 5]}
    if "fullatt_block_indexes" in full:
        changes |= {"window_size": 56, "fullatt_block_indexes": [2, 5]}
    changes |= SWITCHES.get(config["model_type"], {})
    if "relative_attention_max_distance" in full:
        changes |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 11}
    return config | changes


def other_values(key: str, value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    nullable = [None] if re.search("window|softcap|chunk|key_value", key) else []
    if isinstance(value, int):
        return [value // 2 if value > 6 else value + 1, *nullable]
    if isinstance(value, float):
        return [value / 2 or 0.5, *nullable]
    if isinstance(value, list) and value:
        return [value[1:] + value[:1]]
    return [6] if value is None else []


def changes(config: Config) -> Iterator[Config]:
    """One for each setting that the config class declares, and for some that it does not."""
    full = saved(config)
    for key, value in full.items():
        if not UNRELATED.search(key) and not SIZES.fullmatch(key):
            yield from ({key: other} for other in other_values(key, value))
    block = full.get("rope_parameters") or {}
    undeclared = UNDECLARED + (UNDECLARED_FOR_ROPE if block or "rotary_dim" in full else [])
    yield from (change for change in undeclared if change.keys().isdisjoint(full))
    for name, inner in block.items():
        if isinstance(inner, dict):
            for change in (YARN, {"rope_theta": 700.0}, {"partial_rotary_factor": 0.5}):
                yield {"rope_parameters": block | {name: inner | change}}
    if "rope_theta" in block:
        yield {"rope_parameters": block | {"rope_theta": 700.0}}
    if "layer_types" in full and "sliding_window" in full:
        kinds = ["sliding_attention", "full_attention", "sliding_attention"]
        yield {"layer_types": [kinds[i % 3] for i in range(len(full["layer_types"]))]}
    yield from OWN_CHANGES.get(config["model_type"], [])


def small_wrapper(kind: str, refusal: Callable[[Config], str]) -> Config:
    """With a small config in each section of a type that posenc reads."""
    config: Config = {"model_type": kind}
    for key, section in (saved(config) | NEEDED.get(kind, {})).items():
        if not isinstance(section, dict) or not section.get("model_type"):
            continue
        if "not a supported" in refusal({"model_type": (inner := section["model_type"])}):
            config[key] = section
        elif CONFIG_MAPPING[inner].sub_configs:
            config[key] = small_wrapper(inner, refusal)
        else:
            config[key] = switched_on(small(inner, refusal))
    for section in config.values():
        if (
            isinstance(section, dict)
            and "model_type" in section
            and "out_hidden_size" in saved(section)
        ):
            section["out_hidden_size"] = config["text_config"]["hidden_size"]
    return NEEDED.get(kind, {}) | config

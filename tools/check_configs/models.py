"""Builds the model of any config on the meta device, and makes empty inputs for it."""

import contextlib
import importlib
import inspect
import math
import pkgutil
from typing import Any

import torch
from torch import nn
from transformers import MODEL_MAPPING, PreTrainedConfig, PreTrainedModel

TOKENS = 16
# For towers that take images of any size. Unequal sides tell rows from columns.
ROWS, COLUMNS = 10, 12


def model_class(config: PreTrainedConfig) -> Any:
    """The plainest model of this config in its family's own file."""
    with contextlib.suppress(KeyError, ValueError):
        if isinstance(mapped := MODEL_MAPPING[type(config)], type):
            return mapped
    package = type(config).__module__.rpartition(".")[0]
    files = [file.name for file in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    names = [f"{package}.{name}" for name in files if "modeling_" in name]
    modules = [importlib.import_module(name) for name in names]

    def takes_config(kind: Any) -> bool:
        wanted = inspect.signature(kind.__init__).parameters.get("config")
        annotated = wanted.annotation if wanted else None
        if isinstance(annotated, type) and annotated is not PreTrainedConfig:
            return annotated is type(config)
        return getattr(kind, "config_class", None) is type(config)

    kinds = [
        kind
        for module in modules
        for name, kind in vars(module).items()
        if isinstance(kind, type)
        and issubclass(kind, nn.Module)
        and not name.endswith("PreTrainedModel")
        if kind.__module__ == module.__name__ and takes_config(kind)
        if issubclass(kind, PreTrainedModel) or name.endswith(("Transformer", "Model", "Encoder"))
    ]
    if not kinds:
        raise LookupError(f"no model takes a {type(config).__name__}")

    def rank(kind: Any) -> tuple[bool, ...]:
        own = kind.__name__ == type(config).__name__.removesuffix("Config") + "Model"
        return own, issubclass(kind, PreTrainedModel), kind.__name__.endswith("Model")

    return max(reversed(kinds), key=rank)


def build(whole: PreTrainedConfig, section: str | None) -> tuple[nn.Module, PreTrainedModel]:
    """The model of a config or of one of its sections, and the model that initialises it."""
    # Only eager attention has softcaps and sinks, but Falcon's adds ALiBi twice.
    whole._attn_implementation = "sdpa" if whole.model_type == "falcon" else "eager"
    with torch.device("meta"):
        model = model_class(whole)(whole)
        if section is None and isinstance(model, PreTrainedModel):
            return model, model
        if section is None:
            own = vars(inspect.getmodule(model)).items()
            bases = [kind for name, kind in own if name.endswith("PreTrainedModel")]
            return model, [PreTrainedModel, *bases][-1](whole)
        config = getattr(whole, section)
        config = getattr(config, "text_config", config)
        inner = [part for part in model.modules() if getattr(part, "config", None) is config]
        plain = [part for part in inner if not hasattr(part, "lm_head")]
        return (plain or inner)[0], model


def side(size: Any, axis: int) -> int:
    return int(size[axis] if isinstance(size, list | tuple) else size)


def image_inputs(model: nn.Module, names: list[str]) -> dict[str, Any]:
    config = model.config
    channels = getattr(config, "num_channels", getattr(config, "in_channels", 3))
    patch = side(getattr(config, "patch_size", 32), -1)
    if "grid_thw" in names:
        width = channels * getattr(config, "temporal_patch_size", 1) * patch**2
        rows, columns = image_grid(model)[:2]
        grid = torch.tensor([[1, rows, columns]])
        merges = {"merge_sizes": torch.tensor([1])} if "merge_sizes" in names else {}
        return {names[0]: torch.zeros(rows * columns, width), "grid_thw": grid} | merges
    if "pixel_position_ids" in names:
        ids = torch.cartesian_prod(*map(torch.arange, image_grid(model)[:2])).flip(1)
        pixels = torch.zeros(1, len(ids), channels * patch**2)
        return {"pixel_values": pixels, "pixel_position_ids": ids[None]}
    if "spatial_shapes" in names:
        count = config.num_patches
        return {
            "pixel_values": torch.zeros(1, count, channels * patch**2),
            names[1]: torch.ones(1, count, dtype=torch.long),
            "spatial_shapes": torch.tensor([[math.isqrt(count)] * 2]),
        }
    size = getattr(config, "image_size", None)
    if size is None or "image_sizes" in names:
        size = (ROWS * patch, COLUMNS * patch)
    frames = [config.num_frames] if hasattr(config, "tubelet_size") else []
    return {"pixel_values": torch.zeros(1, *frames, channels, side(size, 0), side(size, 1))}


def image_grid(model: nn.Module) -> list[int]:
    """Rows and columns of patches, and the side of the squares in which they are listed."""
    config = model.config
    if hasattr(config, "pooling_kernel_size"):
        return [2 * config.pooling_kernel_size, 3 * config.pooling_kernel_size, 1]
    is_merged = "grid_thw" in inspect.signature(model.forward).parameters
    return [ROWS, COLUMNS, getattr(config, "spatial_merge_size", 1) if is_merged else 1]


def audio_inputs(config: PreTrainedConfig, names: list[str]) -> dict[str, Any]:
    if "input_values" in names:
        if hasattr(config, "frequency_stride"):
            return {"input_values": torch.zeros(1, config.max_length, config.num_mel_bins)}
        return {"input_values": torch.zeros(1, math.prod(config.conv_stride) * TOKENS + 80)}
    if hasattr(config, "max_source_positions") and hasattr(config, "num_mel_bins"):
        frames = 2 * config.max_source_positions
        mask = (
            {"input_features_mask": torch.ones(1, frames)} if "input_features_mask" in names else {}
        )
        return {"input_features": torch.zeros(1, config.num_mel_bins, frames)} | mask
    if config.model_type in ("glmasr_encoder", "voxtral_realtime_encoder"):
        return {"input_features": torch.zeros(1, config.num_mel_bins, 2 * TOKENS)}
    widths = ("feature_projection_input_dim", "input_feat_per_channel", "num_mel_bins", "input_dim")
    width = next(getattr(config, key) for key in widths if hasattr(config, key))
    is_halved_twice = hasattr(config, "conv_channels") or hasattr(config, "subsampling_conv_stride")
    frames = TOKENS * getattr(config, "subsampling_factor", 4 if is_halved_twice else 1)
    return {"input_features": torch.zeros(1, frames, width)}


def inputs_for(model: nn.Module) -> dict[str, Any]:
    names = list(inspect.signature(model.forward).parameters)
    ids = torch.full((1, TOKENS), 7)  # No family's padding id.
    inputs: dict[str, Any] = {"decoder_input_ids": ids} if "decoder_input_ids" in names else {}
    if "use_cache" in names:
        inputs["use_cache"] = False
    if "t_cond" in names or model.config.model_type == "voxtral_realtime_text":
        inputs["t_cond"] = torch.zeros(1, 1, model.config.hidden_size)
    if "noise" in names:  # MAE keeps its patches in the order of this.
        inputs["noise"] = torch.arange(model.embeddings.patch_embeddings.num_patches)[None]
    if "input_ids" in names:
        # Without a mask, gaps in the positions would be read as packed sequences.
        return inputs | {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if "pixel_values" in names or "grid_thw" in names:
        return inputs | image_inputs(model, names)
    if "input_values" in names or "input_features" in names:
        return inputs | audio_inputs(model.config, names)
    return inputs | {names[0]: torch.zeros(1, TOKENS, model.config.hidden_size)}

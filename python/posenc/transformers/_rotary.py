"""A model's own RoPE as posenc's, and the proof that the two rotate alike."""

import sys
from typing import Any

import torch
from torch import nn

import posenc
from posenc import Rope
from posenc.transformers._masks import refuse
from posenc.transformers._modules import own_class
from posenc.transformers._shadow import Shadows, isolated

# Some scalings change with the last position, so each of these ends a comparison of its own.
LAST_POSITIONS = (3, 61, 1021, 32749, 1048573)
# transformers computes angles in float32, which may be off by this share of their size.
ANGLE_ERROR = 2e-5


def posenc_config(config: Any) -> posenc.Config:
    return posenc.parse_config(config.to_json_string(use_diff=False))


def layer_types(config: Any, rotary: nn.Module) -> list[str | None]:
    """A rotary module that holds a RoPE for each type of layer is told the type."""
    is_typed = isinstance(getattr(rotary, "rope_type", None), dict)
    return list(config.layer_types) if is_typed else [None] * config.num_hidden_layers


def rotates_alike(rotary: nn.Module, layer_type: str | None, rope: Rope, last: int) -> bool:
    """Rotates each channel alone, so that the slowest pair is measured as finely as any."""
    ids = torch.tensor([[0, 1, last // 3, last // 2, last]])
    eye = torch.eye(2 * len(rope.frequencies()[0]), dtype=torch.float32)[:, None]
    units = eye.repeat(1, 1, ids.shape[1], 1)  # [1, channel, token, channel]
    waves = rotary.forward(units, ids, *([layer_type] if layer_type else []))
    home = sys.modules[own_class(rotary).__module__]
    expected = torch.cat(home.apply_rotary_pos_emb(units, units, *waves))
    got = posenc.encode_keys(units, rope, ids)
    sines_of_one_step = (got[:, :, 1:2] * (1 - eye)).abs().amax(3, keepdim=True)
    allowed = ANGLE_ERROR * (sines_of_one_step * ids[0, :, None] + got.abs())
    return bool(((got - expected).abs() <= allowed).all())


@isolated
def require_match(rotary: nn.Module, config: Any) -> None:
    """A swap starts from the RoPE in the config, which must be what the module computes."""
    kind, ours = type(rotary).__name__, posenc_config(config)
    learned = [name for name, x in rotary.named_parameters() if x.requires_grad]
    if any(not name.startswith("posenc_") for name in learned):
        refuse(f"a swap of a {kind} whose frequencies are learned")
    types = layer_types(config, rotary)
    layers = {types[index]: index for index in range(ours.layers()) if ours.rope(index, 1)}
    try:
        twin = Shadows().of(rotary, "rotary_emb")
        unlike = [
            last
            for name, index in layers.items()
            for last in LAST_POSITIONS
            if not rotates_alike(twin, name, ours.rope(index, last + 1), last)  # type: ignore[arg-type]
        ]
    except Exception as error:
        raise ValueError(f"posenc cannot compare its RoPE with {kind}: {error!r}") from error
    if unlike:
        raise ValueError(
            f"posenc cannot swap this {kind}: by position {min(unlike)} it differs from the RoPE "
            "in the model's config, as an edited inv_freq or a subclass would"
        )

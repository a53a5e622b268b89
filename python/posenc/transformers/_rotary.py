"""RoPE in a patched model. It turns the keys before the cache, as transformers does."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import posenc
from posenc import Rope
from posenc.transformers._masks import refuse
from posenc.transformers._modules import own_class
from posenc.transformers._record import RECORD
from posenc.transformers._shadow import Shadows, isolated

# Some scalings change with the last position, so each of these ends a comparison of its own.
LAST_POSITIONS = (3, 61, 1021, 32749, 1048573)
# transformers computes angles in float32, which may be off by this share of their size.
ANGLE_ERROR = 2e-5


@dataclass
class Rotation:
    """Travels through a model in place of its cosines."""

    rope: Rope | None
    positions: Any  # [batch, 1, tokens]
    is_counted: bool = False  # A layer has found that the positions count the real tokens.


def rotating(own: Callable[..., Any]) -> Callable[..., Any]:
    """Stands in for `apply_rotary_pos_emb`, which still serves a caller who brings cosines."""

    def rotate(q: Tensor, k: Tensor, cos: Any, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(cos, Rotation):
            return own(q, k, cos, *args, **kwargs)
        if cos.rope is None:
            return q, k
        q = posenc.encode_queries(q, cos.rope, cos.positions)
        return q, posenc.encode_keys(k, cos.rope, cos.positions)

    return rotate


def numbers_of(rotary: nn.Module) -> list[Any]:
    """Its tensors and its numeric settings, without the tables that a swap has added."""
    held: dict[str, Any] = vars(rotary) | rotary._buffers | rotary._parameters
    own = (value for name, value in held.items() if name not in held.get(RECORD, ()))
    return [value for value in own if isinstance(value, Tensor) or type(value) in (int, float)]


def state_of(rotary: nn.Module) -> list[Any]:
    return [
        (x.detach().double().numpy().tobytes(), x.requires_grad) if isinstance(x, Tensor) else x
        for x in numbers_of(rotary)
    ]


class Ropes:
    """The RoPE of each layer of one model, as its config describes it."""

    def __init__(self, model: Any) -> None:
        self.config = posenc.parse_config(model.config.to_json_string(use_diff=False))
        self.home = sys.modules[own_class(model).__module__]
        each = {index: self.config.rope(index, 1) for index in range(self.config.layers())}
        self.fixed = {index: rope for index, rope in each.items() if rope}
        self.by_length = {index for index in self.fixed if self.config.layer_info(index).raw_keys}
        # A rotary module that holds a RoPE for each type of layer is told the type.
        is_typed = isinstance(getattr(model.rotary_emb, "rope_type", None), dict)
        self.first_of_type = {
            model.config.layer_types[index] if is_typed else None: index
            for index in reversed(self.fixed)
        }

    def rotation(self, position_ids: Tensor, layer_type: str | None) -> Rotation:
        ids = position_ids.long().contiguous().numpy()[:, None]
        if (index := self.first_of_type.get(layer_type)) is None:
            return Rotation(None, ids)
        if index in self.by_length:
            return Rotation(self.config.rope(index, int(ids.max()) + 1), ids)
        return Rotation(self.fixed[index], ids)

    def turns_alike(self, rotary: nn.Module, layer_type: str | None, last: int) -> bool:
        """Turns each channel alone, so that the slowest pair is measured as finely as any."""
        ids = torch.tensor([[0, 1, last // 3, last // 2, last]])
        rotation = self.rotation(ids, layer_type)
        assert rotation.rope is not None
        eye = torch.eye(2 * len(rotation.rope.frequencies()[0]), dtype=torch.float32)[:, None]
        units = eye.repeat(1, 1, ids.shape[1], 1)  # [1, channel, token, channel]
        waves = rotary.forward(units, ids, *([layer_type] if layer_type else []))
        expected = torch.cat(self.home.apply_rotary_pos_emb(units, units, *waves))
        got = posenc.encode_keys(units, rotation.rope, rotation.positions)
        sines_of_one_step = (got[:, :, 1:2] * (1 - eye)).abs().amax(3, keepdim=True)
        allowed = ANGLE_ERROR * (sines_of_one_step * ids[0, :, None] + got.abs())
        return bool(((got - expected).abs() <= allowed).all())

    @isolated
    def require_match(self, rotary: nn.Module) -> None:
        kind = type(rotary).__name__
        if any(getattr(x, "requires_grad", False) for x in numbers_of(rotary)):
            refuse(f"a {kind} whose frequencies are learned")
        try:
            twin = Shadows().of(rotary, "rotary_emb")
            cases = ((name, last) for name in self.first_of_type for last in LAST_POSITIONS)
            last = next((case[1] for case in cases if not self.turns_alike(twin, *case)), None)
        except Exception as error:
            raise ValueError(f"posenc cannot compare its RoPE with {kind}: {error!r}") from error
        if last is not None:
            raise ValueError(
                f"posenc cannot serve this {kind}: by position {last} it differs from the RoPE in "
                "the model's config, as an edited inv_freq or a subclass would"
            )

    def forward_for(self, rotary: nn.Module) -> Callable[..., Any]:
        """It compares again whenever the module's frequencies have changed."""
        self.require_match(rotary)
        proven = state_of(rotary)

        def forward(module: Any, x: Tensor, position_ids: Tensor, layer_type: Any = None) -> Any:
            nonlocal proven
            if (state := state_of(module)) != proven:
                self.require_match(module)
                proven = state
            ids = position_ids
            if ids.is_floating_point() and (ids.requires_grad or ids.frac().any()):
                # posenc's positions are integers, so the model's own cosines serve these.
                return type(module).forward(module, x, ids, *([layer_type] if layer_type else []))
            return self.rotation(ids, layer_type), None

        return forward

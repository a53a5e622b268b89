"""Checks the encodings that take the place of a model's RoPE, and plans their changes."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import posenc
from posenc import Encoding, Rope
from posenc.transformers._classes import Change
from posenc.transformers._masks import refuse
from posenc.transformers._modules import attention_layers
from posenc.transformers._rotary import layer_types, posenc_config, require_match
from posenc.transformers._swapped import (
    OWN_ROPE,
    LayerSwap,
    ModelSwap,
    SwappedAttention,
    SwappedRotary,
)

Swap = Callable[[Rope], Encoding]
FAR = 2**20  # A length at which a RoPE that changes with the length has changed.


class Restoring:
    """The swap that gives each layer in turn what it was saved with."""

    def __init__(self, layers: Sequence[LayerSwap], tables: Sequence[Tensor]) -> None:
        self.rest, self.tables = iter(layers), tables

    def __call__(self, rope: Rope) -> Encoding:
        return next(self.rest).encoding(rope._description, self.tables)


def swapped(swap: Swap, rope: Rope) -> Encoding:
    encoding = swap(rope)
    if not isinstance(encoding, Encoding):
        raise TypeError(f"the swap must return an encoding, not {type(encoding).__name__}")
    return encoding


@torch.no_grad()
def require_usable(encoding: Encoding, config: posenc.Config, index: int) -> None:
    encoding._native(False)
    try:
        embeds = posenc.embed(torch.zeros(1, 4, config.hidden_size()), encoding).any()
    except ValueError:  # It has its own idea of the embeddings' shape.
        embeds = True
    if embeds:
        raise ValueError(
            f"{type(encoding).__name__} adds positions to the embeddings, but a swap acts only in "
            "attention; swap in NoEncoding, and pass inputs_embeds from posenc.embed"
        )
    for table in encoding.tables:
        if getattr(table, "requires_grad", False) and not isinstance(table, nn.Parameter):
            raise ValueError("a swap's learned table must be an nn.Parameter, to join the model's")
    info = config.layer_info(index)
    if not encoding._is_rope() and not info.causal:
        refuse("an encoder with another encoding than a Rope")
    q, k = (torch.zeros(1, heads, 2, info.head_dim) for heads in (info.heads, info.kv_heads))
    posenc.attention(q, k, k, encoding, causal=True)  # Raises if it does not fit the layer.


def layer_swap(
    swap: Swap, config: posenc.Config, index: int, tables: dict[int, Any]
) -> LayerSwap | None:
    """Adds the encoding's arrays to `tables`, which has each once, by its id."""
    if (rope := config.rope(index, 1)) is None:
        return None
    encoding = swapped(swap, rope)
    require_usable(encoding, config, index)
    template = encoding._description.replace(rope._description, OWN_ROPE)
    arrays = encoding._arrays()
    tables |= {id(array): array for array in arrays.values()}
    return LayerSwap(template, tuple((name, [*tables].index(id(x))) for name, x in arrays.items()))


def require_same_when_far(swap: Swap, config: posenc.Config, swaps: Sequence[Any]) -> None:
    """A description follows the length only where it holds the Rope, and not what came from it."""
    for index, layer in enumerate(swaps):
        if layer and config.layer_info(index).raw_keys and OWN_ROPE not in layer.template:
            try:
                far: Any = swap(config.rope(index, FAR))  # type: ignore[arg-type]
                is_same = far._description == layer.template and all(
                    name.startswith("table") for name, _ in layer.arrays
                )
            except Exception:  # One that counts the layers has run out of them.
                is_same = False
            if not is_same:
                refuse(
                    "a swap that differs by layer or length, of a RoPE that changes with the length"
                )


def as_tensor(array: Any) -> Tensor:
    if isinstance(array, Tensor):
        return array
    return torch.from_numpy(array) if array.flags.writeable else torch.tensor(array)


def swap_changes(model: Any, swap: Swap, is_probe: bool) -> Iterator[Change]:
    """There are none if each layer keeps its own Rope, unless the probe is trying them."""
    if not is_probe:
        require_match(model.rotary_emb, model.config)
    config, tables = posenc_config(model.config), dict[int, Any]()
    swaps = tuple(layer_swap(swap, config, index, tables) for index in range(config.layers()))
    if not isinstance(swap, Restoring):
        require_same_when_far(swap, config, swaps)
    if not is_probe and all(each is None or each.template == OWN_ROPE for each in swaps):
        return
    ropes = [getattr(config.rope(index, 1), "_description", "") for index in range(len(swaps))]
    types = layer_types(model.config, model.rotary_emb)
    by_length = {
        types[i]: i for i, rope in enumerate(ropes) if rope and config.layer_info(i).raw_keys
    }
    whole = ModelSwap(swaps, config, by_length, len(tables))
    held = {f"table_{number}": as_tensor(array) for number, array in enumerate(tables.values())}
    yield Change(model.rotary_emb, [SwappedRotary], {"swap": whole, **held})

    fingerprint = zlib.crc32(repr((swaps, ropes)).encode())
    layers: list[Any] = list(attention_layers(model).values())
    if len(set(ropes)) > 1 and any(layer.layer_idx != i for i, layer in enumerate(layers)):
        refuse("a swap in layers that have moved, when they do not all have the same RoPE")
    for place, layer in enumerate(layers):
        index = min(place, len(swaps) - 1)
        attributes = {"swap": swaps[index], "rope": ropes[index], "fingerprint": fingerprint}
        yield Change(layer, [SwappedAttention], attributes)

"""Other encodings in place of a model's RoPE, one for each layer.

A Rope rotates the keys before the cache. Any other encoding runs inside attention, on raw keys.
"""

import functools
import inspect
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache

import posenc
from posenc import Encoding, Rope
from posenc.transformers._attend import Term
from posenc.transformers._cache_label import labelled
from posenc.transformers._masks import NO_LIMIT, Visible, refuse
from posenc.transformers._modules import attention_layers
from posenc.transformers._record import refuse_to_save
from posenc.transformers._rotary import Ropes, Rotation
from posenc.transformers._shadow import noise

Swap = Callable[[Rope], Encoding]
Method = Callable[..., Any]


def swapped(swap: Swap, rope: Rope) -> Encoding:
    encoding = swap(rope)
    if not isinstance(encoding, Encoding):
        raise TypeError(f"the swap must return an encoding, not {type(encoding).__name__}")
    return encoding


@torch.no_grad()
def require_usable(encoding: Encoding, width: int) -> None:
    try:
        embeds = posenc.embed(torch.zeros(1, 4, width), encoding).any()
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


@torch.no_grad()
def fingerprint_of(encoding: Encoding, info: posenc.LayerInfo) -> int:
    """Tells encodings apart by what they compute. It raises if one does not fit the layer."""
    x = noise("fingerprint", 1, info.heads, 7, info.head_dim).double()
    attend = functools.partial(posenc.attention, x / 4, x, x, encoding, causal=True, scale=0.25)
    try:
        out = attend(key_positions=[0, 1, 10, 100, 1000, 10**4, 10**5])
    except ValueError:  # Its tables may end before that.
        out = attend()
    return zlib.crc32(out.float().numpy().tobytes(), isinstance(encoding, Rope))


def require_counted(rotation: Rotation, visible: Visible, seen: int) -> None:
    """The cache keeps no positions, so they must follow from the mask."""
    ids = torch.from_numpy(rotation.positions[:, 0])
    queries = ids.shape[1]
    counted = torch.arange(seen + queries)[None] if visible.counted is None else visible.counted
    real = (
        torch.ones_like(counted, dtype=torch.bool) if visible.padding is None else visible.padding
    )
    # Ids that count left padding too give the same distances.
    for offset in (0, real.int().argmax(1, keepdim=True)):
        if ((ids == (counted + offset)[:, -queries:]) | ~real[:, -queries:]).all():
            rotation.is_counted = True
            return
    refuse("position_ids that do not count the real tokens, under a swapped encoding")


def inner_term(
    encoding: Encoding, rotation: Rotation, visible: Any, seen: int
) -> Callable[[int], Term]:
    """Takes the number of keys, since a sliding cache holds only the last ones."""
    visible = Visible(NO_LIMIT) if visible is None else visible
    if not isinstance(visible, Visible):
        refuse("a 4-D attention_mask under a swapped encoding")
    if not rotation.is_counted:
        require_counted(rotation, visible, seen)
    tokens, counted = seen + rotation.positions.shape[2], visible.counted
    return lambda keys: Term(
        encoding, {"key_positions": tokens - keys if counted is None else counted[:, -keys:]}
    )


def state_dict(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """A model that only holds the patched one has kept its own `save_pretrained`."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "save_pretrained":
            refuse_to_save()
    return type(module).state_dict(module, *args, **kwargs)


class Swaps:
    """The encodings that take the place of one model's Ropes."""

    def __init__(self, model: nn.Module, ropes: Ropes, swap: Swap) -> None:
        self.ropes = ropes
        self.at_length = functools.lru_cache(maxsize=2)(functools.partial(swapped, swap))
        config = ropes.config
        mark = functools.cache(lambda one: fingerprint_of(one, config.layer_info(0)))
        own = {index: mark(rope) for index, rope in ropes.fixed.items()}

        layers: list[Any] = list(attention_layers(model).values())
        self.indices = {layer: min(i, config.layers() - 1) for i, layer in enumerate(layers)}
        is_uniform = len({own.get(index) for index in range(config.layers())}) == 1
        if not is_uniform and any(layer.layer_idx != i for layer, i in self.indices.items()):
            refuse("a swap in layers that have moved, when they do not all have the same RoPE")
        self.encodings = {i: swapped(swap, rope) for i, rope in ropes.fixed.items()}
        for encoding in dict.fromkeys(self.encodings.values()):
            require_usable(encoding, config.hidden_size())
            if not isinstance(encoding, Rope) and not config.layer_info(0).causal:
                refuse("an encoder with another encoding than a Rope")

        marks = {index: mark(encoding) for index, encoding in self.encodings.items()}
        # These are swapped again at each length, when the swap cannot know the layer.
        remade = {(own[i], marks[i], *map(id, self.encodings[i].tables)) for i in ropes.by_length}
        if len(remade) > len({own[index] for index in ropes.by_length}):
            refuse("a swap that differs by layer, of a RoPE that changes with the length")
        self.fingerprint = zlib.crc32(repr(marks).encode())
        self.changes_nothing = all(self.encodings[i] is rope for i, rope in ropes.fixed.items())

        tables = {id(t): t for encoding in self.encodings.values() for t in encoding.tables}
        learned = (table for table in tables.values() if isinstance(table, nn.Parameter))
        self.parameters = {f"posenc_table_{i}": table for i, table in enumerate(learned)}

    def rotary_forward(self, forward: Method) -> Method:
        """The rotary module holds the learned tables, so that optimisers and checkpoints do."""

        def checked(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            for name, table in self.parameters.items():
                held = getattr(module, name)
                is_trained = torch.is_grad_enabled() and held.requires_grad
                if held is not table and (is_trained or not held.equal(table)):
                    refuse("a swap whose learned table was copied or replaced after patch")
            return forward(module, *args, **kwargs)

        return checked

    def attention_forward(self, layer: nn.Module, forward: Method) -> Method:
        index = self.indices[layer]
        names = list(inspect.signature(type(layer).forward).parameters)[1:]

        def attention(module: Any, *args: Any, **kwargs: Any) -> Any:
            kwargs |= zip(names, args, strict=False)
            rotation = kwargs["position_embeddings"][0]
            if not isinstance(rotation, Rotation):
                refuse("position_ids with fractions, or given cosines, under a swapped encoding")
            encoding = self.encodings.get(index)
            if index in self.ropes.by_length:
                encoding = self.at_length(rotation.rope)
            rope = encoding if isinstance(encoding, Rope) else None
            kwargs["position_embeddings"] = Rotation(rope, rotation.positions), None
            cache = next((value for value in kwargs.values() if isinstance(value, Cache)), None)
            with labelled(cache, module.layer_idx, self.fingerprint) as seen:
                if encoding and not rope:
                    visible: Visible | Tensor | None = kwargs.get("attention_mask")
                    kwargs["swapped_term"] = inner_term(encoding, rotation, visible, seen)
                return forward(module, **kwargs)

        return attention

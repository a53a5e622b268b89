"""Mixins that run other encodings in place of a model's RoPE.

The rotary module gives cosines of 1 and sines of 0, so the model's own code leaves queries and keys
raw. A Rope then rotates the keys on their way into the cache. Any other encoding runs inside
attention, on raw keys.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import posenc
from posenc import Encoding
from posenc._arrays import is_traced
from posenc._encoding import Described
from posenc.transformers._attend import Term
from posenc.transformers._cache import KvCache
from posenc.transformers._cache_label import labelled_update
from posenc.transformers._masks import Visible, refuse

OWN_ROPE = "{rope}"  # Stands in a description for the layer's own Rope, at the length in use.
CACHE_NAMES = ("cache", "past_key_values", "layer_past")


@dataclass(frozen=True)
class LayerSwap:
    template: str
    arrays: tuple[tuple[str, int], ...]  # Each one's name in the encoding, and its table's number.

    def encoding(self, own_rope: str, tables: Sequence[Tensor]) -> Encoding:
        given = {name: tables[number] for name, number in self.arrays}
        return Described(self.template.replace(OWN_ROPE, own_rope), given)


@dataclass(frozen=True)
class ModelSwap:
    layers: tuple[LayerSwap | None, ...]  # None where the layer has no RoPE.
    config: posenc.Config
    by_length: dict[str | None, int]  # A layer of each type whose RoPE changes with the length.
    tables: int


@dataclass
class Rotation:
    """Travels through a model in place of its cosines."""

    waves: tuple[Tensor, Tensor]
    ids: Tensor  # [batch or 1, tokens]
    tables: list[Tensor]
    own_rope: str | None
    is_counted: bool = False  # A layer has found that the ids count the real tokens.


class SwappedRotary:
    """It holds the swap's tables, so that optimisers and checkpoints do."""

    def forward(self: Any, x: Tensor, position_ids: Tensor, *args: Any, **kwargs: Any) -> Any:
        ids, swap = position_ids, self.posenc_swap
        if ids.is_floating_point() and (ids.requires_grad or ids.frac().any()):
            refuse("position_ids with fractions under a swapped encoding")
        cosines, sines = self._own.forward(self, x, ids[:1, :1] * 0, *args, **kwargs)
        tables = [getattr(self, "posenc_table_" + str(i)) for i in range(swap.tables)]
        index = swap.by_length.get(args[0] if args else kwargs.get("layer_type"))
        own_rope = None if index is None else rope_in_use(swap.config, index, ids)
        waves = torch.ones_like(cosines), torch.zeros_like(sines)
        return Rotation(waves, ids.long(), tables, own_rope), None

    def state_dict(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Refuses a `save_pretrained` that would lose the swap, or what that has learned."""
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "save_pretrained":
                require_saved_by(type(frame.f_locals.get("self")), self)
        return self._own.state_dict(self, *args, **kwargs)


def require_saved_by(saver: type, rotary: Any) -> None:
    if hasattr(saver, "config_class") and not hasattr(saver, "saves_swap"):
        raise ValueError(
            f"this {saver.__name__} would be saved without its swapped encoding; patch the whole "
            "model, and not a part of it"
        )
    is_adapter = any(kind.__name__ == "PeftModel" for kind in saver.__mro__)
    if is_adapter and any(table.requires_grad for table in rotary.parameters()):
        raise ValueError(
            "an adapter cannot hold the swapped encoding's learned table; freeze the table, or "
            "merge the adapter and save the whole model"
        )


@torch.compiler.disable
def rope_in_use(config: posenc.Config, index: int, ids: Tensor) -> str:
    return config.rope(index, int(ids.max()) + 1)._description  # type: ignore[union-attr]


def require_counted(rotation: Rotation, visible: Visible, seen: int | Tensor) -> None:
    """transformers' caches keep no positions, so those must follow from the mask."""
    own, counted = torch.arange(rotation.ids.shape[1]) + seen, visible.counted()
    if counted is None or visible.history is None:
        is_counted = (rotation.ids == own).all()
    else:
        # Ids that count left padding too give the same distances.
        shift, is_padding = rotation.ids - counted[:, own], ~visible.history[:, own]
        left = visible.history.int().argmax(1, keepdim=True)
        is_counted = ((shift == 0) | is_padding).all() | ((shift == left) | is_padding).all()
    what = "position_ids that do not count the real tokens, under a swapped encoding"
    if is_traced():
        torch._assert_async(is_counted, "posenc cannot serve " + what)
    elif not is_counted:
        refuse(what + " and a cache of transformers'")
    rotation.is_counted = True


def key_positions(rotation: Rotation, visible: Any, cache: Any, index: int) -> Any:
    """Only the new tokens' positions, where there are no others or the cache can find them."""
    if not hasattr(cache, "layers") or isinstance(cache, KvCache):
        return rotation.ids
    visible = Visible() if visible is None else visible
    if not isinstance(visible, Visible):
        refuse("a 4-D attention_mask with a cache, under a swapped encoding")
    if not rotation.is_counted:
        require_counted(rotation, visible, cache.get_seq_length(index))
    (keys, first), counted = cache.get_mask_sizes(rotation.ids.shape[1], index), visible.counted()
    return first if counted is None else counted.narrow(1, first, keys)


@dataclass
class Passage:
    """Stands in for the cache in one call of a layer, and later prepares attention's inputs."""

    cache: Any
    fingerprint: int
    ids: Tensor
    rope: Encoding | None
    term: Term

    def update(self, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Any:
        k = k if self.rope is None else posenc.encode_keys(k, self.rope, self.ids)
        return labelled_update(self.cache, self.fingerprint, k, v, *args, **kwargs)

    def prepare(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor, Term]:
        if self.rope is not None:
            q = posenc.encode_queries(q, self.rope, self.ids)
            k = posenc.encode_keys(k, self.rope, self.ids) if self.cache is None else k
        return q, k, self.term


class SwappedAttention:
    _own: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._parameter_names = tuple(inspect.signature(cls._own.forward).parameters)[1:]  # type: ignore[attr-defined]

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs |= dict(zip(self._parameter_names, args, strict=False))
        rotation, swap = kwargs["position_embeddings"][0], self.posenc_swap
        if not isinstance(rotation, Rotation):
            refuse("given cosines under a swapped encoding")
        names = [name for name in CACHE_NAMES if kwargs.get(name) is not None]
        cache = kwargs[names[0]] if names else None
        passage = Passage(cache, self.posenc_fingerprint, rotation.ids, None, Term())
        if swap is not None:
            encoding = swap.encoding(rotation.own_rope or self.posenc_rope, rotation.tables)
            if encoding._is_rope():
                passage.rope = encoding
            else:
                ids = key_positions(rotation, kwargs.get("attention_mask"), cache, self.layer_idx)
                passage.term = Term(encoding, {"key_positions": ids})
        kwargs |= {"position_embeddings": rotation.waves, "posenc_prepare": passage.prepare}
        return self._own.forward(self, **kwargs | dict.fromkeys(names[:1], passage))

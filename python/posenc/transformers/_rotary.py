"""RoPE in a patched model.

A plain or scaled Rope turns the keys before the cache, as transformers does. Any other encoding
runs inside attention, so the cache then holds raw keys.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import posenc
from posenc import Encoding, Rope
from posenc.transformers._attend import Interface, Term
from posenc.transformers._masks import Visible, refuse

Swap = Callable[[Rope], Encoding]


class Rotation(NamedTuple):
    """Travels through a model in place of its cosines."""

    rope: Rope
    positions: Any


def rotate(q: Tensor, k: Tensor, cos: Rotation | None, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
    if cos is None:
        return q, k
    return posenc.encode_queries(q, *cos), posenc.encode_keys(k, *cos)


def require_counted(visible: Visible, queries: int) -> None:
    """The cache keeps no positions, so they must follow from the mask."""
    if visible.position_ids is None:
        return
    indices = torch.arange(visible.seen + queries)
    counted = indices[None] if visible.counted is None else visible.counted
    real = (
        torch.ones_like(counted, dtype=torch.bool) if visible.padding is None else visible.padding
    )
    # Ids that count left padding too give the same distances.
    for offset in (0, real.int().argmax(1, keepdim=True)):
        agrees = visible.position_ids == (counted + offset)[:, -queries:]
        if (agrees | ~real[:, -queries:]).all():
            visible.position_ids = None  # The other layers need not check.
            return
    refuse("position_ids that do not count the real tokens, under a swapped encoding")


class RotaryInterface(Interface):
    def __init__(self, config: Any, swap: Swap | None) -> None:
        self.config = posenc.parse_config(config.to_json_string(use_diff=False))
        self.swap = swap
        self.types = getattr(config, "layer_types", None)
        self.rotating = [i for i in range(self.config.layers()) if self.config.rope(i, 1)]
        self.by_length = {i for i in self.rotating if self.config.layer_info(i).raw_keys}
        self.fixed = {index: self.make(index, 1) for index in self.rotating}
        self.is_inside = any(not isinstance(one, Rope) for one in self.fixed.values())
        if self.is_inside and not self.config.layer_info(0).causal:
            refuse("an encoder with another encoding than a Rope")

    def make(self, index: int, tokens: int) -> Encoding:
        rope = self.config.rope(index, tokens)
        assert rope is not None
        encoding = self.swap(rope) if self.swap else rope
        if not isinstance(encoding, Encoding):
            raise TypeError(f"the swap must return an encoding, not {type(encoding).__name__}")
        return encoding

    def embedding(
        self, position_ids: Tensor, layer_type: str | None
    ) -> tuple[Rotation | None, None]:
        """In place of the cosines and sines."""
        alike = [i for i in self.rotating if layer_type is None or self.types[i] == layer_type]  # type: ignore[index]
        if self.is_inside or not alike:
            return None, None
        ids = position_ids.long().contiguous().numpy()[:, None]
        is_fixed = alike[0] not in self.by_length
        rope = self.fixed[alike[0]] if is_fixed else self.make(alike[0], int(ids.max()) + 1)
        assert isinstance(rope, Rope)
        return Rotation(rope, ids), None

    def own_term(self, module: Any, visible: Any, keys: int, queries: int) -> Term | None:
        if not self.is_inside or (index := module.layer_idx) not in self.fixed:
            return None
        if not isinstance(visible, Visible):
            refuse("a 4-D attention_mask under a swapped encoding")
        require_counted(visible, queries)
        tokens = visible.seen + queries
        encoding = self.make(index, tokens) if index in self.by_length else self.fixed[index]
        positions = tokens - keys if visible.counted is None else visible.counted[:, -keys:]
        return Term(encoding, {"key_positions": positions})

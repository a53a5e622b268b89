"""Which keys a query may see."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, as_numpy, checked


@dataclass(frozen=True, eq=False)
class Mask:
    """Masks go by index, and the last query meets the last key. Combine them with `&`.

    Where a mask does not say how far ahead or how far back a query sees, the encoding's does.
    """

    _shape: Any = field(default_factory=_core.Mask)
    _arrays: dict[str, Array] = field(default_factory=dict)

    @staticmethod
    def none() -> "Mask":
        """Hides nothing, whatever the encoding needs: `Mask.none() & mask` is that mask alone."""
        return Mask(_core.Mask.none())

    @staticmethod
    def causal() -> "Mask":
        """A token's own key, and all before it."""
        return Mask(_core.Mask.causal())

    @staticmethod
    def sliding(keys: int) -> "Mask":
        """The last `keys` keys, the token's own included."""
        return Mask(_core.Mask.sliding(keys))

    @staticmethod
    def band(left: int, right: int) -> "Mask":
        """The token's own key, `left` before it and `right` after it."""
        return Mask(_core.Mask.band(left, right))

    @staticmethod
    def chunks(tokens: int) -> "Mask":
        """The keys of the token's own chunk."""
        return Mask(_core.Mask.chunks(tokens))

    @staticmethod
    def padding(visible: Array) -> "Mask":
        """Bools or integers of [batch, keys]. Zero hides a key."""
        return Mask(_arrays={"padding": as_numpy(visible, np.bool_, "the padding mask")})

    @staticmethod
    def boolean(visible: Array) -> "Mask":
        """Bools, or 0 and 1, of [batch or 1, heads or 1, queries or 1, keys], or its last axes."""
        if "int" in str(getattr(visible, "dtype", "")):
            if (as_numpy(visible, np.int64, "the mask") >> 1).any():
                raise ValueError("a mask of integers holds only 0 and 1; pass numbers as bias=")
            visible = visible != 0
        flags = checked(visible, "the mask")
        if "bool" not in str(flags.dtype):
            raise ValueError(f"a mask is of bool, not {flags.dtype}; pass numbers as bias=")
        return Mask(_arrays={"boolean": flags[(None,) * (4 - flags.ndim)]})

    def with_first(self, keys: int) -> "Mask":
        """The same mask, but its window does not hide the first `keys` keys."""
        return replace(self, _shape=self._shape.with_first(keys))

    def with_blocks(self, blocks: Sequence[tuple[int, int, int]]) -> "Mask":
        """The same mask, but the tokens of each (sequence, first, tokens) see each other."""
        return replace(self, _shape=self._shape.with_blocks(blocks))

    def __and__(self, other: "Mask") -> "Mask":
        if not isinstance(other, Mask):
            return NotImplemented
        if self._arrays.keys() & other._arrays.keys():
            raise ValueError("at most one padding mask and one boolean mask can be combined")
        return Mask(self._shape & other._shape, self._arrays | other._arrays)

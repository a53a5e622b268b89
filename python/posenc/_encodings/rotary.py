"""RoPE, and what is built on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import posenc._core as _core
from posenc._arrays import Array, as_numpy, is_compiling, is_tensor
from posenc._core import Pairing, RopePlacement
from posenc._descriptions import Settings
from posenc._encoding import Encoding
from posenc._natives import native_setting
from posenc.scaling import Scaling


@dataclass(frozen=True)
class RopeAxes(Settings):
    """Which of a position's `count` axes rotates each pair."""

    of_pair: Sequence[int]
    count: int
    allows_single: bool = True

    @staticmethod
    def sectioned(sections: Sequence[int]) -> "RopeAxes":
        """As in Qwen2-VL."""
        return axes_of(_core.RopeAxes.sectioned(sections))

    @staticmethod
    def interleaved(sections: Sequence[int]) -> "RopeAxes":
        """As in Qwen3-VL."""
        return axes_of(_core.RopeAxes.interleaved(sections))


def axes_of(native: Any) -> RopeAxes:
    return RopeAxes(native.of_pair, native.count, native.allows_single)


class Rope(Encoding):
    """Rotates pairs of channels of the queries and keys, by angles that grow with the position."""

    def __init__(
        self,
        rotary_dim: int,
        pairing: Pairing,
        *,
        base: float = 1e4,
        scaling: Scaling | None = None,
        placement: RopePlacement = RopePlacement.start,
        axes: RopeAxes | None = None,
    ) -> None:
        settings = {"rotary_dim": rotary_dim, "pairing": pairing, "base": base}
        settings |= {"scaling": scaling, "placement": placement, "axes": axes}
        super().__init__("Rope", **settings)
        self._settings: dict[str, Any] = settings

    def with_scaling(self, scaling: Scaling | None) -> "Rope":
        """The same RoPE, with this in place of any scaling that it has."""
        settings: dict[str, Any] = {**self._settings, "scaling": scaling}
        return Rope(**settings)

    def frequencies(self) -> tuple[list[float], float]:
        """Each pair's radians per position, and the factor on the rotated channels."""
        values, amplitude, *_ = native_setting(self._description).frequencies()
        return values, amplitude


def checked_rope(rope: Rope) -> Rope:
    if not isinstance(rope, Rope):
        raise TypeError(f"a Rope is needed, not {type(rope).__name__}")
    return rope


def axial_rope(rotary_dim: int | Sequence[int], pairing: Pairing, *, base: float = 1e4) -> Encoding:
    """RoPE with a ladder of frequencies for each axis of a position.

    A number of channels is shared equally by rows and columns. A list gives each axis its own, as
    FLUX's `[16, 56, 56]` does.
    """
    return Encoding("axial_rope", rotary_dim=rotary_dim, pairing=pairing, base=base)


class LearnedRope(Encoding):
    """RoPE that learns. A pair's angle is the sum over axes of position * frequency.

    `frequencies` is [kv_heads or 1, axes, pairs], in radians. With two axes this is RoPE-Mixed.
    """

    _learns_in_transforms = True

    def __init__(self, frequencies: Array, pairing: Pairing) -> None:
        super().__init__("LearnedRope", {"frequencies": frequencies}, pairing=pairing)


class SelectiveRope(Encoding):
    """Rotates each token by the sum of the angles up to it, which the model computes.

    Pass them as `key_data` of [batch, kv_heads, keys, rotary_dim / 2], in radians. Unless `summed`,
    a token rotates by its own alone, and the queries bring theirs as `query_data`.
    """

    def __init__(self, rotary_dim: int, pairing: Pairing, *, summed: bool = True) -> None:
        super().__init__("SelectiveRope", rotary_dim=rotary_dim, pairing=pairing, summed=summed)


class TableRope(Encoding):
    """RoPE from your own cosines and sines, with a row for each position.

    Tensors become its buffers, and NumPy's arrays are copied.
    """

    _learns = False
    _copies_once = True

    def __init__(
        self,
        rotary_dim: int,
        pairing: Pairing,
        cosines: Array,
        sines: Array,
        *,
        placement: RopePlacement = RopePlacement.start,
    ) -> None:
        waves = {"cosines": cosines, "sines": sines}
        if self._copies_once:
            waves = {name: frozen(table, name) for name, table in waves.items()}
        kind = "TableRope" if self._copies_once else "borrowing_table_rope"
        super().__init__(kind, waves, rotary_dim=rotary_dim, pairing=pairing, placement=placement)

    @staticmethod
    def borrowing(
        rotary_dim: int,
        pairing: Pairing,
        cosines: Array,
        sines: Array,
        *,
        placement: RopePlacement = RopePlacement.start,
    ) -> Encoding:
        """Reads the tables at each call, so they may change, and a cache keeps its keys raw.

        Contiguous float32 tables, or float64 ones for a call in float64, are not copied.
        """
        return BorrowingRope(rotary_dim, pairing, cosines, sines, placement=placement)


class BorrowingRope(TableRope):
    _copies_once = False


def frozen(table: Array, name: str) -> Array:
    if is_tensor(table) or is_compiling():
        return table
    is_narrow = getattr(table, "itemsize", 8) < 8
    copy = as_numpy(table, "float32" if is_narrow else "float64", name).copy()
    copy.flags.writeable = False
    return copy


class ReRope(Encoding):
    """RoPE whose distances stop at `window`, or past it grow `leak` times slower."""

    def __init__(
        self, rope: Rope, window: int, *, leak: float = math.inf, log_n_length: int | None = None
    ) -> None:
        super().__init__(
            "ReRope", rope=checked_rope(rope), window=window, leak=leak, log_n_length=log_n_length
        )


class SelfExtend(Encoding):
    """RoPE whose positions beyond `window` count in groups of `group`."""

    def __init__(self, rope: Rope, window: int, group: int) -> None:
        super().__init__("SelfExtend", rope=checked_rope(rope), window=window, group=group)


class DualChunk(Encoding):
    """Dual chunk attention: RoPE whose positions restart in each chunk."""

    def __init__(self, rope: Rope, chunk_size: int, local_size: int) -> None:
        super().__init__(
            "DualChunk", rope=checked_rope(rope), chunk_size=chunk_size, local_size=local_size
        )


class XPos(Encoding):
    """Causal RoPE whose scores fade with the distance. `centre` keeps its factors in range."""

    def __init__(
        self, dim: int, *, centre: int = 0, base: float = 1e4, scale_base: float = 512
    ) -> None:
        super().__init__("XPos", dim=dim, centre=centre, base=base, scale_base=scale_base)

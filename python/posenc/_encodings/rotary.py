"""RoPE, and what is built on it."""

import math
from typing import Any

import numpy as np

from posenc._arrays import Array, as_numpy, constant
from posenc._core import Double, Pairing, RopeAxes, RopePlacement, RopeSettings, Scaling
from posenc._encoding import CopyingEncoding, Encoding, core_of, require_frozen
from posenc._held import Held

WAVES = "TableRope's tables"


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
        settings = RopeSettings(rotary_dim, pairing, constant(base, "base"), placement, axes)
        self._use(settings if scaling is None else settings.with_scaling(scaling))

    def _use(self, settings: RopeSettings) -> "Rope":
        self._settings = settings
        super().__init__(lambda core: core.Rope(settings))
        return self

    def with_scaling(self, scaling: Scaling) -> "Rope":
        """The same RoPE, with this in place of any scaling that it has."""
        return rope_of(self._settings.with_scaling(scaling))

    def frequencies(self) -> tuple[list[float], float]:
        """Each pair's radians per position, and the factor on the rotated channels."""
        values, amplitude = self._settings.frequencies()
        return values, amplitude


def rope_of(settings: RopeSettings) -> Rope:
    return Rope.__new__(Rope)._use(settings)


def settings_of(rope: Rope) -> RopeSettings:
    if not isinstance(rope, Rope):
        raise TypeError(f"a Rope is needed, not {type(rope).__name__}")
    return rope._settings


def axial_rope(rotary_dim: int, pairing: Pairing, *, base: float = 1e4) -> Encoding:
    """RoPE on a patch's row and column, each with half of the pairs."""
    base = constant(base, "base")
    return Encoding(lambda core: core.axial_rope(rotary_dim, pairing, base))


class TableRope(CopyingEncoding):
    """RoPE from your own cosines and sines, with a row for each position. They are copied."""

    def __init__(
        self,
        rotary_dim: int,
        pairing: Pairing,
        cosines: Array,
        sines: Array,
        *,
        placement: RopePlacement = RopePlacement.start,
    ) -> None:
        def build(core: Any, *waves: Any) -> Any:
            tables = [table.astype(float if core is Double else np.float32) for table in waves]
            return core.TableRope(*tables, rotary_dim, pairing, placement)

        super().__init__(build, WAVES, cosines, sines)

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

        Contiguous float32 tables, or float64 ones for a call in float64, are copied only for a
        backward pass.
        """
        return BorrowingRope(rotary_dim, pairing, placement, cosines, sines)


class BorrowingRope(Encoding):
    def __init__(
        self, rotary_dim: int, pairing: Pairing, placement: RopePlacement, *waves: Array
    ) -> None:
        self._settings = rotary_dim, pairing, placement
        self._waves = [Held(table) for table in waves]
        super().__init__(lambda core, *given: core.borrowing_table_rope(*given))

    def _native(self, double: bool) -> Any:
        waves = [table.current() for table in self._waves]
        require_frozen(WAVES, *waves)
        tables = [as_numpy(table, np.float64 if double else np.float32, WAVES) for table in waves]
        return self._build(core_of(double), *tables, *self._settings)

    def _owning(self) -> Encoding:
        rotary_dim, pairing, placement = self._settings
        cosines, sines = (table.current() for table in self._waves)
        return TableRope(rotary_dim, pairing, cosines, sines, placement=placement)


class ReRope(Encoding):
    """RoPE whose distances stop at `window`, or past it grow `leak` times slower."""

    def __init__(
        self, rope: Rope, window: int, *, leak: float = math.inf, log_n_length: int | None = None
    ) -> None:
        leak = constant(leak, "leak")
        super().__init__(lambda core: core.ReRope(settings_of(rope), window, leak, log_n_length))


class SelfExtend(Encoding):
    """RoPE whose positions beyond `window` count in groups of `group`."""

    def __init__(self, rope: Rope, window: int, group: int) -> None:
        super().__init__(lambda core: core.SelfExtend(settings_of(rope), window, group))


class DualChunk(Encoding):
    """Dual chunk attention: RoPE whose positions restart in each chunk."""

    def __init__(self, rope: Rope, chunk_size: int, local_size: int) -> None:
        super().__init__(lambda core: core.DualChunk(settings_of(rope), chunk_size, local_size))


class XPos(Encoding):
    """Causal RoPE whose scores fade with the distance. `centre` keeps its factors in range."""

    def __init__(
        self, dim: int, *, centre: int = 0, base: float = 1e4, scale_base: float = 512
    ) -> None:
        base, scale_base = constant(base, "base"), constant(scale_base, "scale_base")
        super().__init__(lambda core: core.XPos(dim, centre, base, scale_base))


class LogNQueryScale(Encoding):
    """q *= max(1, ln(position + 1) / ln(trained_length))"""

    def __init__(self, trained_length: int) -> None:
        super().__init__(lambda core: core.LogNQueryScale(trained_length))


class SteppedQueryScale(Encoding):
    """q *= 1 + beta ln(1 + floor((position + offset) / trained_length))"""

    def __init__(self, trained_length: int, beta: float, *, offset: int = 0) -> None:
        beta = constant(beta, "beta")
        super().__init__(lambda core: core.SteppedQueryScale(trained_length, beta, offset))

"""Encodings that add to the embeddings, or add a bias to the scores."""

import operator
from collections.abc import Sequence

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, constant
from posenc._core import KerpleForm, SinusoidalLayout, T5Direction
from posenc._encoding import CopyingEncoding, Encoding


class Absolute(Encoding):
    """Learned positions for `embed`: x += table[position + offset]. The table is [rows, dim]."""

    def __init__(self, table: Array, *, offset: int = 0) -> None:
        super().__init__(lambda core, rows: core.Absolute(rows, offset), table)


class Sinusoidal(Encoding):
    """Sines and cosines of the position plus `offset`, for `embed`."""

    def __init__(
        self,
        dim: int,
        *,
        layout: SinusoidalLayout = SinusoidalLayout.interleaved,
        base: float = 1e4,
        offset: int = 0,
    ) -> None:
        base = constant(base, "base")
        super().__init__(lambda core: core.Sinusoidal(dim, layout, base, offset))


def alibi_slopes(heads: int, max_bias: float = 8) -> list[float]:
    """ALiBi's slope for each head."""
    return _core.alibi_slopes(heads, constant(max_bias, "max_bias"))


class Alibi(CopyingEncoding):
    """score -= slope[head] * |distance|. Takes the number of heads, or a slope for each."""

    def __init__(self, heads: int | Sequence[float] | Array, *, max_bias: float = 8) -> None:
        slopes = alibi_slopes(operator.index(heads), max_bias) if np.ndim(heads) == 0 else heads  # type: ignore[arg-type]
        super().__init__(lambda core, values: core.Alibi(values.tolist()), "Alibi's slopes", slopes)


class DistanceBias(Encoding):
    """Your own bias: score += table[key - query + left, head]. Farther keys take the end rows.

    The table is [distances, heads], and may be any function of your parameters.
    """

    def __init__(self, table: Array, left: int) -> None:
        super().__init__(lambda core, rows: core.DistanceBias(rows, left), table)


class T5Bias(Encoding):
    """A bias for each bucket of distances. The table is [buckets, heads].

    With `T5Direction.causal`, attention is causal. It keeps the usual scale, as MPNet does; a layer
    from a T5 config brings T5's scale of 1.
    """

    def __init__(
        self,
        table: Array,
        direction: T5Direction,
        *,
        max_distance: int = 128,
        axis: int | None = None,
    ) -> None:
        super().__init__(lambda core, rows: core.T5Bias(rows, direction, max_distance, axis), table)


class GatedT5Bias(Encoding):
    """WavLM's bias: T5's, times a gate. Pass `query_data` of [batch, heads, queries, 1]."""

    def __init__(self, table: Array, *, max_distance: int = 800) -> None:
        super().__init__(lambda core, rows: core.GatedT5Bias(rows, max_distance), table)


class Inkling(Encoding):
    """score += <query_data, table[n]> for a key n back. The table is [extent, width].

    Attention is causal, with a scale of 1 / dim.
    """

    def __init__(
        self, table: Array, *, log_scaling_floor: int | None = None, log_scaling_alpha: float = 0.1
    ) -> None:
        alpha = constant(log_scaling_alpha, "log_scaling_alpha")
        super().__init__(lambda core, rows: core.Inkling(rows, log_scaling_floor, alpha), table)


class Kerple(Encoding):
    """A bias that falls with a logarithm or a power of the distance. The table is [heads, 2]."""

    def __init__(self, table: Array, form: KerpleForm) -> None:
        super().__init__(lambda core, rows: core.Kerple(rows, form), table)


class Forgetting(Encoding):
    """Forgetting attention, which is causal.

    Pass the gates' logarithms as `key_data` of [batch, heads, keys, 1].
    """

    def __init__(self) -> None:
        super().__init__(lambda core: core.Forgetting())

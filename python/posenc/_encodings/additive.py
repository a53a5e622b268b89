"""Encodings that add to the embeddings, or add a bias to the scores."""

from collections.abc import Sequence

import posenc._core as _core
from posenc._arrays import Array, is_tensor
from posenc._core import KerpleForm, SinusoidalLayout, T5Direction
from posenc._descriptions import constant
from posenc._encoding import Encoding


class Absolute(Encoding):
    """Learned positions for `embed`: x += table[position + offset]. The table is [rows, dim]."""

    def __init__(self, table: Array, *, offset: int = 0) -> None:
        super().__init__("Absolute", {"table": table}, offset=offset)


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
        super().__init__("Sinusoidal", dim=dim, layout=layout, base=base, offset=offset)


def alibi_slopes(heads: int, max_bias: float = 8) -> list[float]:
    """ALiBi's slope for each head."""
    return _core.alibi_slopes(heads, constant(max_bias, "max_bias"))


class Alibi(Encoding):
    """score -= slope[head] * |distance|. Takes the number of heads, or a slope for each."""

    _learns = False

    def __init__(self, heads: int | Sequence[float] | Array, *, max_bias: float = 8) -> None:
        if is_tensor(heads) and heads.ndim > 0:  # type: ignore[union-attr]
            super().__init__("Alibi", {"slopes": heads})
        elif isinstance(given := constant(heads, "heads"), tuple):
            super().__init__("Alibi", slopes=given)
        else:
            super().__init__("Alibi", heads=given, max_bias=max_bias)


class DistanceBias(Encoding):
    """Your own bias: score += table[key - query + left, head]. Farther keys take the end rows.

    The table is [distances, heads], and may be any function of your parameters.
    """

    def __init__(self, table: Array, left: int) -> None:
        super().__init__("DistanceBias", {"table": table}, left=left)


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
        super().__init__(
            "T5Bias", {"table": table}, direction=direction, max_distance=max_distance, axis=axis
        )


class GatedT5Bias(Encoding):
    """WavLM's bias: T5's, times a gate. Pass `query_data` of [batch, heads, queries, 1]."""

    def __init__(self, table: Array, *, max_distance: int = 800) -> None:
        super().__init__("GatedT5Bias", {"table": table}, max_distance=max_distance)


class Inkling(Encoding):
    """score += <query_data, table[n]> for a key n back. The table is [extent, width].

    Attention is causal, with a scale of 1 / dim.
    """

    def __init__(
        self, table: Array, *, log_scaling_floor: int | None = None, log_scaling_alpha: float = 0.1
    ) -> None:
        super().__init__(
            "Inkling",
            {"table": table},
            log_scaling_floor=log_scaling_floor,
            log_scaling_alpha=log_scaling_alpha,
        )


class Kerple(Encoding):
    """A bias that falls with a logarithm or a power of the distance. The table is [heads, 2]."""

    def __init__(self, table: Array, form: KerpleForm) -> None:
        super().__init__("Kerple", {"table": table}, form=form)


class Fire(Encoding):
    """score += MLP(ln(1 + |c| n) / ln(1 + |c| max(i, |threshold|))), for a key n before position i.

    The first four tables are the weights and biases of `nn.Linear(1, units)` and, after a ReLU, of
    `nn.Linear(units, heads)`. `c` and `threshold` learn too if they are tensors. FIRE is causal.
    """

    def __init__(
        self,
        hidden_weight: Array,
        hidden_bias: Array,
        output_weight: Array,
        output_bias: Array,
        c: float | Array = 0.1,
        threshold: float | Array = 512.0,
        *,
        epsilon: float = 1e-6,
    ) -> None:
        tables = {"hidden_weight": hidden_weight, "hidden_bias": hidden_bias}
        tables |= {"output_weight": output_weight, "output_bias": output_bias}
        super().__init__("Fire", tables | {"c": c, "threshold": threshold}, epsilon=epsilon)


class Forgetting(Encoding):
    """Forgetting attention, which is causal.

    Pass the gates' logarithms as `key_data` of [batch, heads, keys, 1].
    """

    def __init__(self) -> None:
        super().__init__("Forgetting")

"""wav2vec 2.0's positions. They need each frame's neighbours, so they are a call of their own."""

from typing import Any

import posenc._core as _core
from posenc._arrays import (
    Array,
    as_numpy,
    checked,
    copied,
    is_double,
    is_tensor,
    lend_output,
    require_values,
    wants_gradient,
    without_gradient,
)
from posenc._held import Holder
from posenc._options import checked_options, lent
from posenc._threads import threads


class PositionalConvolution(Holder):
    """Takes the checkpoint's tensors: [width, width / groups, taps], [taps] and [width]."""

    def __init__(self, weight_v: Array, weight_g: Array, bias: Array) -> None:
        given = {"weight_v": weight_v, "weight_g": weight_g, "bias": bias}
        super().__init__(
            {n: x if is_tensor(x) else as_numpy(x, "float64", n).copy() for n, x in given.items()}
        )
        self._native(False)  # Refuses bad arguments now.
        self._forget_copies_of_tensors()

    def _native(self, double: bool) -> Any:
        def build() -> Any:
            v, g, b = (as_numpy(x, "float64" if double else "float32", "a weight") for x in weights)
            kind = _core.DoubleConvolution if double else _core.FloatConvolution
            return kind(v.reshape(len(v), -1), g.reshape(1, -1), b.reshape(1, -1))

        weights = [self._held(name) for name in self._names]
        return self._cached(double, weights, build)

    def add_to(self, x: Array, lengths: Array | None = None) -> Array:
        """Returns x of [batch, frames, width] with its positions added. It has no gradient."""
        if wants_gradient(x := checked(x, "x")):
            raise ValueError("PositionalConvolution has no gradient; use it under torch.no_grad()")
        if x.ndim != 3:
            raise ValueError(f"x has {x.ndim} axes, but must be [batch, frames, width]")
        weights = [self._held(name) for name in self._names]
        require_values("PositionalConvolution", x, *weights)
        result, options = copied(x[:, None]), checked_options({"key_lengths": lengths}, len(x))
        self._native(is_double(x)).add_to(lend_output(result), lent(options), threads())
        message = "PositionalConvolution has no gradient for its weights; detach them"
        return without_gradient(result[:, 0], message, *weights)

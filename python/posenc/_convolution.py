"""wav2vec 2.0's positions. They need each frame's neighbours, so they are a call of their own."""

import numpy as np

import posenc._core as _core
from posenc._arrays import (
    Array,
    checked,
    is_double,
    is_tensor,
    lend,
    threads,
    wants_gradient,
    without_gradient,
)
from posenc._held import Copies
from posenc._options import checked_options


class PositionalConvolution:
    """Copies the checkpoint's tensors: [width, width / groups, taps], [taps] and [width]."""

    def __init__(self, weight_v: Array, weight_g: Array, bias: Array) -> None:
        self._weights = Copies("a weight", weight_v, weight_g, bias)
        self._build()

    def _build(self) -> None:
        v, g, b = self._weights.values
        tables = v.reshape(len(v), -1), g.reshape(1, -1), b.reshape(1, -1)
        self._double = _core.DoubleConvolution(*tables)
        self._float = _core.FloatConvolution(*(table.astype(np.float32) for table in tables))

    def add_to(self, x: Array, lengths: Array | None = None) -> Array:
        """Returns x of [batch, frames, width] with its positions added. It has no gradient."""
        if wants_gradient(x := checked(x, "x")):
            raise ValueError("PositionalConvolution has no gradient; use it under torch.no_grad()")
        if x.ndim != 3:
            raise ValueError(f"x has {x.ndim} axes, but must be [batch, frames, width]")
        result = x.clone() if is_tensor(x) else x.copy()
        options = checked_options({"key_lengths": lengths}, len(x))
        if self._weights.refresh():
            self._build()
        native = self._double if is_double(x) else self._float
        native.add_to(lend(result[:, None]), options, threads())
        message = "PositionalConvolution has no gradient for its weights; detach them"
        return without_gradient(result, message, *self._weights.tensors())

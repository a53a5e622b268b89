"""Encodings that change the size of queries or keys."""

from posenc._arrays import Array
from posenc._encoding import Encoding


class LogNQueryScale(Encoding):
    """q *= max(1, ln(position + 1) / ln(trained_length))"""

    def __init__(self, trained_length: int) -> None:
        super().__init__("LogNQueryScale", trained_length=trained_length)


class SteppedQueryScale(Encoding):
    """q *= 1 + beta ln(1 + floor((position + offset) / trained_length))"""

    def __init__(self, trained_length: int, beta: float, *, offset: int = 0) -> None:
        super().__init__(
            "SteppedQueryScale", trained_length=trained_length, beta=beta, offset=offset
        )


class ScalableSoftmax(Encoding):
    """q *= s[head] * ln(position + 1). `s` is [heads], and positions count from 0."""

    _learns_in_transforms = True

    def __init__(self, s: Array) -> None:
        super().__init__("ScalableSoftmax", {"s": s})


class QkNorm(Encoding):
    """An RMS norm of each query and key, for models that apply one after RoPE."""

    def __init__(self, *, epsilon: float = 1e-6) -> None:
        super().__init__("QkNorm", epsilon=epsilon)


class QkGain(Encoding):
    """A learned gain for each channel of the queries, and of the keys. Each is [dim]."""

    _learns_in_transforms = True

    def __init__(self, query_gain: Array, key_gain: Array) -> None:
        super().__init__("QkGain", {"query_gain": query_gain, "key_gain": key_gain})

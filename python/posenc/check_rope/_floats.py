"""The floating-point types that engines round to."""

from typing import NamedTuple

import numpy as np

from posenc._arrays import Array


class FloatType(NamedTuple):
    name: str
    significant_bits: int

    @property
    def roundoff(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.significant_bits

    def round(self, values: Array) -> Array:
        if self == HALF:  # Only half has a range narrow enough to matter.
            return values.astype(np.float16).astype(np.float64)
        fraction, exponent = np.frexp(values)
        return np.ldexp(np.rint(fraction / self.roundoff) * self.roundoff, exponent)

    def holds(self, values: Array) -> bool:
        pieces = np.array_split(values.ravel(order="K"), 1 + values.size // 2**16)
        return all(np.array_equal(self.round(piece), piece, equal_nan=True) for piece in pieces)


BFLOAT16 = FloatType("bfloat16", 8)
HALF = FloatType("float16", 11)
FLOAT32 = FloatType("float32", 24)


def narrowest_type(values: Array) -> FloatType:
    """Goes by the values, as a dump may have been widened after the engine rounded it."""
    return next((kind for kind in (BFLOAT16, HALF) if kind.holds(values)), FLOAT32)

"""An engine's inputs and outputs, and the one test that decides whether a rotation gave them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from posenc._arrays import Array
from posenc.check_rope._floats import FloatType
from posenc.check_rope._rotation import Rotation

# Rounding the tables, the products and their sum moves a pair by at most 1 + 2 sqrt(2) roundoffs.
ROUNDINGS = 4
# Fast sines and cosines are good to about this, which is less than float32 could hold.
SINE_ERROR = 2.0**-21
SAMPLE_TOKENS = 24
SAMPLE_HEADS = 4
VALUES_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Dump:
    """`before` and `after` are [tokens, heads, dim], and `positions` is [tokens, axes]."""

    before: Array
    after: Array
    positions: Array
    precision: FloatType
    # Bounds the error of values too small to keep their relative precision.
    underflow: float

    @property
    def tolerance(self) -> float:
        """The error that rounding explains, relative to a pair's length."""
        return ROUNDINGS * max(self.precision.roundoff, SINE_ERROR)

    def _select(self, tokens: Array, heads: slice) -> "Dump":
        before, after = (x[tokens, heads].astype(np.float64) for x in (self.before, self.after))
        return replace(self, before=before, after=after, positions=self.positions[tokens])

    @cached_property
    def sample(self) -> "Dump":
        """A few tokens in order of position. They come as neighbours, whose angles differ least."""
        has_values = self.before[:, :SAMPLE_HEADS].any((1, 2))
        tokens = np.flatnonzero(has_values) if has_values.any() else np.arange(1)
        tokens = tokens[np.unique(self.positions[tokens], axis=0, return_index=True)[1]]
        if len(tokens) > SAMPLE_TOKENS:
            spread = np.linspace(0, len(tokens) - 2, SAMPLE_TOKENS // 2).astype(int)
            tokens = tokens[np.union1d(spread, spread + 1)]
        return self._select(tokens, slice(SAMPLE_HEADS))

    def _pieces(self) -> Iterator["Dump"]:
        step = max(1, VALUES_AT_ONCE // self.before[0].size)
        for first in range(0, len(self.before), step):
            yield self._select(slice(first, first + step), slice(None))

    def _misses(self, rotation: Rotation) -> Array:
        """For each token and head, whether each pair is off, and then each unrotated channel."""
        channels = rotation.channels
        phasors, slack = (values[:, None] for values in rotation.phasors(self.positions))
        before, after = channels.pairs(self.before), channels.pairs(self.after)
        bound = abs(before) * (self.tolerance * rotation.amplitude + slack) + self.underflow
        near = abs(after - before * phasors) <= bound
        # Angles that overflow a narrow type have no sine, so there they explain a NaN.
        near |= np.isnan(phasors) & np.isnan(after)
        rest = channels.rest(self.before) * rotation.gain_of_rest
        kept = abs(channels.rest(self.after) - rest) <= abs(rest) * self.tolerance + self.underflow
        return ~np.concatenate([near, kept], -1)

    def fits(self, rotation: Rotation) -> bool:
        """Whether every value is within rounding. The sample turns most rotations down cheaply."""
        if self.sample._misses(rotation).any():
            return False
        return not any(piece._misses(rotation).any() for piece in self._pieces())

    def misses(self, rotation: Rotation) -> Array:
        """Whether each of [tokens, heads] has a value that rounding does not explain."""
        return np.concatenate([piece._misses(rotation).any(-1) for piece in self._pieces()])

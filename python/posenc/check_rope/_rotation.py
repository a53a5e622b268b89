"""A rotation, right or wrong, and how far an engine's arithmetic may stray from it."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posenc._arrays import Array
from posenc.check_rope._floats import FLOAT32, FloatType

HALVES, ADJACENT, QUARTERS = "halves", "adjacent", "halves within each half"


@functools.cache
def paired(start: int, width: int, pairing: str) -> tuple[Array, Array]:
    distance = {HALVES: width // 2, ADJACENT: 1, QUARTERS: width // 4}[pairing]
    blocks = np.arange(start, start + width).reshape(-1, 2, distance)
    return blocks[:, 0].ravel(), blocks[:, 1].ravel()


class Channels(NamedTuple):
    """Which of a head's channels rotate, and how they pair up."""

    start: int
    width: int
    pairing: str

    def members(self) -> tuple[Array, Array]:
        """The first channels of the pairs, and the second ones."""
        return paired(*self)

    def pairs(self, heads: Array) -> Array:
        """Each pair as a complex number, which a rotation multiplies."""
        first, second = self.members()
        return heads[..., first] + heads[..., second] * np.complex128(1j)

    def rest(self, heads: Array) -> Array:
        return np.concatenate([heads[..., : self.start], heads[..., self.start + self.width :]], -1)


class Narrowing(NamedTuple):
    """The steps from a position to a sine that an engine rounds to `kind`."""

    kind: FloatType
    steps: tuple[str, ...]

    def at(self, step: str, values: Array) -> Array:
        return self.kind.round(values) if step in self.steps else values


def float32_drift(pairs: int) -> Array:
    """Bounds the relative error of each pair's angle, when it is formed in float32.

    The error grows along the pairs, both from rounding the exponent of a power and from
    multiplying each angle to get the next.
    """
    return (6 + 3 * np.arange(pairs)) * FLOAT32.roundoff


@dataclass(frozen=True, eq=False)
class Rotation:
    channels: Channels
    frequencies: Array
    axis_of_pair: Array
    amplitude: float
    # Up to this position, the error of float32 angles is no mistake.
    float32_reach: float
    offset: float = 0
    gain_of_rest: float = 1
    narrowing: Narrowing | None = None

    def phasors(self, positions: Array) -> tuple[Array, Array]:
        """Each pair's factor at [tokens, axes] positions, and a bound on that factor's error."""
        angles, slack = self._angles(positions[:, self.axis_of_pair] + self.offset)
        phasors, slack = self.amplitude * np.exp(1j * angles), self.amplitude * slack
        if self.narrowing is None or "tables" not in self.narrowing.steps:
            return phasors, slack
        # A value close to halfway between two numbers of the narrow type may round to either.
        drift_of_sine = 4 * FLOAT32.roundoff
        rounded, spread = self.narrowing.kind.round, slack + self.amplitude * drift_of_sine
        low, high = (
            rounded(phasors.real + shift) + 1j * rounded(phasors.imag + shift)
            for shift in (-spread, spread)
        )
        return (low + high) / 2, abs(high - low) / 2

    def _angles(self, positions: Array) -> tuple[Array, Array]:
        drift = float32_drift(len(self.frequencies))
        if (narrowing := self.narrowing) is None:
            slack = np.minimum(abs(positions), self.float32_reach) * abs(self.frequencies) * drift
            return positions * self.frequencies, slack
        positions = narrowing.at("positions", positions)

        def bound(sign: int) -> Array:
            frequencies = narrowing.at("frequencies", self.frequencies * (1 + sign * drift))
            return narrowing.at("angles", positions * frequencies * (1 + sign * drift[0]))

        low, high = bound(-1), bound(1)
        return (low + high) / 2, abs(high - low) / 2

    def apply(self, heads: Array, positions: Array) -> Array:
        """Rotates [tokens, heads, dim], in float64."""
        pairs = self.channels.pairs(heads) * self.phasors(positions)[0][:, None]
        rotated = heads.astype(np.float64) * self.gain_of_rest
        first, second = self.channels.members()
        rotated[..., first], rotated[..., second] = pairs.real, pairs.imag
        return rotated

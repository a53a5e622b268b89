"""What a dump shows of its own rotation: the channels, the gain, and each pair's angle."""

import functools
import heapq
import math
from collections.abc import Iterator

import numpy as np

from posenc._arrays import Array
from posenc.check_rope._dump import Dump
from posenc.check_rope._mistakes import Family, Suspect
from posenc.check_rope._rotation import (
    ADJACENT,
    HALVES,
    QUARTERS,
    Channels,
    Rotation,
    float32_drift,
)

MOST_SPLITS = 600


def gain_between(before: Array, after: Array) -> float:
    """The ratio of the lengths, over the values that are finite. It is 1 if none shows it."""
    finite = np.isfinite(after)
    gain = np.linalg.norm(after[finite]) / np.linalg.norm(before[finite])
    return float(gain) if 0 < gain < np.inf else 1.0


def gains(dump: Dump, channels: Channels) -> tuple[float, float]:
    """The gain of the rotated channels, and that of the rest."""
    before, after = dump.sample.before, dump.sample.after
    rotated = gain_between(channels.pairs(before), channels.pairs(after))
    return rotated, gain_between(channels.rest(before), channels.rest(after))


def possible_channels(dump: Dump) -> Iterator[Channels]:
    """Those whose pairs all change length by one gain, and outside which nothing mixes."""
    before, after = dump.sample.before[-8:, 0], dump.sample.after[-8:, 0]
    dim = before.shape[-1]

    def is_scaled(old: Array, new: Array) -> bool:
        scaled = old * gain_between(old, new)
        return not (abs(new - scaled) > 2 * (abs(scaled) * tolerance + dump.underflow)).any()

    # Tables in a narrow type change lengths too, and must not hide the channels.
    tolerance = max(dump.tolerance, 2.0**-8)
    for width in range(2, dim + 1, 2):
        for start in sorted({0, dim - width}):
            span = Channels(start, width, HALVES)
            if not is_scaled(span.rest(before), span.rest(after)):
                continue
            for pairing in [HALVES, ADJACENT] + [QUARTERS] * (width % 4 == 0):
                channels = Channels(start, width, pairing)
                if is_scaled(abs(channels.pairs(before)), abs(channels.pairs(after))):
                    yield channels


def wrapped(angles: Array) -> Array:
    return angles - 2 * np.pi * np.rint(angles / (2 * np.pi))


class Angles:
    """Each pair's measured angle at some positions, then its changes between them.

    The changes do not depend on an offset, and wrap around far less often.
    """

    def __init__(self, dump: Dump, like: Rotation) -> None:
        sample = dump.sample
        before, after = like.channels.pairs(sample.before), like.channels.pairs(sample.after)
        turns = (after * before.conj()).sum(1)
        errors = (abs(before) * (abs(after) * dump.tolerance + dump.underflow)).sum(1) / abs(turns)
        angles, positions = np.angle(turns), sample.positions[:, like.axis_of_pair]

        def with_changes(values: Array, sign: int) -> Array:
            steps, spans = values[1:] + sign * values[:-1], values[2:] + sign * values[0]
            return np.concatenate([values, steps, spans])

        self.tokens = len(positions)
        self._angles, self._positions = with_changes(angles, -1), with_changes(positions, -1)
        self._errors = with_changes(errors, 1)
        self._drift = float32_drift(angles.shape[1])
        self._sizes = with_changes(abs(positions), 1)
        self._is_absolute = with_changes(np.ones((self.tokens, 1)), -1)

    def allow(self, one: Rotation, other: Rotation, *, any_offset: bool = False) -> bool:
        """Whether every measured angle lies between those of two rotations, give or take turns."""
        corners = [
            (self._positions + self._is_absolute * offset) * rotation.frequencies
            for offset in {one.offset, other.offset}
            for rotation in (one, other)
        ]
        low, high = functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners)
        offset = self._sizes.max() if any_offset else max(abs(one.offset), abs(other.offset))
        sizes = self._sizes + 2 * offset
        drift = sizes * (np.maximum(abs(one.frequencies), abs(other.frequencies)) * self._drift)
        room = (high - low) / 2 + self._errors + drift
        outside = abs(wrapped(self._angles - (low + high) / 2)) > room
        return not outside[self.tokens if any_offset else 0 :].any()

    def search(self, family: Family, *, any_offset: bool = False) -> Iterator[Suspect]:
        """The members that the angles allow, with round values before those next to them.

        A range of values is split only if the angles allow it as a whole. So this needs no first
        guess, and does not care how often an angle has wrapped around.
        """
        usual = family.suspect(family.usual).rotation
        ranges = [
            (0.0, end, family.usual, family.suspect(end).rotation, usual)
            for end in {family.low, family.high} - {family.usual}
        ]
        heapq.heapify(ranges)
        for _ in range(MOST_SPLITS):
            if not ranges:
                return
            distance, far, near, at_far, at_near = heapq.heappop(ranges)
            if not self.allow(at_near, at_far, any_offset=any_offset):
                continue
            if (value := roundest_between(near, far, family.is_whole)) is None:
                continue
            suspect = family.suspect(value)
            if self.allow(suspect.rotation, suspect.rotation, any_offset=any_offset):
                yield suspect
            beyond = abs(value) if family.is_whole else abs(math.log(value / family.usual))
            heapq.heappush(ranges, (distance, value, near, suspect.rotation, at_near))
            heapq.heappush(ranges, (beyond, far, value, at_far, suspect.rotation))

    def frequencies(self, guess: Array) -> tuple[Array, Array]:
        """Each pair's own frequency, and a bound on its error.

        The short distances tell how often the angles of the long ones have wrapped around.
        """
        order = np.argsort(abs(self._positions), axis=0)
        rows = (
            np.take_along_axis(x, order, 0) for x in (self._positions, self._angles, self._errors)
        )
        estimate, uncertainty = guess, np.full_like(guess, np.inf)
        for distance, angle, error in zip(*rows, strict=True):
            is_better = error / abs(distance) < uncertainty
            refined = estimate + wrapped(angle - estimate * distance) / distance
            estimate = np.where(is_better, refined, estimate)
            uncertainty = np.where(is_better, error / abs(distance), uncertainty)
        return estimate, uncertainty + abs(estimate) * self._drift


def roundest_between(one: float, other: float, is_whole: bool) -> float | None:
    """The number with the fewest digits strictly between two of one sign, if they are apart."""
    low, high = sorted((abs(one), abs(other)))
    sign = math.copysign(1, one + other)
    if high > 20 * max(low, is_whole):
        return sign * 10.0 ** round(math.log10(max(low, is_whole) * high) / 2)
    top = math.floor(math.log10(high))
    for exponent in range(top, -1 if is_whole else top - 8, -1):
        if low < (value := round((low + high) / 2, -exponent)) < high:
            return sign * value
    return None

"""Finds the simplest known mistakes that reproduce a wrong dump."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from posenc.check_rope import _mistakes as mistakes
from posenc.check_rope._dump import Dump
from posenc.check_rope._estimates import Angles, gains, possible_channels
from posenc.check_rope._floats import FLOAT32
from posenc.check_rope._mistakes import Family, Mistake, Suspect
from posenc.check_rope._model import Model
from posenc.check_rope._rotation import Channels

Explanation = tuple[Mistake, ...]

# Where slow pairs hardly move, many widths are possible. Only the likeliest get a full search.
SEARCHED_CHANNELS = 3
TRIES_IN_A_FAMILY = 12
# With fewer positions, explanations with many free values would fit nearly anything.
TOKENS_FOR_LAST_RESORTS = 5


def complexity(explanation: Explanation) -> int:
    return sum(2 + mistake.digits for mistake in explanation)


class Search:
    """The explanations in which the engine rotates one choice of channels."""

    def __init__(self, model: Model, dump: Dump, channels: Channels) -> None:
        self.model, self.dump = model, dump
        self.start = mistakes.on_channels(model, channels)
        self.angles = Angles(dump, self.start.rotation)
        self.gain, self.gain_of_rest = gains(dump, channels)

    def _with_amplitudes(self, suspect: Suspect) -> Iterator[Suspect]:
        rotation, right = suspect.rotation, self.model.right.amplitude
        places = 2 + (self.dump.precision.significant_bits > 8) + (self.dump.precision == FLOAT32)
        for amplitude in dict.fromkeys([rotation.amplitude, right]):
            if abs(self.gain / amplitude - 1) < 0.05:
                yield suspect._replace(rotation=replace(rotation, amplitude=amplitude))
        shown = f"{self.gain:.{places + 1}g}"
        measured = replace(rotation, amplitude=self.gain)
        yield suspect.plus(Mistake("amplitude", f"{shown}, not {right:.5g}", 1), measured)
        if self.gain_of_rest != 1:
            detail = f"{shown} on the rotated channels and {self.gain_of_rest:.{places + 1}g}"
            mistake = Mistake("amplitude", f"{detail} on the rest, not {right:.5g} and 1", 2)
            yield suspect.plus(mistake, replace(measured, gain_of_rest=self.gain_of_rest))

    def _fitting(self, suspects: Iterable[Suspect]) -> Iterator[Explanation]:
        for suspect in suspects:
            for full in self._with_amplitudes(suspect):
                if self.dump.fits(full.rotation):
                    yield full.mistakes
                    break

    def _best_of(self, family: Family) -> Iterator[Explanation]:
        return islice(self._fitting(islice(self.angles.search(family), TRIES_IN_A_FAMILY)), 1)

    def as_configured(self) -> Iterator[Explanation]:
        if self.angles.allow(self.start.rotation, self.start.rotation):
            yield from self._fitting([self.start])

    def with_a_common_mistake(self) -> Iterator[Explanation]:
        model, start = self.model, self.start
        yield from self._fitting(mistakes.fixed_mistakes(model, start))
        yield from self._fitting(mistakes.narrow_mistakes(model, start))
        yield from self._best_of(mistakes.offset_family(start))
        if not model.rotates_like(model.at_length(model.length + 1)):
            yield from self._best_of(mistakes.length_offset_family(model, start))

    def with_a_fitted_base_or_factor(self) -> Iterator[Explanation]:
        for family in mistakes.frequency_families(self.model, self.start):
            yield from self._best_of(family)

    def with_two_wrong_angle_settings(self) -> Iterator[Explanation]:
        suspects = list(mistakes.fixed_mistakes(self.model, self.start))
        for suspect in suspects:
            yield from self._fitting(mistakes.narrow_mistakes(self.model, suspect))
        for family in mistakes.frequency_families(self.model, self.start):
            suspects += islice(self.angles.search(family, any_offset=True), 1)
        suspects.sort(key=lambda suspect: complexity(suspect.mistakes))
        for suspect in suspects[:TRIES_IN_A_FAMILY]:
            yield from self._best_of(mistakes.offset_family(suspect))

    def with_free_frequencies(self) -> Iterator[Explanation]:
        right = self.start.rotation.frequencies
        own, uncertainty = self.angles.frequencies(right)
        if len(pairs := np.flatnonzero(abs(own - right) > uncertainty)):
            first, last = (f"{own[i]:.4g} for {right[i]:.4g} in pair {i}" for i in pairs[[0, -1]])
            detail = f"an unknown one, with other frequencies in {len(pairs)} pairs"
            mistake = Mistake("scaling", f"{detail}, from {first} to {last}")
            rotation = replace(self.start.rotation, frequencies=own)
            yield from self._fitting([self.start.plus(mistake, rotation)])


def explanations(model: Model, dump: Dump) -> list[Explanation]:
    """Each reproduces every value of the dump. The simplest comes first."""
    right = model.right
    if dump.fits(replace(right, frequencies=0 * right.frequencies, amplitude=1)):
        still: list[Explanation] = [
            (Mistake("width", "no channel rotates, or every position is taken for 0"),)
        ]
        at_zero = mistakes.with_offset(Suspect(right), -dump.positions[0, 0])
        return [at_zero.mistakes, *still] if dump.fits(at_zero.rotation) else still

    def unlikeliness(channels: Channels) -> tuple[bool, bool, bool, int]:
        is_fraction = model.dim % channels.width == 0
        is_same_width = channels.width == right.channels.width
        return channels != right.channels, not is_same_width, not is_fraction, channels.width

    searches = [
        Search(model, dump, channels)
        for channels in sorted(possible_channels(dump), key=unlikeliness)
    ]
    found = [explanation for search in searches for explanation in search.as_configured()]

    def take(step: Callable[[Search], Iterator[Explanation]]) -> None:
        for search in searches[:SEARCHED_CHANNELS]:
            # A step adds a mistake, and must not need more than an explanation that is known.
            if all(len(search.start.mistakes) < len(explanation) for explanation in found):
                found.extend(step(search))

    take(Search.with_a_common_mistake)
    if not any(len(explanation) == 1 for explanation in found):
        take(Search.with_a_fitted_base_or_factor)
    for last_resort in Search.with_two_wrong_angle_settings, Search.with_free_frequencies:
        if not found and len(dump.sample.positions) >= TOKENS_FOR_LAST_RESORTS:
            take(last_resort)
    return sorted(dict.fromkeys(found), key=complexity)

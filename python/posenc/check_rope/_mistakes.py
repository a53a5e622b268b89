"""The known mistakes, each as the rotation that an engine with that mistake would apply."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from posenc import scaling
from posenc._arrays import Array
from posenc.check_rope._floats import BFLOAT16, FLOAT32, HALF
from posenc.check_rope._model import Model, ScalingForm
from posenc.check_rope._rotation import ADJACENT, HALVES, Channels, Narrowing, Rotation

# Under smaller bases the ends of YaRN's blend swap, and its angles stop falling as the base rises.
LEAST_BASE = 50


class Mistake(NamedTuple):
    kind: str
    detail: str
    # The significant digits of a value that was fitted. With enough of them, much can be fitted.
    digits: int = 0

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


class Suspect(NamedTuple):
    rotation: Rotation
    mistakes: tuple[Mistake, ...] = ()

    def plus(self, mistake: Mistake, rotation: Rotation) -> "Suspect":
        return Suspect(rotation, (*self.mistakes, mistake))


class Family(NamedTuple):
    """A mistake with one unknown value, with which each frequency only rises or only falls."""

    suspect: Callable[[float], Suspect]
    low: float
    usual: float
    high: float
    is_whole: bool = False


def digits_of(value: float) -> int:
    return len(f"{abs(value):.8e}".partition("e")[0].replace(".", "").rstrip("0"))


def on_channels(model: Model, channels: Channels) -> Suspect:
    """The config's RoPE, as an engine that rotates these channels would build it."""
    right, mistakes = model.right.channels, []
    if channels.pairing != right.pairing:
        mistakes.append(Mistake("pairing", f"{channels.pairing}, not {right.pairing}"))
    if channels.width != right.width:
        mistakes.append(Mistake("width", f"{channels.width} channels rotate, not {right.width}"))
    if channels.width < model.dim and bool(channels.start) != bool(right.start):
        ends = "first", "last"
        detail = f"the {ends[channels.start > 0]} channels rotate, not the {ends[right.start > 0]}"
        mistakes.append(Mistake("place", detail))
    return Suspect(model.with_own_scaling(channels, model.rope.base), tuple(mistakes))


def unscaled(model: Model, start: Suspect) -> Suspect:
    rotation = model.with_scaling(start.rotation.channels, model.rope.base, None)
    return start.plus(Mistake("scaling", "missing"), rotation)


def fixed_mistakes(model: Model, start: Suspect) -> Iterator[Suspect]:
    """`start` with each mistake that has no value to fit."""
    rotation = start.rotation
    yield unscaled(model, start)
    backwards = replace(rotation, frequencies=-rotation.frequencies)
    yield start.plus(Mistake("direction", "the pairs rotate the other way"), backwards)
    others = {
        Mistake("layer", f"it rotates as layer {other.layer} should ({kind})"): other
        for kind, other in model.other_layers.items()
    }
    if model.config.layer_info(model.layer).raw_keys:
        for name, length in ("short", 1), ("long", model.long_length):
            detail = f"the frequencies for {name} sequences, whatever the length"
            others[Mistake("scaling", detail)] = model.at_length(length)
    for mistake, other in others.items():
        if other.right.channels.width == rotation.channels.width:
            yield start.plus(mistake, replace(other.right, channels=rotation.channels))
    if model.axes > 1:
        for detail, axes in wrong_axes(rotation.axis_of_pair, model.axes):
            yield start.plus(Mistake("axes", detail), replace(rotation, axis_of_pair=axes))


def wrong_axes(right: Array, count: int) -> Iterator[tuple[str, Array]]:
    """Other axes for the pairs to follow."""
    yield "every pair follows the first axis", 0 * right
    yield "they are in sections, not interleaved", np.sort(right)
    for own, other in itertools.permutations(range(count), 2):
        moved = np.where(right == own, other, right)
        yield f"the pairs of axis {own} follow axis {other}", moved
        if own < other:
            yield f"axes {own} and {other} are swapped", np.where(right == other, own, moved)


def narrow_mistakes(model: Model, start: Suspect) -> Iterator[Suspect]:
    """`start` with each choice of steps rounded to too narrow a type."""
    rotation, steps = start.rotation, ("positions", "frequencies", "angles")
    choices = [choice for count in (1, 2, 3) for choice in itertools.combinations(steps, count)]
    plain = model.with_scaling(rotation.channels, model.rope.base, None).frequencies
    for kind in BFLOAT16, HALF:
        for choice in choices:
            mistake = Mistake("precision", f"{' and '.join(choice)} rounded to {kind.name}")
            yield start.plus(mistake, replace(rotation, narrowing=Narrowing(kind, choice)))
        # Taking the base's power in the narrow type rounds the exponent and the power as well.
        exponents = kind.round(np.arange(len(plain)) / len(plain))
        powers = kind.round(model.rope.base**exponents)
        frequencies = rotation.frequencies / abs(plain) / powers
        for choice in ("frequencies",), steps:
            mistake = Mistake("precision", f"{' and '.join(choice)} computed in {kind.name}")
            narrowing = Narrowing(kind, choice)
            yield start.plus(
                mistake, replace(rotation, frequencies=frequencies, narrowing=narrowing)
            )
        mistake = Mistake("precision", f"cos and sin rounded to {kind.name}")
        yield start.plus(mistake, replace(rotation, narrowing=Narrowing(kind, ("tables",))))
    mistake = Mistake("precision", "angles formed in float32, too narrow at these positions")
    yield start.plus(mistake, replace(rotation, narrowing=Narrowing(FLOAT32, steps)))


def with_base(model: Model, start: Suspect, base: float, *, scaled: bool = True) -> Suspect:
    mistake = Mistake("base", f"{base:.10g}, not {model.rope.base:.10g}", digits_of(base))
    channels = start.rotation.channels
    if scaled:
        return start.plus(mistake, model.with_own_scaling(channels, base))
    return unscaled(model, start).plus(mistake, model.with_scaling(channels, base, None))


def with_factor(model: Model, start: Suspect, form: ScalingForm, factor: float) -> Suspect:
    mistake = Mistake("scaling", form.wording.format(factor), digits_of(factor))
    change = form.with_factor(factor)
    return start.plus(mistake, model.with_scaling(start.rotation.channels, model.rope.base, change))


def with_offset(start: Suspect, offset: float) -> Suspect:
    detail = f"{offset:+.0f} is added to the positions"
    mistake = Mistake("offset", detail, min(digits_of(offset), 2))
    return start.plus(mistake, replace(start.rotation, offset=offset))


def frequency_families(model: Model, start: Suspect) -> Iterator[Family]:
    base = model.rope.base
    for scaled in True, False:
        suspect = partial(with_base, model, start, scaled=scaled)
        yield Family(suspect, min(base, LEAST_BASE), base, max(base, 1e12))
    forms = list(model.scaling_forms())
    if start.rotation.channels.width > 2:
        forms.append(ScalingForm("NTK x{:.8g}", scaling.Ntk))
    for form in forms:
        yield Family(partial(with_factor, model, start, form), 1e-3, 1, 1e4)


def offset_family(start: Suspect) -> Family:
    return Family(partial(with_offset, start), -1e8, 0, 1e8, is_whole=True)


def length_offset_family(model: Model, start: Suspect) -> Family:
    """An engine that finds the length from its positions shifts that too."""

    def suspect(offset: float) -> Suspect:
        shifted = model.at_length(min(model.length + int(offset), 2**32))
        return with_offset(on_channels(shifted, start.rotation.channels), offset)

    return offset_family(start)._replace(suspect=suspect)


def rivals(model: Model) -> dict[str, Rotation]:
    """What a dump must contradict to be proof. A small value stands for a mistake's larger ones."""
    right, dim, base = model.right, model.dim, model.rope.base
    start, width, pairing = right.channels
    own = Suspect(right)
    channels = [Channels(start, width, other) for other in (HALVES, ADJACENT) if other != pairing]
    if width < dim:
        channels.append(Channels(0 if start else dim - width, width, pairing))
    for other in sorted({width // 8 * 4, min(2 * width, dim), dim} - {0, width}):
        channels.append(Channels(dim - other if start else 0, other, pairing))
    suspects = [on_channels(model, other) for other in channels]
    suspects += [*fixed_mistakes(model, own), *narrow_mistakes(model, own)]
    suspects += [with_offset(own, 1), with_offset(own, -1)]
    found = {str(suspect.mistakes[0]): suspect.rotation for suspect in suspects}
    found["base: 10% too high"] = model.with_own_scaling(right.channels, base * 1.1)
    plain = model.with_scaling(right.channels, base, None).frequencies
    slowed = {"linear x2": scaling.Linear(2), "Llama 3 x8 from 8192": scaling.Llama3(8, 8192)}
    for name, change in slowed.items():
        ratios = model.with_scaling(right.channels, base, change).frequencies / plain
        found[f"scaling: an added {name}"] = replace(right, frequencies=right.frequencies * ratios)
    weaker = right.frequencies * abs(plain / right.frequencies).clip(max=2) ** 0.5
    found["scaling: a smaller factor"] = replace(right, frequencies=weaker)
    if not model.rope.is_normed:
        found["amplitude: missing"] = replace(right, amplitude=1)
        found["amplitude: 5% too high"] = replace(right, amplitude=right.amplitude * 1.05)
        found["amplitude: on every channel"] = replace(right, gain_of_rest=right.amplitude)
    return found

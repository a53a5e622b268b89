"""Decides whether a dump is right, wrong or too weak to tell, and says why."""

from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from posenc.check_rope._diagnosis import Explanation, complexity, explanations
from posenc.check_rope._dump import Dump
from posenc.check_rope._estimates import gains
from posenc.check_rope._floats import FLOAT32, FloatType, narrowest_type
from posenc.check_rope._layouts import Reading, regrouped
from posenc.check_rope._mistakes import rivals
from posenc.check_rope._model import Model, rope_description
from posenc.check_rope._rotation import ADJACENT
from posenc.check_rope._vectors import exposing_positions, right_dump

MOST_ALTERNATIVES = 2


class Verdict(IntEnum):
    """The values are exit statuses. Bad input has argparse's 2."""

    right = 0
    wrong = 1
    inconclusive = 3


class Report(NamedTuple):
    verdict: Verdict
    summary: str
    findings: list[str]
    reading: Reading

    def __str__(self) -> str:
        layout, model, dump, _, is_regrouped = self.reading
        tokens, heads, dim = dump.before.shape
        lines = [
            f"{self.verdict.name}: {self.summary}",
            *(f"  {finding}" for finding in self.findings),
            f"Layer {model.layer} has {rope_description(model.config, model.layer)}.",
            f"Read as {layout}: {tokens} x {heads} heads of {dim} channels, at positions "
            f"{dump.positions.min():.0f} to {dump.positions.max():.0f}, "
            f"with the precision of {dump.precision.name}.",
        ]
        if is_regrouped:
            lines.append("The outputs are regrouped as halves. Queries and keys must both be.")
        return "\n".join(lines)


def is_rounding(rival: str) -> bool:
    return rival.startswith("precision")


def exposed(model: Model, names: list[str], length: int, precision: FloatType) -> list[str]:
    """Those rivals that test vectors of this length and precision contradict."""
    if not names:
        return []
    model = model.at_length(length)
    dump = right_dump(model, exposing_positions(length, model.axes), 1, precision)
    rotations = rivals(model)
    return [name for name in names if name in rotations and not dump.fits(rotations[name])]


def remedies(model: Model, dump: Dump, names: list[str]) -> list[str]:
    """For each rival that the dump allows, what another dump would need to rule it out."""
    rotations = rivals(model)
    positions = dump.sample.positions if dump.before.any() else dump.positions[-24:]
    better_inputs = right_dump(model, positions, 1, dump.precision)
    needs = {
        name: "inputs that fill every channel"
        for name in names
        if not better_inputs.fits(rotations[name])
    }
    powers = (2**power for power in range(2, model.long_length.bit_length()))
    for length in [*powers, model.long_length]:
        left = [name for name in names if name not in needs]
        for name in exposed(model, left, length, dump.precision):
            spread = "axes that differ by" if name.startswith("axes") else "positions spread"
            needs[name] = f"{spread} up to {length - 1}"
    # Of the many ways to round an angle, the one that shows last stands for all.
    roundings = [name for name in needs if is_rounding(name)]
    return [f"{name} (needs {need})" for name, need in needs.items() if name not in roundings[:-1]]


def judge_fitting(reading: Reading) -> Report:
    """A dump that fits is proof only if it fits no mistake as well."""
    model, dump = reading.model, reading.dump
    allowed = [name for name, rotation in rivals(model).items() if dump.fits(rotation)]
    limits = []
    if model.axes > 1 and not model.rope.is_axial and not np.ptp(dump.positions, axis=1).any():
        allowed = [name for name in allowed if not name.startswith("axes")]
        limits.append("This holds for text. To check images, give each axis its own positions.")
    # A rival that none of the model's positions tells apart is the right rotation by another name.
    open_rivals = exposed(model, allowed, model.long_length, dump.precision)
    doubts = remedies(model, dump, open_rivals) if open_rivals else []
    if dump.precision != FLOAT32:
        # Narrow arithmetic whose error stays within the tensors' own rounding is no mistake.
        faint = [name for name in allowed if name not in open_rivals and not is_rounding(name)]
        faint = exposed(model, faint, model.long_length, FLOAT32)
        doubts += [f"{name} (needs a float32 dump)" for name in faint]
    is_silent = ~(abs(dump.before) > dump.underflow / dump.tolerance).any((0, 1))
    channels = model.right.channels
    first, second = channels.members()
    if silent := int((is_silent[first] & is_silent[second]).sum()):
        doubts.append(f"any mistake in {silent} of the pairs (needs inputs that are not zero)")
    if doubts:
        summary = "the dump fits the config, but cannot rule out these (see --write-vectors)."
        return Report(Verdict.inconclusive, summary, doubts, reading)
    if not model.rotates_like(model.at_length(1)):
        limits.append("Short sequences have other frequencies. See that one is not called wrong.")
    if model.dim < model.config.layer_info(model.layer).head_dim:
        limits.append("The dump holds only the rotary channels, so their place is taken on trust.")
    summary = "every value is within rounding, and no known mistake fits."
    return Report(Verdict.right, summary, limits, reading)


def explained(reading: Reading, found: list[Explanation]) -> Report:
    best = found[0]
    findings = [str(mistake) for mistake in best]
    by_kinds: dict[tuple[str, ...], Explanation] = {}
    for other in found:
        if len(other) <= len(best) and complexity(other) <= complexity(best) + 2:
            by_kinds.setdefault(tuple(mistake.kind for mistake in other), other)
    for other in list(by_kinds.values())[1 : 1 + MOST_ALTERNATIVES]:
        findings.append(f"This would fit too: {'; '.join(map(str, other))}")
    if any(mistake.kind == "pairing" for mistake in best):
        findings.append("If the engine reorders the weights to suit its pairing, pass --pairing.")
    summary = f"{'this mistake explains' if len(best) == 1 else 'these mistakes explain'} the dump."
    return Report(Verdict.wrong, summary, findings, reading)


def unexplained(reading: Reading) -> Report:
    dump, right = reading.dump, reading.model.right
    coarser = narrowest_type(dump.before)
    if coarser.roundoff > dump.precision.roundoff:
        rounded = replace(dump, precision=coarser, underflow=2.0**-22)
        if rounded.fits(right):
            summary = f"only the inputs fit in {coarser.name}, and the errors are of that size."
            advice = "Dump the inputs as the engine read them, or round the outputs too."
            return Report(Verdict.inconclusive, summary, [advice], reading)
    misses = dump.misses(right)
    token, head = np.argwhere(misses)[0]
    findings = [
        f"{misses.sum()} of {misses.size} vectors are off. "
        f"The first is head {head} at position {dump.positions[token, 0]:.0f}."
    ]
    if not np.isfinite(dump.after).all():
        findings.append("The outputs hold NaN or infinity.")
    return Report(Verdict.wrong, "unexplained, as no known mistake fits.", findings, reading)


def with_free_amplitude(reading: Reading) -> Reading:
    """A norm after RoPE cancels any amplitude, so the engine's own is taken as right."""
    model = reading.model
    if not model.rope.is_normed:
        return reading
    gain = gains(reading.dump, model.right.channels)[0]
    return reading._replace(model=replace(model, amplitude=gain))


def judge(readings: list[Reading]) -> Report:
    """`readings` has the likeliest first."""
    readings = [with_free_amplitude(reading) for reading in readings]

    def fits(reading: Reading) -> bool:
        return reading.dump.fits(reading.model.right)

    fitting = [reading for reading in readings if fits(reading)]
    regroupings = []
    if not fitting and readings[0].model.right.channels.pairing == ADJACENT:
        regroupings = [regrouped(reading) for reading in readings]
        fitting = [reading for reading in regroupings if fits(reading)]
    if not fitting:
        for reading in readings + regroupings:
            if found := explanations(reading.model, reading.dump):
                return explained(reading, found)
        return unexplained(readings[0])
    # An engine that takes heads for tokens is right in another layout, so a fit cannot choose one.
    likeliest = [each.layout for each in readings if each.likelihood == readings[0].likelihood]
    if others := [name for name in likeliest if name not in [each.layout for each in fitting]]:
        summary = f"the dump fits as {fitting[0].layout} but not as {others[0]}. Pass --layout."
        doubt = "layout: the engine takes another axis for the tokens"
        return Report(Verdict.inconclusive, summary, [doubt], fitting[0])
    return judge_fitting(fitting[0])

"""Proves a model type. Its plain cases must match, and each other must match or be refused."""

from dataclasses import dataclass, field
from typing import Any

import cases
from cases import Config
from comparison import Comparison, Verdict
from corrections import KNOWN_DIFFERENCES
from own_code import for_transformers
from published import published
from transformers import CONFIG_MAPPING


@dataclass
class Result:
    kind: str
    is_read: bool = True
    is_wrapper: bool = False
    differences: list[str] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)  # One for each case that matches.
    summary: str = ""
    fixture: dict[str, Any] = field(default_factory=dict)
    published: list[list[Any]] = field(default_factory=list)  # A config, part, plan and checksum.

    def note(self, case: object, verdict: Verdict, is_needed: bool) -> bool:
        """Whether the case matches."""
        if verdict.word == "matches" and verdict.plan:
            self.errors.append(verdict.error)
        elif verdict.word == "differs" or (is_needed and verdict.word != "matches"):
            self.differences.append(f"{case}: {verdict.word}: {verdict.reason}")
        return verdict.word == "matches"


def added_to(config: Config, other: Config) -> Config:
    return {key: value for key, value in other.items() if key not in config or config[key] != value}


def check_family(comparison: Comparison, result: Result) -> None:
    sizes = cases.sizes_only(result.kind)
    full = cases.saved(sizes)
    result.note("its saved defaults", comparison.compare_spellings(full), False)
    plain = cases.small(result.kind, comparison.refusal)
    config = cases.switched_on(plain)
    if result.note("its defaults", comparison.compare_spellings(sizes), False):
        # The small cases set these, and so do not show their defaults.
        hidden = {key: full[key] for key in added_to(sizes, config) if key in full}
        result.fixture["defaults"] = [sizes, added_to(sizes, hidden)]
    result.summary = comparison.ask(config).get("summary", "")
    recorded: dict[float, list[Any]] = {}
    known = KNOWN_DIFFERENCES.get(result.kind, [])
    changes = [change for change in cases.changes(config) if change.keys().isdisjoint(known)]
    for change in (None, {}, *changes):
        verdict = comparison.compare(plain if change is None else config | change)
        if result.note(change or "a small config", verdict, not change):
            recorded.setdefault(verdict.checksum, [change, verdict.plan, verdict.checksum])
        elif not change:
            return
    result.fixture |= {"small": plain, "on": added_to(plain, config), "cases": [*recorded.values()]}
    for key, name in cases.other_spellings(config):
        verdict = comparison.compare_spellings(cases.respelt(config, key, name))
        if result.note(f"{key} as {name}", verdict, True):
            result.fixture.setdefault("spellings", []).append([key, name])


def check_wrapper(comparison: Comparison, result: Result, main: str) -> None:
    """Each section is run as the real wrapper builds it, from its own family's small config."""
    config = cases.small_wrapper(result.kind, comparison.refusal)
    result.fixture["sections"] = {}
    # The parts of a wrapper inside this one are proved with that one.
    for part in (None, *(key for key in comparison.ask(config).get("parts", []) if key in config)):
        section = part or main
        inner = config[section]["model_type"]
        if part and not is_read(comparison, inner):
            continue
        verdict = comparison.compare(config, section, part)
        result.note(section, verdict, True)
        result.fixture["sections"][section] = [inner, verdict.plan, verdict.checksum]
        # What a section leaves out comes from its family, or from the wrapper.
        for given in (cases.sizes_only(inner), {"model_type": inner}):
            verdict = comparison.compare_spellings(config | {section: given}, part)
            result.note(f"{section} as {given}", verdict, False)


def is_read(comparison: Comparison, kind: str) -> bool:
    return "not a supported family" not in comparison.refusal({"model_type": kind})


def main_section(comparison: Comparison, kind: str) -> str | None:
    """The section that posenc answers for, if the type is a wrapper."""
    missed = comparison.refusal({"model_type": kind}).split()[1:2]
    sections = CONFIG_MAPPING[kind].sub_configs
    return next((key for key in (*missed, "text_config") if key in sections), None)


def check_published(comparison: Comparison, result: Result) -> None:
    for config in published(result.kind):
        main = main_section(comparison, for_transformers(config)["model_type"])
        for part in (None, *comparison.ask(config).get("parts", [])):
            verdict = comparison.compare(config, part or main, part)
            if result.note(config, verdict, True):
                result.published.append([config, part, verdict.plan, verdict.checksum])


def check_type(comparison: Comparison, kind: str) -> Result:
    result = Result(kind, is_read(comparison, kind))
    try:
        if result.is_read and (main := main_section(comparison, kind)):
            result.is_wrapper = True
            check_wrapper(comparison, result, main)
        elif result.is_read:
            check_family(comparison, result)
        check_published(comparison, result)
    except Exception as error:  # transformers raises every kind.
        result.differences.append(f"no cases could be made: {error!r}")
    return result

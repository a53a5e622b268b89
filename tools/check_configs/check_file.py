"""Compares posenc with transformers under a real config, at its full size."""

import json
from pathlib import Path
from typing import Any

from cases import WINDOW, Config, saved
from check_type import main_section
from comparison import Comparison
from own_code import for_transformers


def with_short_windows(config: Any) -> Any:
    """The runs are shorter than real windows."""
    if not isinstance(config, dict):
        return config
    return {
        key: 5 if WINDOW.fullmatch(key) and value else with_short_windows(value)
        for key, value in config.items()
    }


def with_small_inputs(config: Any) -> Any:
    """Scores of thousands of patches or frames, and their gradients, would fill the memory."""
    if not isinstance(config, dict):
        return config
    smaller = {key: with_small_inputs(value) for key, value in config.items()}
    if isinstance(patch := config.get("patch_size"), int) and "depths" not in config:
        smaller |= {"image_size": 6 * patch} if isinstance(config.get("image_size"), int) else {}
    return smaller | ({"max_source_positions": 20} if "max_source_positions" in config else {})


def is_read_as_saved(comparison: Comparison, text: str) -> bool:
    """If so, posenc lacks a conversion, or transformers drops a setting in converting the file."""
    try:
        return not comparison.refusal(saved(json.loads(text)))
    except Exception:  # transformers raises every kind.
        return False


def check_file(comparison: Comparison, path: Path) -> tuple[str, str]:
    """A verdict and its reason."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    answer = comparison.ask(text)
    if "refusal" in answer:
        note = " (but read once transformers has saved it)" * is_read_as_saved(comparison, text)
        return "refused", answer["refusal"].removeprefix(": ") + note
    config: Config = with_small_inputs(json.loads(text))
    main = main_section(comparison, for_transformers(config)["model_type"])
    errors, notes = [], ""
    for part in (None, *(key for key in answer["parts"] if key in config)):
        for variant in (config, with_short_windows(config)):
            verdict = comparison.compare(variant, part or main, part)
            if part and verdict.word == "refused":
                notes += f"; {verdict.reason}"
                break
            if verdict.word != "matches":
                return "FAILED", f"{part or main or 'model'} {verdict.word}: {verdict.reason}"
            errors.append(verdict.error)
    return "matches", f"error {max(errors):.0e}" + "".join(
        f", {p}" for p in answer["parts"]
    ) + notes

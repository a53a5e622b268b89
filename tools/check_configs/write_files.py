"""Writes what a full check has proved: the tests' fixture, and the manual's list of families."""

import json
import re
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

from check_type import Result

ROOT = Path(__file__).resolve().parents[2]

# A family goes under the first heading whose pattern is in its description.
HEADINGS = {
    "RoPE by rows and columns": "rows and columns at|by rows and columns;|by rows and columns,"
    "|columns in one half|patches' centres",
    "M-RoPE": " axes ",
    "RoPE on the end of a latent head": "RoPE on the last",
    "RoPE": "RoPE",
    "ALiBi": "ALiBi",
    "T5's bias, plain or gated": "T5 bias",
    "Relative vectors: Shaw, Transformer-XL, DeBERTa, Inkling": "Shaw|-XL|DeBERTa|Inkling",
    "Relative positions on a grid": "columns apart",
    "A table of positions": "absolute positions",
    "Sinusoids": "sinusoidal",
    "Positions that the model adds itself": "positions",
    "No encoding": "",
}
INTRODUCTION = """# Model families

The values of `model_type` that [`read_config`](model-configs.md) accepts. Some families can switch
to another encoding. `tools/check_configs/run --write` makes this page.

The nomic, gte and jina embedders are also read as their makers publish them, told by the classes in
`architectures` or `auto_map`. They become `nomic_bert`, `gte`, `jina_embeddings_v3` and, for jina's
second version, `jina_bert`, which has symmetric ALiBi.
"""


def without_type(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_type(item) for key, item in value.items() if key != "model_type"}
    return [without_type(item) for item in value] if isinstance(value, list) else value


def write_fixture(results: list[Result]) -> None:
    """One line for all the types that behave alike. A case gives its plan only if that is new."""
    alike = defaultdict(list)
    for result in results:
        fixture = without_type(result.fixture)
        plans = [case[1] for case in fixture.get("cases", [])]
        for case, previous in zip(fixture.get("cases", [])[1:], plans, strict=False):
            case[1] = 0 if case[1] == previous else case[1]
        alike[json.dumps(fixture, separators=(",", ":"))].append(result.kind)
    lines = [f'{{"types":"{" ".join(kinds)}",{rest[1:]}' for rest, kinds in alike.items()]
    (ROOT / "tests/fixtures/families.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    cases = [json.dumps(case, separators=(",", ":")) for one in results for case in one.published]
    (ROOT / "tests/fixtures/published.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")


def write_manual(results: list[Result]) -> None:
    groups: dict[str, list[str]] = {name: [] for name in (*HEADINGS, "Wrappers")}
    for result in results:
        fitting = (name for name, pattern in HEADINGS.items() if re.search(pattern, result.summary))
        groups["Wrappers" if result.is_wrapper else next(fitting)].append(f"`{result.kind}`")
    sections = [
        f"\n## {name}\n\n{textwrap.fill(', '.join(kinds), 100, break_on_hyphens=False)}\n"
        for name, kinds in sorted(
            groups.items(), key=lambda group: -len(group[1]) * (group[0] != "Wrappers")
        )
    ]
    (ROOT / "docs/model-families.md").write_text(INTRODUCTION + "".join(sections))

"""The comparison as Markdown tables."""

from dataclasses import dataclass
from statistics import median

import numpy as np
from race import Result, best_by_library, speedups

LIBRARIES = ("posenc", "PyTorch", "ONNX Runtime", "OpenVINO", "ggml", "transformers")
NOTES = {  # by a part of the names of the rows that they concern
    "/int8/": "The int8 rows flatter ggml: its mul_mat takes V quantised along the tokens, "
    "which a growing cache cannot do.",
}


@dataclass
class Outcome:
    name: str
    title: str
    threads: int
    queries: int | None  # set in a sweep, whose rows share a title
    results: list[Result]  # posenc's comes first

    def leads(self) -> list[float]:
        """posenc's speed over the fastest peer's, in each round."""
        ours, best = self.results[0], best_by_library(self.results).values()
        return min((speedups(peer, ours) for peer in best if peer is not ours), key=median)


def by_threads(outcomes: list[Outcome]) -> dict[str, list[Outcome]]:
    """The outcomes under a heading for each number of threads."""
    return {
        f"{count} thread{'s' if count > 1 else ''}": [o for o in outcomes if o.threads == count]
        for count in sorted({outcome.threads for outcome in outcomes})
    }


def notes(outcomes: list[Outcome]) -> list[str]:
    return [note for part, note in NOTES.items() if any(part in o.name for o in outcomes)]


def milliseconds(result: Result) -> str:
    return np.format_float_positional(
        1e3 * median(result.seconds), precision=3, fractional=False, trim="-"
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def summary_row(outcome: Outcome) -> list[str]:
    best, ratios = best_by_library(outcome.results), outcome.leads()
    low, middle, high = np.quantile(ratios, [0.25, 0.5, 0.75])
    times = [milliseconds(best[library]) if library in best else "" for library in LIBRARIES]
    return [
        outcome.title + (f", queries: {outcome.queries}" if outcome.queries else ""),
        *times,
        f"{middle:.2f}",
        f"{low:.2f}–{high:.2f}",
        f"{len(ratios)}",
    ]


def summary(outcomes: list[Outcome]) -> str:
    times = [f"{library}, ms" for library in LIBRARIES]
    header = ["Problem", *times, "Speed / fastest peer's", "Quartiles", "Rounds"]
    tables = [
        f"## {heading}\n\n{table(header, [summary_row(outcome) for outcome in group])}"
        for heading, group in by_threads(outcomes).items()
    ]
    return "\n".join([*tables, *(f"{note}\n" for note in notes(outcomes))])


def timing(peer: Result, ours: Result) -> list[str]:
    if not peer.seconds:
        return ["wrong result", ""]
    return [milliseconds(peer), f"{median(speedups(peer, ours)):.2f}"]


def every_method(outcomes: list[Outcome]) -> str:
    header = [
        "Row",
        "Threads",
        "Library",
        "Method",
        "ms",
        "Time / posenc's",
        "Rounds",
        "Difference",
    ]
    rows = [
        [
            outcome.name,
            f"{outcome.threads}",
            peer.library,
            peer.method,
            *timing(peer, outcome.results[0]),
            f"{len(peer.seconds)}",
            f"{peer.difference:.0e}",
        ]
        for outcome in outcomes
        for peer in outcome.results[1:]
    ]
    return f"## Every method\n\n{table(header, rows)}"

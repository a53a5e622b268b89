"""The comparison as Markdown tables and a plot."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure
from race import Result, best_by_library, speedups

COLOURS = {"posenc": "#0072b2", "PyTorch": "#e69f00", "ONNX Runtime": "#999999"}


@dataclass
class Outcome:
    name: str
    title: str
    target: float | None
    results: list[Result]  # posenc's comes first


def milliseconds(result: Result) -> str:
    return np.format_float_positional(
        1e3 * median(result.seconds), precision=3, fractional=False, trim="-"
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def summary_row(outcome: Outcome) -> list[str]:
    ours, best = outcome.results[0], best_by_library(outcome.results)
    ratios = min((speedups(r, ours) for r in best.values() if r is not ours), key=median)
    low, middle, high = np.quantile(ratios, [0.25, 0.5, 0.75])
    verdict = ["", ""]
    if outcome.target is not None:
        verdict = [f"≥ {outcome.target:g}", "yes" if middle >= outcome.target else "**no**"]
    times = [milliseconds(best[library]) if library in best else "" for library in COLOURS]
    return [
        outcome.title,
        *times,
        f"{middle:.2f}",
        *verdict,
        f"{low:.2f}–{high:.2f}",
        f"{len(ratios)}",
    ]


def summary(outcomes: list[Outcome]) -> str:
    times = [f"{library}, ms" for library in COLOURS]
    header = ["Problem", *times, "Speed / fastest peer's", "Target", "Met", "Quartiles", "Rounds"]
    return table(header, [summary_row(outcome) for outcome in outcomes])


def every_method(outcomes: list[Outcome]) -> str:
    header = ["Row", "Library", "Method", "ms", "Time / posenc's", "Rounds", "Difference"]
    rows = [
        [
            outcome.name,
            peer.library,
            peer.method,
            milliseconds(peer),
            f"{median(speedups(peer, outcome.results[0])):.2f}",
            f"{len(peer.seconds)}",
            f"{peer.difference:.0e}",
        ]
        for outcome in outcomes
        for peer in outcome.results[1:]
    ]
    return table(header, rows)


def plot(outcomes: list[Outcome], caption: str, path: Path) -> None:
    """Bars of time, each problem on its own scale, labelled with the time over posenc's."""
    figure = Figure(figsize=(8, 1.2 + 0.5 * len(outcomes)), layout="constrained")
    axes = figure.subplots()
    legend = {}
    for row, outcome in enumerate(outcomes):
        best = best_by_library(outcome.results)
        ratios = {
            name: median(speedups(best[name], outcome.results[0]))
            for name in COLOURS
            if name in best
        }
        for place, (name, ratio) in enumerate(ratios.items()):
            centre = row + 0.27 * (place - (len(ratios) - 1) / 2)
            legend[name] = axes.barh(
                centre, ratio / max(ratios.values()), 0.25, color=COLOURS[name]
            )
            label = f"{milliseconds(best[name])} ms" + (f"  ({ratio:.2f}×)" if place else "")
            axes.bar_label(legend[name], [label], padding=3, fontsize=8)
    axes.set_yticks(range(len(outcomes)), [outcome.title for outcome in outcomes], fontsize=9)
    axes.set(xlim=(0, 1.3), ylim=(len(outcomes) - 0.5, -0.5), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(
        legend.values(), legend.keys(), loc="outside upper center", ncols=3, frameon=False
    )
    figure.supxlabel(f"Time on one thread; shorter is better.\n{caption}", fontsize=8)
    figure.savefig(path, dpi=110, bbox_inches="tight")

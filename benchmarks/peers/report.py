"""The comparison as Markdown tables and a plot."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from race import Result, best_by_library, speedups

LIBRARIES = ("posenc", "PyTorch", "ONNX Runtime", "OpenVINO", "transformers")
COLOURS = ("#0072b2", "#e69f00", "#009e73")


@dataclass
class Outcome:
    name: str
    title: str
    queries: int | None  # set in a sweep, whose rows share a title
    results: list[Result]  # posenc's comes first

    def leads(self) -> list[float]:
        """posenc's speed over the fastest peer's, in each round."""
        ours, best = self.results[0], best_by_library(self.results).values()
        return min((speedups(peer, ours) for peer in best if peer is not ours), key=median)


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


def draw_bars(axes: Axes, outcomes: list[Outcome]) -> None:
    leads = [median(outcome.leads()) for outcome in outcomes]
    bars = axes.barh([o.title for o in outcomes], [x - 1 for x in leads], left=1, color=COLOURS[0])
    axes.bar_label(bars, [f"{lead:.2f}" for lead in leads], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(0.5, 1.6 * max(leads)), ylim=(len(outcomes) - 0.5, -0.5))
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    axes.axvline(1, color="black", linewidth=0.8)


def draw_sweeps(axes: Axes, outcomes: list[Outcome]) -> None:
    """A model has one colour, and its half cache a dashed line."""
    colours: dict[str, str] = {}
    for title, group in groupby(outcomes, lambda outcome: outcome.title):
        points = sorted((outcome.queries or 0, median(outcome.leads())) for outcome in group)
        model, cache = title.split(", ")
        colour = colours.setdefault(model, COLOURS[len(colours) % len(COLOURS)])
        style = ".--" if cache == "half" else ".-"
        axes.loglog(*zip(*points, strict=True), style, color=colour, label=title)
    for axis, ticks in ((axes.xaxis, [1, 2, 4, 8, 16, 32, 64]), (axes.yaxis, [0.5, 1, 2, 4, 8])):
        axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xlabel("Queries on a cache of 4096 keys")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.legend(fontsize=8, frameon=False, ncols=3, loc="lower center")


def plot(outcomes: list[Outcome], caption: str, path: Path) -> None:
    singles = [outcome for outcome in outcomes if outcome.queries is None]
    sweeps = [outcome for outcome in outcomes if outcome.queries is not None]
    panels = [(draw_bars, singles, 0.6 + 0.24 * len(singles)), (draw_sweeps, sweeps, 3.6)]
    panels = [panel for panel in panels if panel[1]]
    heights = [height for _, _, height in panels]
    figure = Figure(figsize=(8, 0.8 + sum(heights)), layout="constrained")
    parts = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)
    for (draw, shown, _), part in zip(panels, parts.flat, strict=True):
        axes = part.subplots()
        draw(axes, shown)
        axes.minorticks_off()
        axes.tick_params(labelsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("posenc's speed over the fastest peer's, on one thread")
    figure.supxlabel(caption, fontsize=8)
    figure.savefig(path, dpi=110, bbox_inches="tight")

"""The comparison as a plot, with a column for each number of threads."""

from itertools import groupby
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from report import Outcome, by_threads, notes

AHEAD, BEHIND = "#0072b2", "#d55e00"
COLOURS = (AHEAD, "#e69f00", "#009e73")
STYLES = {"float": ".-", "half": ".--", "int8": ".:"}


def mark_doublings(axis: Axis, low: float, high: float) -> None:
    ticks = [2.0**power for power in range(-6, 8) if low <= 2.0**power <= high]
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])


def draw_bars(axes: Axes, outcomes: list[Outcome], low: float, high: float) -> None:
    leads = [median(outcome.leads()) for outcome in outcomes]
    colours = [AHEAD if lead >= 1 else BEHIND for lead in leads]
    bars = axes.barh([o.title for o in outcomes], [x - 1 for x in leads], left=1, color=colours)
    axes.bar_label(bars, [f"{lead:.2f}" for lead in leads], padding=3, fontsize=8)
    low, high = low / 1.8, high * 1.8  # The labels need room beside the longest bars.
    axes.set(xscale="log", xlim=(low, high), ylim=(len(outcomes) - 0.5, -0.5))
    mark_doublings(axes.xaxis, low, high)
    axes.axvline(1, color="black", linewidth=0.8)


def draw_sweeps(axes: Axes, outcomes: list[Outcome], low: float, high: float) -> None:
    """A model has one colour, and a type of cache one style of line."""
    colours: dict[str, str] = {}
    for title, group in groupby(outcomes, lambda outcome: outcome.title):
        points = sorted((outcome.queries or 0, median(outcome.leads())) for outcome in group)
        model, cache = title.split(", ")
        colour = colours.setdefault(model, COLOURS[len(colours) % len(COLOURS)])
        axes.loglog(*zip(*points, strict=True), STYLES[cache], color=colour, label=title)
    low, high = low / 1.1, max(high, 2) * 1.1
    axes.set(xlabel="Queries on a cache of 4096 keys", ylim=(low, high))
    mark_doublings(axes.xaxis, 1, 64)
    mark_doublings(axes.yaxis, low, high)
    axes.axhline(1, color="black", linewidth=0.8)


def plot(outcomes: list[Outcome], caption: str, path: Path) -> None:
    singles = [outcome for outcome in outcomes if outcome.queries is None]
    sweeps = [outcome for outcome in outcomes if outcome.queries is not None]
    bars_height = 0.8 + 0.21 * len({outcome.name for outcome in singles})
    panels = [(draw_bars, singles, bars_height), (draw_sweeps, sweeps, 4.0)]
    panels = [panel for panel in panels if panel[1]]
    heights = [height for _, _, height in panels]
    width = 4 + 3 * len(by_threads(outcomes))
    figure = Figure(figsize=(width, 1 + sum(heights)), layout="constrained")
    parts = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)
    for (draw, shown, _), part in zip(panels, parts.flat, strict=True):
        columns = by_threads(shown)
        leads = [1, *(median(outcome.leads()) for outcome in shown)]
        row = part.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for axes, (heading, group) in zip(row, columns.items(), strict=True):
            draw(axes, group, min(leads), max(leads))
            axes.set_title(heading, fontsize=10)
            axes.minorticks_off()
            axes.tick_params(labelsize=9)
            axes.spines[["top", "right"]].set_visible(False)
        if shown is sweeps:
            lines = row[0].get_legend_handles_labels()
            part.legend(*lines, fontsize=8, frameon=False, ncols=3, loc="outside lower center")
    figure.suptitle("posenc's speed over the fastest peer's")
    figure.supxlabel("\n".join([*notes(outcomes), caption]), fontsize=8)
    figure.savefig(path, dpi=110, bbox_inches="tight")

"""Draws an experiment: each measure against length or, where there is none, the cost."""

import math
import statistics
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from series import Curve, Results, Series

PALETTE = ["#7f7f7f", "#000000", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#0072b2"]
PALETTE += ["#8c564b", "#56b4e9", "#6a3d9a", "#bcbd22", "#1b7837"]
MARKERS = "oxs+^1"  # Curves often lie on one another.

Panel = dict[str, Series]


def panels_of(results: Results, length: int) -> dict[str, Panel]:
    def chosen(is_tuned: bool) -> Panel:
        return {
            model.encoding: series
            for model, series in results.items()
            if (model.trained_at, model.is_tuned) == (length, is_tuned)
        }

    plain, tuned = chosen(False), chosen(True)
    if tuned:
        return {"Before fine-tuning": plain, "After fine-tuning": tuned}
    panels = {f"Trained on {length} bytes": {n: s for n, s in plain.items() if "+" not in n}}
    if "rope" in plain:
        stretched = {name: s for name, s in plain.items() if name.split("+")[0] == "rope"}
        panels["The RoPE model, stretched without fine-tuning"] = stretched
    return panels


def plain_text(name: str) -> str:
    """matplotlib reads what lies between dollar signs as a formula."""
    return name.replace("$", r"\$")


def draw(axes: Axes, curves: dict[str, Curve], trained_at: int, first_style: int) -> None:
    for index, (name, curve) in enumerate(curves.items(), first_style):
        color, marker = PALETTE[index % len(PALETTE)], MARKERS[index % len(MARKERS)]
        places = sorted(curve)
        # A length at which a seed diverged leaves a gap in the line.
        seeds = [curve[at] if math.isfinite(sum(curve[at])) else [math.nan] for at in places]
        means = [statistics.mean(values) for values in seeds]
        label = plain_text(name)
        axes.plot(places, means, marker=marker, ms=5, mfc="none", lw=1.3, color=color, label=label)
        lows, highs = list(map(min, seeds)), list(map(max, seeds))
        axes.fill_between(places, lows, highs, color=color, alpha=0.08, linewidth=0)
    ticks = sorted({place for curve in curves.values() for place in curve})
    axes.set_xscale("log")
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.axvline(trained_at, color="#666666", linestyle=":")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def plot_lengths(results: Results) -> Figure:
    length = min(model.trained_at for model in results)
    panels = panels_of(results, length)
    rows = 2 if any(series.recall for series in results.values()) else 1
    figure = Figure(figsize=(6 * len(panels), 0.4 + 3.6 * rows), layout="constrained")
    grid = figure.subplots(rows, len(panels), sharey="row", squeeze=False)
    grid[0, 0].set_yscale("log")
    names = [name for panel in panels.values() for name in panel]
    for column, (title, panel) in zip(grid.T, panels.items(), strict=True):
        style = names.index(next(iter(panel))) if panel else 0  # The same for rope in both panels.
        draw(column[0], {name: series.perplexity for name, series in panel.items()}, length, style)
        column[0].set(title=title, xlabel="Evaluation length, bytes")
        if panel:
            column[0].legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
        if rows == 2:
            draw(column[1], {name: series.recall for name, series in panel.items()}, length, style)
            column[1].set(xlabel="Distance to the key, bytes", ylim=(-4, 104))
    low, high = grid[0, 0].get_ylim()
    ticks = [t for t in (1, 2, 3, 4, 5, 7, 10, 20, 30, 50, 100, 200, 500) if low <= t <= high]
    grid[0, 0].set_yticks(ticks, map(str, ticks))
    grid[0, 0].yaxis.set_minor_locator(NullLocator())
    labels = ["Perplexity per byte (lower is better)", "Keys recalled, % (higher is better)"]
    for axes, label in zip(grid[:, 0], labels, strict=False):
        axes.set_ylabel(label)
    return figure


def plot_cost(results: Results) -> Figure:
    first_model, first = next(iter(results.items()))
    figure = Figure(figsize=(7, 1.2 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    times = [first.speed_over(series) for series in results.values()]
    axes.boxplot(times, orientation="horizontal", showfliers=False)
    axes.set_yticklabels(f"{plain_text(model.encoding)} at {model.trained_at}" for model in results)
    axes.invert_yaxis()
    axes.set_xlabel(f"Time of a training step over that of {plain_text(first_model.encoding)}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure


def plot(results: Results, path: Path) -> None:
    has_lengths = any(series.perplexity for series in results.values())
    (plot_lengths if has_lengths else plot_cost)(results).savefig(path, dpi=110)

"""Draws an experiment: a grid of models by length for each measure or, with none, the cost."""

import math
import statistics
from pathlib import Path

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from series import Curve, Measure, Results, measures_of

WORST_RATIO = 2  # Perplexity that is this many times the best has the darkest red.


def plain_text(name: str) -> str:
    """matplotlib reads what lies between dollar signs as a formula."""
    return name.replace("$", r"\$")


def goodness(value: float, measure: Measure, best: float) -> float:
    """From 0 to 1."""
    if measure.is_share:
        return value / 100
    return max(0, 1 - math.log(value / best, WORST_RATIO)) if math.isfinite(value) else 0


def trained_length(measure: Measure) -> int:
    return min(model.trained_at for model in measure.curves)


def rows_of(measure: Measure) -> dict[str, Curve]:
    """The labels name no usual length, so that experiments with different ones share their rows."""
    usual = trained_length(measure)
    return {
        model.encoding
        + model.remarks
        + ("" if model.trained_at == usual else f", trained at {model.trained_at}"): curve
        for model, curve in measure.curves.items()
    }


def draw(axes: Axes, measure: Measure, labels: list[str]) -> None:
    """A cell has a stripe for each seed, under their mean."""
    own, trained_at = rows_of(measure), trained_length(measure)
    rows = [own.get(label, {}) for label in labels] + [measure.chance or {}]
    places = sorted({place for row in rows for place in row})
    every = (value for row in rows for seeds in row.values() for value in seeds)
    best = min(filter(math.isfinite, every), default=1)
    for y, row in enumerate(rows):
        for place, seeds in row.items():
            x, width = places.index(place), 0.96 / len(seeds)
            shades = [0.12 + 0.7 * goodness(value, measure, best) for value in seeds]
            stripes = [(x - 0.48 + index * width, width) for index in range(len(seeds))]
            axes.broken_barh(stripes, (y - 0.46, 0.92), facecolors=colormaps["RdYlBu"](shades))
            mean = statistics.fmean(seeds)
            text = f"{mean:.0f}" if measure.is_share else f"{mean:#.3g}".rstrip(".")
            axes.text(x, y, text, ha="center", va="center_baseline", fontsize=8)
    in_lengths = all(place % trained_at == 0 or 2 * place == trained_at for place in places)
    ticks = [f"{place / trained_at:g} L" if in_lengths else str(place) for place in places]
    axes.set_xticks(range(len(places)), ticks, fontsize=9)
    axes.axvline(sum(place <= trained_at for place in places) - 0.5, color="black", linewidth=1.5)
    axes.set(xlim=(-0.5, len(places) - 0.5))
    axes.set_title(f"{plain_text(measure.title)}\n{measure.axis}", fontsize=9)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)


def plot_measures(measures: list[Measure]) -> Figure:
    models = list(dict.fromkeys(label for measure in measures for label in rows_of(measure)))
    labels = list(map(plain_text, models))
    if any(measure.chance for measure in measures):
        labels.append("chance")
    size = (max(2.2 + 2.1 * len(measures), 6.5), 1.1 + 0.22 * len(labels))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for axes, measure in zip(panels, measures, strict=True):
        draw(axes, measure, models)
    panels[0].set_yticks(range(len(labels)), labels, fontsize=9)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    key = "Blue is good. Each seed is a stripe. The line marks the trained length, L."
    figure.supxlabel(key, fontsize=9)
    return figure


def plot_cost(results: Results) -> Figure:
    first_model, first = next(iter(results.items()))
    figure = Figure(figsize=(7, 1.2 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    times = [first.speed_over(series) for series in results.values()]
    axes.boxplot(times, orientation="horizontal", showfliers=False)
    axes.set_yticklabels(plain_text(f"{m.encoding}{m.remarks} at {m.trained_at}") for m in results)
    axes.invert_yaxis()
    axes.set_xlabel(f"Time of a training step over that of {plain_text(first_model.encoding)}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure


def plot(results: Results, path: Path) -> None:
    measures = measures_of(results)
    # Perplexity by position says all that the mean does, and hides less.
    if "late" in measures and measures["late"].curves.keys() == measures["mean"].curves.keys():
        del measures["mean"]
    figure = plot_measures(list(measures.values())) if measures else plot_cost(results)
    figure.savefig(path, dpi=110)

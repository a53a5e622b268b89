"""Draws the JSON that picture_data prints, from standard input, into the folder given."""

import json
import sys
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

Rows = list[list[float]]
BLUE, ORANGE, GREY = "#0072b2", "#e69f00", "#bbbbbb"


def canvas(height: float) -> Figure:
    return Figure(figsize=(8, height), dpi=100, layout="constrained")


def sinusoidal(tables: dict[str, Rows]) -> Figure:
    figure = canvas(2.8)
    panels = figure.subplots(1, len(tables), sharey=True)
    for axes, (layout, table) in zip(panels, tables.items(), strict=True):
        image = axes.imshow(
            table, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest"
        )
        axes.set(title=layout, xlabel="channel")
    panels[0].set_ylabel("position")
    figure.colorbar(image, ticks=[-1, 0, 1])
    return figure


def t5_buckets(directions: dict[str, Rows]) -> Figure:
    figure = canvas(2.6)
    axes = figure.subplots()
    for (direction, points), colour in zip(directions.items(), (BLUE, ORANGE), strict=True):
        axes.step(*np.transpose(points), where="mid", label=direction, color=colour)
    axes.set(xlabel="distance (key minus query)", ylabel="bucket", xmargin=0)
    axes.set(xticks=range(-128, 129, 32), yticks=[0, 8, 16, 24, 31])
    axes.legend(frameon=False, loc="center right")
    return figure


def alibi_bias(heads: list[Rows]) -> Figure:
    figure = canvas(2.2)
    panels = figure.subplots(1, 4, sharey=True)
    for axes, head in zip(panels, (0, 1, 3, 7), strict=True):
        bias = np.array(heads[head], dtype=float)
        image = axes.imshow(bias, vmin=-12, vmax=0, interpolation="nearest")
        axes.set(title=f"head {head}, slope 1/{-1 / bias[1, 0]:.0f}", xlabel="key")
    panels[0].set_ylabel("query")
    figure.colorbar(image, label="bias", extend="min", shrink=0.8)
    return figure


def rope_frequencies(curves: dict[str, list[float]]) -> Figure:
    figure = canvas(3.8)
    plain = curves.pop("Plain")
    panels = figure.subplots(2, 4, sharex=True, sharey=True)
    for axes, (name, values) in zip(panels.flat, curves.items(), strict=True):
        frequencies = np.array(values)
        axes.semilogy(plain, color=GREY, linewidth=3)
        axes.semilogy(np.ma.masked_equal(frequencies, 0), color=BLUE)
        axes.set(title=name, xticks=[0, 32, 63])
        still = np.flatnonzero(frequencies == 0)
        if still.size:
            axes.axvspan(still[0], still[-1], color=ORANGE, alpha=0.2, linewidth=0)
            axes.text(still.mean(), 0.3, "0", ha="center")
    figure.supxlabel("pair of channels", fontsize="medium")
    figure.supylabel("radians per position", fontsize="medium")
    return figure


def main() -> None:
    matplotlib.rcParams.update(
        {"font.size": 9, "axes.titlesize": 9, "axes.spines.top": False, "axes.spines.right": False}
    )
    data = json.load(sys.stdin)
    for draw in (sinusoidal, t5_buckets, alibi_bias, rope_frequencies):
        path = Path(sys.argv[1]) / f"{draw.__name__}.png"
        draw(data[draw.__name__]).savefig(path)
        Image.open(path).convert("RGB").quantize().save(
            path, optimize=True
        )  # a palette keeps it small


if __name__ == "__main__":
    main()

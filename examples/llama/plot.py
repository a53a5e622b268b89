"""Turns the CSV of `llama perplexity` into a table, and a plot beside that file.

Usage: python examples/llama/plot.py perplexity.csv
"""

import csv
import math
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from matplotlib.figure import Figure

STYLES = {
    "rope": ("Plain RoPE", "#d55e00"),
    "linear": ("Linear", "#e69f00"),
    "ntk": ("NTK", "#cc79a7"),
    "dynamic": ("Dynamic NTK", "#56b4e9"),
    "yarn": ("YaRN", "#009e73"),
    "truncated": ("Truncated basis", "#999999"),
    "rerope": ("ReRoPE", "#0072b2"),
    "window": ("Baseline: re-read windows", "#000000"),
}


class Stretch(NamedTuple):
    begin: int
    end: int
    perplexity: float


def pooled(stretches: list[Stretch]) -> float:
    losses = [math.log(stretch.perplexity) for stretch in stretches]
    return math.exp(fmean(losses, [stretch.end - stretch.begin for stretch in stretches]))


def print_table(curves: dict[str, list[Stretch]], trained: int) -> None:
    """Pools the stretches into a column for each doubling of the trained length."""
    for index, (method, curve) in enumerate(curves.items()):
        columns = defaultdict(list)
        for stretch in curve:
            columns[(stretch.begin // trained).bit_length()].append(stretch)
        if index == 0:
            spans = (f"{column[0].begin}-{column[-1].end}" for column in columns.values())
            print(f"{'Positions':26}" + "".join(f"{span:>13}" for span in spans))
        cells = (f"{pooled(column):13.1f}" for column in columns.values())
        print(f"{STYLES[method][0]:26}" + "".join(cells))


def draw(curves: dict[str, list[Stretch]], trained: int, path: Path) -> None:
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    axes = figure.subplots()
    for method, curve in curves.items():
        label, color = STYLES[method]
        axes.semilogy(
            [(stretch.begin + stretch.end) / 2 for stretch in curve],
            [stretch.perplexity for stretch in curve],
            "--" if method == "window" else ".-",
            label=label,
            color=color,
        )
    axes.axvline(trained, color="#666666", linestyle=":", label="Trained length")
    axes.set(xlabel="Position in the text (tokens)", ylabel="Perplexity (lower is better)", xlim=0)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def report(path: Path) -> None:
    rows = list(csv.DictReader(path.read_text().splitlines()))
    curves = defaultdict(list)
    for row in rows:
        stretch = Stretch(int(row["begin"]), int(row["end"]), float(row["perplexity"]))
        curves[row["method"]].append(stretch)
    trained = int(rows[0]["trained_length"])
    print_table(curves, trained)
    draw(curves, trained, path.with_suffix(".png"))
    print(f"\nThe figures are in {path}, the plot in {path.with_suffix('.png')}.")


if __name__ == "__main__":
    report(Path(sys.argv[1]))

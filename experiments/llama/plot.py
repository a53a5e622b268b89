"""Turns the CSV of `llama perplexity` or `llama passkey` into a table, and a plot beside it.

Usage: python experiments/llama/plot.py perplexity.csv
"""

import io
import sys
from pathlib import Path
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from measures import Measures, doublings, read_measures

STYLES: dict[str, tuple[str, str | None]] = {
    "rope": ("Plain RoPE", "#d55e00"),
    "linear": ("Linear", "#e69f00"),
    "ntk": ("NTK", "#cc79a7"),
    "dynamic": ("Dynamic NTK", "#56b4e9"),
    "yarn": ("YaRN", "#009e73"),
    "truncated": ("Truncated basis", "#999999"),
    "rerope": ("ReRoPE", "#0072b2"),
    "selfextend": ("Self-Extend", "#6a3d9a"),
    "dualchunk": ("Dual chunks", "#8c564b"),
    "window": ("Baseline: re-read windows", "#000000"),
}


def style_of(method: str) -> tuple[str, str | None]:
    return STYLES.get(method, (method, None))


def print_line(label: str, width: int, cells: list[str]) -> None:
    print((f"{label:{width}}" + "".join(f" {cell:>12}" for cell in cells)).rstrip())


def print_perplexity(measures: Measures) -> None:
    table = {
        method: {
            (begin, end): f"{value:.1f}" for begin, end, value in doublings(curve, measures.trained)
        }
        for method, curve in measures.stretches.items()
    }
    spans = sorted({span for cells in table.values() for span in cells})
    print_line("Positions", 26, [f"{begin}-{end}" for begin, end in spans])
    for method, cells in table.items():
        print_line(style_of(method)[0], 26, [cells.get(span, "") for span in spans])


def show_perplexity(measures: Measures, axes: Axes) -> None:
    print_perplexity(measures)
    for method, curve in measures.stretches.items():
        label, color = style_of(method)
        axes.semilogy(
            [(stretch.begin + stretch.end) / 2 for stretch in curve],
            [stretch.perplexity for stretch in curve],
            "--" if method == "window" else ".-",
            label=label,
            color=color,
        )
    axes.set(xlabel="Position in the text (tokens)", ylabel="Perplexity (lower is better)", xlim=0)
    axes.yaxis.set_major_formatter("{x:g}")


def show_passkey(measures: Measures, axes: Axes) -> None:
    right, distance = measures.shares, measures.distances
    print("Whole keys recalled, and the share of their tokens:")
    print_line("Distance", 18, list(map(str, distance.values())))
    for index, (method, curve) in enumerate(right.items()):
        label, color = style_of(method)
        cells = {n: f"{keys.count(1)}/{len(keys)}, {fmean(keys):.0%}" for n, keys in curve.items()}
        print_line(label, 18, [cells.get(length, "") for length in distance])
        shift = 0.4 * (len(right) / 2 - index)  # so that lines at 100% do not hide one another
        shares = [100 * fmean(keys) + shift for keys in curve.values()]
        axes.plot([distance[length] for length in curve], shares, ".-", label=label, color=color)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="Distance to the key (tokens)", ylabel="Tokens of the key recalled, %")
    axes.xaxis.set_major_formatter("{x:g}")


def report(path: Path) -> None:
    measures = read_measures(path)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    axes = figure.subplots()
    (show_passkey if measures.shares else show_perplexity)(measures, axes)
    axes.axvline(measures.trained, color="#666666", linestyle=":", label="Trained length")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    for text in figure.legend(loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)
    figure.savefig(path.with_suffix(".png"), dpi=110)
    print(f"\nThe figures are in {path}, the plot in {path.with_suffix('.png')}.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        report(Path(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {sys.argv[1]}: {error}")

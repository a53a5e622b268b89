"""Turns the CSV of `llama perplexity` or `llama passkey` into a table, and a plot beside it.

Usage: python experiments/llama/plot.py perplexity.csv
"""

import io
import math
import sys
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from measures import Key, Measures, doublings, read_measures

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
    "window": ("Baseline: a window of L", "#000000"),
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


def show_perplexity(measures: Measures) -> Figure:
    print_perplexity(measures)
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    axes = figure.subplots()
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
    axes.axvline(measures.trained, color="#666666", linestyle=":", label="Trained length")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    for text in figure.legend(loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)
    return figure


def print_passkey(measures: Measures, lengths: list[int]) -> None:
    print("Whole keys recalled, and the share of their tokens:")
    print_line("Length", 26, list(map(str, lengths)))
    for method, keys in measures.keys.items():
        by_length = ([key.share for key in keys if key.length == length] for length in lengths)
        cells = [f"{s.count(1)}/{len(s)}, {fmean(s):.0%}" if s else "" for s in by_length]
        print_line(style_of(method)[0], 26, cells)


def whole_percent(keys: list[Key], length: int, depth: float) -> float:
    are_whole = [key.share == 1 for key in keys if (key.length, key.depth) == (length, depth)]
    return 100 * fmean(are_whole) if are_whole else math.nan


def show_passkey(measures: Measures) -> Figure:
    every = [key for keys in measures.keys.values() for key in keys]
    lengths, depths = sorted({key.length for key in every}), sorted({key.depth for key in every})
    print_passkey(measures, lengths)
    columns = min(len(measures.keys), 5)
    rows = math.ceil(len(measures.keys) / columns)
    figure = Figure(figsize=(1.6 + 2.2 * columns, 0.5 + 2.3 * rows), layout="constrained")
    for index, (method, keys) in enumerate(measures.keys.items()):
        axes = figure.add_subplot(rows, columns, index + 1, facecolor="#dddddd")
        grid = [[whole_percent(keys, length, depth) for length in lengths] for depth in depths]
        image = axes.imshow(grid, cmap="RdYlBu", vmin=0, vmax=100, aspect="auto")
        axes.set_title(style_of(method)[0], fontsize=10, parse_math=False)
        axes.set_xticks(range(len(lengths)), [f"{n / measures.trained:.3g} L" for n in lengths])
        axes.set_yticks(range(len(depths)), [f"{depth:.0%}" for depth in depths])
        axes.tick_params(labelsize=8, labelleft=index % columns == 0, length=0)
    figure.supxlabel(f"Length of the text, where L is {measures.trained}. Grey was not run.")
    figure.supylabel("Depth of the key")
    figure.colorbar(image, ax=figure.axes, label="Whole keys recalled, %", shrink=0.8)
    return figure


def report(path: Path) -> None:
    measures = read_measures(path)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    figure = (show_passkey if measures.keys else show_perplexity)(measures)
    figure.savefig(path.with_suffix(".png"), dpi=110)
    print(f"\nThe figures are in {path}, the plot in {path.with_suffix('.png')}.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        report(Path(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(f"error: {sys.argv[1]}: {error}")

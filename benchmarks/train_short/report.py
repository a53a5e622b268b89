"""Turns the CSV of `extrapolation` into Markdown tables over its seeds, and into a plot."""

import argparse
import csv
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator


@dataclass
class Series:
    """One encoding at one training length. Each measure has a value for each seed."""

    perplexity: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    speed: dict[str, float] = field(default_factory=dict)
    memory: dict[str, float] = field(default_factory=dict)


Results = dict[tuple[str, int], Series]


def read_results(path: Path) -> Results:
    results: Results = defaultdict(Series)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file, restval=""):
            series = results[row["encoding"], int(row["train_length"])]
            if row["perplexity"]:
                series.perplexity[int(row["eval_length"])].append(float(row["perplexity"]))
            series.speed[row["seed"]] = float(row["tokens_per_second"])
            series.memory[row["seed"]] = float(row["peak_memory_mib"])
    if not results:
        raise ValueError("it has no rows")
    return results


def eval_lengths(results: Results) -> list[int]:
    return sorted({length for series in results.values() for length in series.perplexity})


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] + ["---:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(cells) + " |")
    print()


def mean_and_deviation(values: list[float]) -> str:
    if not values:
        return ""
    mean = statistics.mean(values)
    digits = 2 if mean < 10 else 1
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{mean:.{digits}f}{deviation}"


def print_perplexity(results: Results) -> None:
    lengths = eval_lengths(results)
    rows = [
        [f"`{name}`", str(trained)]
        + [mean_and_deviation(series.perplexity.get(length, [])) for length in lengths]
        for (name, trained), series in results.items()
    ]
    print_table(["Encoding", "Trained at", *map(str, lengths)], rows)


def print_cost(results: Results) -> None:
    # A name with a plus is another encoding's model.
    models = {key: series for key, series in results.items() if "+" not in key[0]}
    last = list(models.values())[-1].speed
    rows = []
    for (name, trained), series in models.items():
        # Runs of one seed are close in time, so their ratio escapes the machine's drift.
        ratios = [series.speed[seed] / last[seed] for seed in series.speed.keys() & last.keys()]
        speed = f"{statistics.median(series.speed.values()):.0f}"
        ratio = f"{statistics.median(ratios):.2f}" if ratios else ""
        memory = f"{statistics.median(series.memory.values()):.1f}"
        rows.append([f"`{name}`", str(trained), speed, ratio, memory])
    print_table(["Encoding", "Trained at", "Tokens/s", "Speed over the last row", "Peak MiB"], rows)


def draw(axes: Axes, name: str, series: Series, color: str) -> None:
    lengths = list(series.perplexity)
    seeds = series.perplexity.values()
    means = [statistics.mean(v) for v in seeds]
    style = "x--" if name == "t5" else "o-"  # It would hide shaw.
    axes.plot(lengths, means, style, ms=4, color=color, label=name)
    lows, highs = [min(v) for v in seeds], [max(v) for v in seeds]
    axes.fill_between(lengths, lows, highs, color=color, alpha=0.15, linewidth=0)


def plot(results: Results, path: Path) -> None:
    lengths = eval_lengths(results)
    shortest = {name: series for (name, at), series in results.items() if at == lengths[0]}
    panels = {f"Trained on {lengths[0]} bytes": [name for name in shortest if "+" not in name]}
    if "rope" in shortest:
        variants = [name for name in shortest if name.split("+")[0] == "rope"]
        panels["The RoPE model, rescaled without fine-tuning"] = variants
    palette = ["#7f7f7f", "#000000", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#0072b2"]
    palette += ["#8c564b", "#56b4e9", "#6a3d9a", "#bcbd22", "#1b7837"]
    names = dict.fromkeys(name for panel in panels.values() for name in panel)
    colors = {name: palette[i % len(palette)] for i, name in enumerate(names)}

    figure = Figure(figsize=(5 * len(panels), 4), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        for name in panel:
            draw(axes, name, shortest[name], colors[name])
        axes.set(title=title, xlabel="Evaluation length, bytes", xscale="log", yscale="log")
        axes.set_xticks(lengths, map(str, lengths))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize=9, loc="upper left")
    low, high = row[0].get_ylim()
    ticks = [t for t in (1, 2, 3, 4, 5, 7, 10, 20, 30, 50, 100, 200, 500) if low <= t <= high]
    row[0].set_yticks(ticks, map(str, ticks))
    row[0].yaxis.set_minor_locator(NullLocator())
    row[0].set_ylabel("Held-out perplexity per byte (lower is better)")
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/extrapolation report", description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--plot", type=Path, metavar="PNG", help="also draw the plot")
    arguments = parser.parse_args()
    try:
        results = read_results(arguments.csv)
    except KeyError as column:
        sys.exit(f"error: {arguments.csv} has no comma-separated column {column}")
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"error: cannot read {arguments.csv}: {error}")
    print_perplexity(results)
    print_cost(results)
    if arguments.plot:
        try:
            plot(results, arguments.plot)
        except (OSError, ValueError) as error:
            sys.exit(f"error: cannot write {arguments.plot}: {error}")


if __name__ == "__main__":
    main()

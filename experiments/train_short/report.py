"""Turns the CSV of `extrapolation` into Markdown tables over its seeds, and into a plot."""

import argparse
import io
import math
import statistics
import sys
from collections.abc import Collection
from pathlib import Path

from series import Curve, Measure, Model, Results, measures_of, read_results


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] + ["---:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    print()


def mean_and_deviation(values: list[float], digits: int | None) -> str:
    if not values:
        return ""
    if not all(map(math.isfinite, values)):
        return str(sum(values))
    mean = statistics.mean(values)
    if digits is None:
        digits = 2 if mean < 10 else 1
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{mean:.{digits}f}{deviation}"


def row_start(model: Model) -> list[str]:
    return [f"`{model.encoding}`{model.remarks}", str(model.trained_at)]


def print_measure(measure: Measure) -> None:
    places = sorted({place for curve in measure.curves.values() for place in curve})

    def cells(curve: Curve) -> list[str]:
        digits = 0 if measure.is_share else None
        return [mean_and_deviation(curve.get(place, []), digits) for place in places]

    rows = [row_start(model) + cells(curve) for model, curve in measure.curves.items()]
    if measure.chance:
        rows.append(["Chance", "", *cells(measure.chance)])
    print(f"{measure.title} {measure.axis}:\n")
    print_table(["Encoding", "Trained at", *map(str, places)], rows)


def median(values: Collection[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f}" if values else ""


def print_cost(results: Results) -> None:
    models = {model: series for model, series in results.items() if model.is_own and series.speed}
    if not models:
        return
    own = list(models.values())
    rows = [
        [
            *row_start(model),
            median(series.speed.values(), 0),
            median(series.speed_over(own[-1]), 2),
            median(series.memory.values(), 1),
            median(own[0].speed_over(series), 2),
        ]
        for model, series in models.items()
    ]
    columns = ["Tokens/s", "Speed over the last row", "Peak MiB", "Time over the first row"]
    print_table(["Encoding", "Trained at", *columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/extrapolation report", description=__doc__)
    parser.add_argument("csv", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="also draw the plot")
    arguments = parser.parse_args()
    try:
        results = read_results(*arguments.csv)
    except ValueError as error:
        sys.exit(f"error: {error}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Markdown is UTF-8 in any locale.
    for measure in measures_of(results).values():
        print_measure(measure)
    print_cost(results)
    if arguments.plot:
        from plots import plot  # The tables need no matplotlib.

        try:
            plot(results, arguments.plot)
        except (OSError, ValueError) as error:
            sys.exit(f"error: cannot write {arguments.plot}: {error}")


if __name__ == "__main__":
    main()

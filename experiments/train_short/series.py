"""Reads the CSV of `extrapolation`, and gathers each measure over the seeds."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.csv_rows import Row, read_rows

NUMBERS = ["train_length", "eval_length", "seed"]
OPTIONAL = ["perplexity", "tokens_per_second", "peak_memory_mib", "first_loss", "final_loss"]
OPTIONAL += ["distance", "recall", "tuned_tokens", "late_perplexity", "accuracy", "chance"]

# A value for each seed, by the evaluation length or the key's distance.
Curve = dict[int, list[float]]


def curve() -> Curve:
    return defaultdict(list)


class Model(NamedTuple):
    encoding: str
    trained_at: int
    is_tuned: bool
    variant: str = "base"

    @property
    def is_own(self) -> bool:
        """Whether it was trained for this encoding. A name with a plus borrows another's model."""
        return "+" not in self.encoding and not self.is_tuned

    @property
    def remarks(self) -> str:
        variant = "" if self.variant == "base" else f", {self.variant}"
        return variant + (", fine-tuned" if self.is_tuned else "")


@dataclass
class Series:
    """Shares are in percent."""

    perplexity: Curve = field(default_factory=curve)
    late_perplexity: Curve = field(default_factory=curve)
    recall: Curve = field(default_factory=curve)
    accuracy: dict[str, Curve] = field(default_factory=lambda: defaultdict(curve))  # by task
    chance: dict[str, Curve] = field(default_factory=lambda: defaultdict(curve))
    speed: dict[int, float] = field(default_factory=dict)  # by seed
    memory: dict[int, float] = field(default_factory=dict)

    def speed_over(self, other: "Series") -> list[float]:
        """Runs of one seed are close in time, so their ratio escapes the machine's drift."""
        return [
            speed / other.speed[seed] for seed, speed in self.speed.items() if seed in other.speed
        ]


Results = dict[Model, Series]


def model_of(row: Row) -> Model:
    is_tuned = "tuned_tokens" in row.cells and row.whole("tuned_tokens") > 0
    variant = row.text("variant").casefold() if "variant" in row.cells else "base"
    return Model(row.text("encoding"), row.whole("train_length", least=1), is_tuned, variant)


def add_text_row(series: Series, row: Row, length: int, seed: int) -> None:
    if "perplexity" not in row.cells and row.has("tokens_per_second"):
        row.refuse("its header lacks the column 'perplexity'")
    if row.has("perplexity"):
        series.perplexity[length].append(row.perplexity())
    if row.has("late_perplexity"):
        series.late_perplexity[length].append(row.perplexity("late_perplexity"))
    if row.has("recall"):
        series.recall[row.whole("distance", least=1)].append(100 * row.number("recall", most=1))
    series.speed[seed] = row.number("tokens_per_second", least=1)
    series.memory[seed] = row.number("peak_memory_mib")


def add_task_row(series: Series, row: Row, length: int, task: str) -> None:
    if row.has("accuracy"):
        series.accuracy[task][length].append(100 * row.number("accuracy", most=1))
    if row.has("chance"):
        series.chance[task][length] = [100 * row.number("chance", most=1)]


def findings(row: Row) -> dict[str, str]:
    """Two runs of one model differ only in its cost, which is all that some rows hold."""
    is_cost = row.whole("eval_length") == row.whole("train_length") and not row.has("perplexity")
    varying = ["fingerprint"] + ([] if is_cost else ["tokens_per_second", "peak_memory_mib"])
    return {column: cell for column, cell in row.cells.items() if column not in varying}


def read_results(*paths: Path) -> Results:
    results: Results = defaultdict(Series)
    seen: dict[tuple[Model, str, int, int], tuple[Path, Row]] = {}
    for path in paths:
        try:
            for row in read_rows(path, "encoding", NUMBERS, OPTIONAL):
                model, length = model_of(row), row.whole("eval_length", least=1)
                seed = row.whole("seed")
                task = row.text("task").casefold() if "accuracy" in row.cells else ""
                source, first = seen.setdefault((model, task, length, seed), (path, row))
                if first is not row and findings(first) != findings(row):
                    place = f"line {first.line}" + ("" if source == path else f" of {source}")
                    row.refuse(f"{place} has other results for this model, length and seed")
                if first is row and task:
                    add_task_row(results[model], row, length, task)
                elif first is row:
                    add_text_row(results[model], row, length, seed)
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot read {path}: {error}") from error
    return results


class Measure(NamedTuple):
    """What one table or one panel of the plot shows."""

    title: str
    axis: str
    curves: dict[Model, Curve]
    is_share: bool = False
    chance: Curve | None = None


def measures_of(results: Results) -> dict[str, Measure]:
    def measure(name: str, title: str, axis: str, is_share: bool = False) -> Measure:
        curves = {model: getattr(series, name) for model, series in results.items()}
        return Measure(title, axis, {m: own for m, own in curves.items() if own}, is_share)

    measures = {
        "mean": measure("perplexity", "Perplexity", "in pieces of"),
        "late": measure("late_perplexity", "Perplexity", "from half this position up to it"),
        "key": measure("recall", "One key recalled, %", "at a distance of", is_share=True),
    }
    for task in dict.fromkeys(task for series in results.values() for task in series.accuracy):
        own = {model: series for model, series in results.items() if task in series.accuracy}
        curves = {model: series.accuracy[task] for model, series in own.items()}
        chance = {at: c for series in own.values() for at, c in series.chance[task].items()}
        title = f"{task.capitalize()}, % right"
        measures[f"task {task}"] = Measure(title, "at a length of", curves, True, chance)
    return {name: measure for name, measure in measures.items() if measure.curves}

"""Reads the CSV of `extrapolation`, and gathers each measure over the seeds."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.csv_rows import Row, read_rows

NUMBERS = ["train_length", "eval_length", "perplexity", "seed"]
NUMBERS += ["tokens_per_second", "peak_memory_mib"]
OPTIONAL = ["first_loss", "final_loss", "distance", "recall", "tuned_tokens"]

# A value for each seed, by the evaluation length or the key's distance.
Curve = dict[int, list[float]]


class Model(NamedTuple):
    encoding: str
    trained_at: int
    is_tuned: bool

    @property
    def is_own(self) -> bool:
        """Whether it was trained for this encoding. A name with a plus borrows another's model."""
        return "+" not in self.encoding and not self.is_tuned


@dataclass
class Series:
    perplexity: Curve = field(default_factory=lambda: defaultdict(list))
    recall: Curve = field(default_factory=lambda: defaultdict(list))  # in percent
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
    return Model(row.text("encoding"), row.whole("train_length", least=1), is_tuned)


def add_row(series: Series, row: Row, length: int, seed: int) -> None:
    if row.has("perplexity"):
        series.perplexity[length].append(row.perplexity())
    if row.has("recall"):
        series.recall[row.whole("distance", least=1)].append(100 * row.number("recall", most=1))
    series.speed[seed] = row.number("tokens_per_second", least=1)
    series.memory[seed] = row.number("peak_memory_mib")


def read_results(path: Path) -> Results:
    results: Results = defaultdict(Series)
    seen: dict[tuple[Model, int, int], Row] = {}
    for row in read_rows(path, "encoding", NUMBERS, OPTIONAL):
        model, length, seed = model_of(row), row.whole("eval_length", least=1), row.whole("seed")
        first = seen.setdefault((model, length, seed), row)
        if first is row:
            add_row(results[model], row, length, seed)
        elif first.cells != row.cells:
            row.refuse(f"line {first.line} has other results for this model, length and seed")
    return results

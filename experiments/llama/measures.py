"""Reads the CSV of `llama perplexity` or `llama passkey`, and gathers it by method."""

import math
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support.csv_rows import Row, read_rows

COLUMNS = ["begin", "end", "perplexity", "length", "distance", "key_tokens", "recalled_tokens"]
COLUMNS += ["depth", "trial"]


class Stretch(NamedTuple):
    begin: int
    end: int
    perplexity: float


class Key(NamedTuple):
    length: int
    depth: float
    distance: int
    share: float  # of its tokens that were recalled


class Measures(NamedTuple):
    """A file fills either `stretches` or `keys`."""

    trained: int
    stretches: dict[str, list[Stretch]]  # by method, end to end
    keys: dict[str, list[Key]]  # by method, in order of length and depth


def pooled(stretches: list[Stretch]) -> Stretch:
    losses = [math.log(stretch.perplexity) for stretch in stretches]
    mean = fmean(losses, [stretch.end - stretch.begin for stretch in stretches])
    return Stretch(stretches[0].begin, stretches[-1].end, math.exp(mean))


def doublings(stretches: list[Stretch], trained: int) -> list[Stretch]:
    """Pools the stretches into one for each doubling of the trained length."""
    groups = defaultdict(list)
    for stretch in stretches:
        groups[(stretch.begin // trained).bit_length()].append(stretch)
    return list(map(pooled, groups.values()))


def stretches_of(rows: list[Row]) -> list[Stretch]:
    stretches: list[Stretch] = []
    previous = None
    for row in sorted(rows, key=lambda row: row.whole("begin")):
        if row.cells == previous:
            continue
        previous, begin = row.cells, row.whole("begin")
        if stretches and begin != stretches[-1].end:
            row.refuse(f"it begins at {begin}, but the stretch before ends at {stretches[-1].end}")
        stretches.append(Stretch(begin, row.whole("end", least=begin + 1), row.perplexity()))
    return stretches


def key_of(row: Row) -> Key:
    tokens = row.whole("key_tokens", least=1)
    # Version 1 has one key in a text, at its start.
    depth = row.number("depth", most=1) if "depth" in row.cells else 0
    share = row.whole("recalled_tokens", most=tokens) / tokens
    return Key(row.whole("length"), depth, row.whole("distance", least=1), share)


def read_measures(path: Path) -> Measures:
    rows = read_rows(path, "method", ["trained_length"], COLUMNS)
    trained = rows[0].whole("trained_length", least=1)
    by_method = defaultdict(list)
    for row in rows:
        if row.whole("trained_length") != trained:
            row.refuse(f"its trained_length is not the {trained} of line {rows[0].line}")
        by_method[row.text("method")].append(row)
    if "perplexity" in rows[0].cells:
        stretches = {method: stretches_of(own) for method, own in by_method.items()}
        return Measures(trained, stretches, {})
    keys = {method: sorted(map(key_of, own)) for method, own in by_method.items()}
    return Measures(trained, {}, keys)

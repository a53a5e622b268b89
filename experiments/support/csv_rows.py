"""Reads an experiment's CSV file, as it was written or as a spreadsheet has saved it again."""

import csv
import io
import math
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

DELIMITERS = ",;\t|"
MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "null", "none"}
NOT_FINITE = re.compile(r"[+-]?nan|\+?inf(inity)?", re.IGNORECASE)
TOTAL = re.compile(r"(.* )?(sub)?totals?( .*|:)?", re.IGNORECASE)
STATISTIC = re.compile(r"(sum|mean|average|avg|median|min|max|count|all|overall):?", re.IGNORECASE)
# A number with each decimal mark. The other mark, a space or an apostrophe may group its digits.
NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}' ]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}


def parse_number(text: str, decimal_mark: str) -> float | None:
    if not NUMBER[decimal_mark].fullmatch(text):
        return None
    ungrouped = re.sub(rf"[^\deE+\-{decimal_mark}]", "", text)
    return float(ungrouped.replace(",", "."))


@dataclass
class Row:
    """A line's cells by column. A cell that is not what was asked for raises ValueError."""

    line: int
    cells: dict[str, str]
    decimal_marks: str = ".,"  # Those that the file may be using.

    def refuse(self, cause: str) -> NoReturn:
        raise ValueError(f"line {self.line}: {cause}")

    def has(self, column: str) -> bool:
        return self.cells.get(column, "").lower() not in MISSING

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            self.refuse(f"it has no {column}")
        return self.cells[column]

    def readings(self, column: str) -> set[float]:
        """Each value that the cell could mean."""
        cell = self.cells.get(column, "")
        values = (parse_number(cell.removesuffix("%").strip(), mark) for mark in self.decimal_marks)
        return {value for value in values if value is not None}

    def number(self, column: str, least: float = 0, most: float = math.inf) -> float:
        cell, values = self.text(column), self.readings(column)
        if len(values) > 1:
            self.refuse(f"{column} {cell!r} has two readings: save it without grouping its digits")
        if not values or (cell.endswith("%") and most != 1):
            marks = " or ".join(map(repr, self.decimal_marks))
            self.refuse(f"{column} {cell!r} is not a number with the decimal mark {marks}")
        value = values.pop() / (100 if cell.endswith("%") else 1)
        if not (least <= value <= most and math.isfinite(value)):
            limits = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            self.refuse(f"{column} is {cell}, but must be finite and {limits}")
        return value

    def whole(self, column: str, least: int = 0, most: int = 2**53) -> int:
        value = self.number(column, least, most)
        if not value.is_integer():
            self.refuse(f"{column} is {self.cells[column]}, but must be a whole number")
        return int(value)

    def perplexity(self, column: str = "perplexity") -> float:
        """A model that has diverged has a perplexity of NaN or infinity, which is a result too."""
        cell = self.text(column)
        return float(cell) if NOT_FINITE.fullmatch(cell) else self.number(column, least=1)


def records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # Files that were joined have a byte-order mark at the start of each.
            yield line, [" ".join(cell.replace("\ufeff", "").split()) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}") from error


def column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[ -]", "_", cell.lower().strip('# "')) for cell in cells]


def find_delimiter(text: str, label: str) -> str:
    """The delimiter of the first line that has `label` as one of several columns."""
    for line in text.split("\n"):
        for delimiter in DELIMITERS:
            if delimiter in line and label in column_names(line.split(delimiter)):
                return delimiter
    raise ValueError(f"it has no header with the column {label!r}")


def leave_out(path: Path, line: int, reason: str) -> None:
    print(f"note: line {line} of {path} is left out, as {reason}", file=sys.stderr)


def is_remark(filled: list[str]) -> bool:
    is_sentence = len(filled) == 1 and " " in filled[0]
    return is_sentence or filled[0].startswith("#") or not re.search(r"\d", "".join(filled))


def rows_under_headers(path: Path, text: str, label: str, needed: Collection[str]) -> Iterator[Row]:
    header: list[str] = []
    for line, cells in records(text, find_delimiter(text, label)):
        names, filled = column_names(cells), [cell for cell in cells if cell]
        if label in names and len(filled) > 1:
            header = names
            for name, count in Counter(filter(None, header)).items():
                if count > 1:
                    raise ValueError(f"line {line}: the header has the column {name!r} twice")
            if absent := [name for name in needed if name not in header]:
                raise ValueError(f"line {line}: the header lacks the column {absent[0]!r}")
        elif not header or not filled:
            continue
        elif is_remark(filled):
            leave_out(path, line, "it holds no result")
        elif any(cells[len(header) :]):
            raise ValueError(f"line {line}: it has {len(cells)} cells for {len(header)} columns")
        else:
            yield Row(line, dict(zip(header, cells, strict=False)))


def settle_decimal_mark(rows: list[Row], columns: Collection[str], usual: str) -> None:
    """A cell such as 4,5 or 0.125 shows how to read the file's 1,024 or 4.125."""
    cells = (row.cells.get(column, "").rstrip("% ") for row in rows for column in columns)
    fitting = ("".join(mark for mark in ".," if NUMBER[mark].fullmatch(cell)) for cell in cells)
    marks = next((marks for marks in fitting if len(marks) == 1), usual)
    for row in rows:
        row.decimal_marks = marks


def settle_spellings(rows: list[Row], label: str) -> None:
    """A name that was typed again as "Rope" or "rope." takes its most frequent spelling."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(row.text(label) for row in rows).most_common():
        spellings.setdefault(name.casefold().rstrip("."), name)
    for row in rows:
        row.cells[label] = spellings[row.text(label).casefold().rstrip(".")]


def is_sum_of(last: Row, others: list[Row], columns: Collection[str]) -> bool:
    filled = [column for column in columns if last.readings(column)]
    return min(len(others), len(filled)) > 1 and all(
        math.isclose(
            max(last.readings(column)),
            sum(max(row.readings(column), default=0) for row in others),
            rel_tol=1e-4,
        )
        for column in filled
    )


def read_rows(
    path: Path, label: str, numbers: Collection[str], optional: Collection[str] = ()
) -> list[Row]:
    """The results, each named in the column `label`, without titles, remarks and totals.

    `numbers` are the numeric columns that the file must have, and `optional` those that it may.
    """
    try:
        text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8, so save it as 'CSV UTF-8' ({error})") from error
    if "\0" in text:
        raise ValueError("it holds NUL bytes, so save it as 'CSV UTF-8'")
    rows = list(rows_under_headers(path, text, label, numbers))
    columns = [*numbers, *optional]
    settle_decimal_mark(rows, columns, usual="." if find_delimiter(text, label) == "," else ".,")

    results: list[Row] = []
    counts = Counter(row.cells.get(label, "") for row in rows)
    for row in rows:
        # A user's encoding may be called "mean", but then it has more rows than one.
        name = row.cells.get(label, "")
        title = name or next(filter(None, row.cells.values()), "")
        is_statistic = (not name or counts[name] == 1) and STATISTIC.fullmatch(title)
        is_last = row is rows[-1] and counts[name] == 1
        if TOTAL.fullmatch(title) or is_statistic or (is_last and is_sum_of(row, results, columns)):
            leave_out(path, row.line, "it sums up other rows")
        else:
            results.append(row)
    if not results:
        raise ValueError("it has no rows")
    settle_spellings(results, label)
    return results

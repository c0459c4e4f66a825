"""The parts that a report's sections, and the output of commands, are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, Self

Record = dict[str, Any]
# Of text. The first row is the header.
Rows = list[list[str]]


class Label(str):
    """A row's name, which brings the settings that it stands for into a CSV file as columns."""

    columns: Record

    def __new__(cls, text: str, columns: Record) -> Self:
        label = super().__new__(cls, text)
        label.columns = columns
        return label


class Worded(str):
    """A cell that a page shows in `words`. Commands and CSV files keep the short form, which programs read."""

    words: str

    def __new__(cls, text: str, words: str) -> Self:
        cell = super().__new__(cls, text)
        cell.words = words
        return cell


@dataclass
class Table:
    name: str
    """Of its CSV file."""

    title: str
    rows: Rows
    note: str = ""
    labels: int = 1
    """So many columns, from the left, are names and not numbers."""

    shown: bool = True
    """If not, it is only a CSV file."""


@dataclass
class Picture:
    name: str
    """Of its PDF and PNG files."""

    title: str
    figure: Any
    """A matplotlib figure, or the path of a PNG file."""


Block = Table | Picture | str


def spread(values: Sequence[float], digits: int = 3) -> str:
    """The mean and, over several seeds, the sample standard deviation."""
    if not values:
        return ""
    return f"{fmean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def over_seeds(results: Sequence[Record], keys: Iterable[str]) -> list[str]:
    return [spread([found[key] for found in results if key in found]) for key in keys]


def stacked(tables: Iterable[tuple[str, Rows]]) -> Rows:
    """Several runs' tables as one, with a first column for the run. Columns are matched by name."""
    named = [(label, dict(zip(rows[0], row, strict=True))) for label, rows in tables for row in rows[1:]]
    columns = distinct(name for _, row in named for name in row)
    return [["run", *columns], *([label, *(row.get(name, "") for name in columns)] for label, row in named)]


def distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(values))


def text_rows(records: Sequence[Record], rounded: bool = True) -> Rows:
    """A column that is empty in every row is left out of a rounded table."""

    def text(value: Any) -> str:
        return "" if value is None else f"{value:.4g}" if rounded and isinstance(value, float) else str(value)

    columns = distinct(name for row in records for name, value in row.items() if value is not None or not rounded)
    return [columns, *([text(row.get(name)) for name in columns] for row in records)]


def share_text(measured: Record) -> str:
    return f"{measured['share']:.3f} ({measured['low']:.3f} to {measured['high']:.3f})" if measured["n"] else ""

"""The parts that a report's sections, and the output of commands, are made of."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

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


class Numbers(str):
    """A cell such as `0.468 ± 0.088`. In a CSV file each of its `numbers` has a column, which its key names."""

    numbers: Record

    def __new__(cls, text: str, numbers: Record) -> Self:
        cell = super().__new__(cls, text)
        cell.numbers = numbers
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


class Shaded(NamedTuple):
    """A part of a passage."""

    text: str
    value: float
    """From -1 to 1. Its sign gives the colour, and its size the depth."""

    hint: str
    """What a reader sees on pointing at it."""

    is_marked: bool
    """If so, it is underlined, and its value follows it."""


class Passage(NamedTuple):
    title: str
    before: str
    parts: list[Shaded]
    after: str
    """This and `before` are text that is not shaded."""

    curve: list[Record]
    """A `share` with its `low` and `high`, from before the first part and from after each."""


@dataclass
class Passages:
    """Texts for a page, each under a curve that runs along its parts."""

    title: str
    passages: list[Passage]
    measure: str
    """What the curves show."""

    note: str = ""


Block = Table | Picture | Passages | str


def spread(values: Sequence[float], digits: int = 3) -> str:
    """The mean and, over several seeds, the sample standard deviation."""
    if not values:
        return ""
    numbers = {"": fmean(values)} | ({"std": stdev(values)} if len(values) > 1 else {})
    return Numbers(" ± ".join(f"{number:.{digits}f}" for number in numbers.values()), numbers)


def each_seed(values: Mapping[Any, str]) -> str:
    """A cell with one value for each seed."""
    text = " / ".join(values.values())
    return Numbers(text, {f"seed {seed}": value for seed, value in values.items()}) if len(values) > 1 else text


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
    if not measured["n"]:
        return ""
    share, low, high = measured["share"], measured["low"], measured["high"]
    return Numbers(f"{share:.3f} ({low:.3f} to {high:.3f})", {"": share, "low": low, "high": high})

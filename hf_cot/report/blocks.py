"""The parts that a report's sections are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from matplotlib.figure import Figure

from hf_cot.report.tables import Rows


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
    figure: Figure


Block = Table | Picture | str


def spread(values: Sequence[float], digits: int = 3) -> str:
    """The mean and, over several seeds, the sample standard deviation."""
    if not values:
        return ""
    return f"{fmean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def stacked(tables: Iterable[tuple[str, Rows]]) -> Rows:
    """Several runs' tables as one, with a first column for the run. Columns are matched by name."""
    named = [(label, dict(zip(rows[0], row, strict=True))) for label, rows in tables for row in rows[1:]]
    columns = distinct(name for _, row in named for name in row)
    return [["run", *columns], *([label, *(row.get(name, "") for name in columns)] for label, row in named)]


def distinct(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(values))

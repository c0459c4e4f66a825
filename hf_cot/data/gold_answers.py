"""Answers in a user's file that cannot be taken as they stand. The builders and `hf-cot score` share these checks."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.data.tables import SemicolonRow
from hf_cot.errors import HfCotError
from hf_cot.tasks import Task
from hf_cot.tasks.base import Chain
from hf_cot.tasks.math import is_matchable
from hf_cot.tasks.math_numbers import number_value

# What pandas and Python write for an empty cell.
EMPTY = re.compile(r"#?[Nn]/[Aa]|NA|<NA>|[Nn]a[Nn]|None|null|NULL")
MISSING = "the answer marks a missing value"
MISREAD = "rows_whose_own_chain_scores_as_wrong"

_NO_VALUE = re.compile(
    r"(?i)not[ _-]?(?:found|available|given|applicable)|no[ _-]?answer|proof|unknown|missing|tbd|todo"
    r"|n\.a\.?|[-?\u2013—]+"
)
_LOCAL_NUMBER = re.compile(
    r"[-+−]?[$€£]? ?(?:[\d. \xa0\u202f]*\d,\d+(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:\.\d{3})+)\s?[%€]?"
)
_DECIMAL_COMMA = re.compile(r"-?\d[\d.]*,\d+")
_SPREADSHEET_DATE = re.compile(r"\d{1,2}[-. ] ?[A-Z][a-z]{2}|[A-Z][a-z]{2}[- ]\d\d|\d{4}-\d\d-\d\d(?: 00:00:00)?")
_ROUNDED = re.compile(r"-?\d\.\d{1,5}E\+(?:1[1-9]|[2-9]\d)")
_NAMED_ROWS = 3


def marks_missing(answer: str) -> bool:
    """Whether a maths answer only says that there is none, as `notfound` and `proof` do in NuminaMath."""
    return bool(EMPTY.fullmatch(answer) or _NO_VALUE.fullmatch(answer))


def check_separators(place: str, row: Any, column: str | None) -> None:
    """Spreadsheets separate cells by semicolons in the countries where 1,250 is a decimal and 1.250 is not."""
    if column and isinstance(row, SemicolonRow) and _LOCAL_NUMBER.fullmatch(cell := row[column].strip()):
        raise HfCotError(
            f"{place} has the answer {cell!r:.40} in a table with semicolons, where a comma may be a decimal comma and "
            "a point may part thousands. Save the table with commas between its cells, and write decimals with a point."
        )


def _warning(found: Sequence[tuple[str, str]], total: int, what: str, fault: str) -> str:
    place, answer = found[0]
    return f"{len(found):,} of {total:,} {what} {fault} The first is {answer!r:.60}, in {place}."


def gold_warnings(answers: Sequence[tuple[str, str]], what: str = "gold answers") -> Iterator[str]:
    """For maths answers, each with its place."""
    others = [(place, answer) for place, answer in answers if not answer.isdecimal()]
    faults: dict[str, Callable[[str], Any]] = {
        "would score as wrong if a model wrote them word for word. Write each as one value.": (
            lambda answer: not is_matchable(answer)
        ),
        "look like 12,5 and are read as lists. If those are decimal commas, write points.": (
            lambda answer: _DECIMAL_COMMA.fullmatch(answer) and number_value(answer) is None
        ),
        "look like dates, which a spreadsheet makes of 1/2. Format the column as text.": _SPREADSHEET_DATE.fullmatch,
        "look like long numbers that a spreadsheet has rounded. Format the column as text.": _ROUNDED.fullmatch,
        "are bare words, which may only mark a missing value. Remove such rows.": (
            lambda answer: 2 * len(others) < len(answers) and re.fullmatch(r"[A-Za-z][A-Za-z_ ]{3,}", answer)
        ),
    }
    for fault, applies in faults.items():
        if found := [(place, answer) for place, answer in others if applies(answer)]:
            yield _warning(found, len(answers), what, fault)


def scores_own_chain(task: Task, row: Chain, style: str) -> bool:
    answer = task.read(task.write(row, "cot", style)[1], style).answer
    return bool(answer and task.is_right(answer, row))


def misread_notes(places: Sequence[str]) -> Iterable[str]:
    if places:
        yield (
            f"Warning: {len(places):,} rows would score as wrong if a model wrote them word for word: a step reads as "
            f"the answer or as a new question, or the task misreads the answer. See {'; '.join(places[:_NAMED_ROWS])}."
        )


def with_misread_counted(data: ChainDataset) -> ChainDataset:
    """For a builder whose rows have no place of their own in its source."""
    task, style = data.task, data.style
    rows = (row for table in data.splits.values() for batch in row_batches(table) for row in batch)
    misread = [f"{row['question']!r:.60}" for row in rows if not scores_own_chain(task, row, style)]
    return replace(data, counts=data.counts | {MISREAD: len(misread)}, notes=(*data.notes, *misread_notes(misread)))

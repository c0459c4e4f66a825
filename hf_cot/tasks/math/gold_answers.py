"""Answers in a user's file that cannot be taken as they stand. The builders and `hf-cot score` share these checks."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hf_cot.core.errors import HfCotError
from hf_cot.data.tables import SemicolonRow
from hf_cot.tasks.math import is_matchable
from hf_cot.tasks.math.numbers import number_value

# What pandas and Python write for an empty cell.
EMPTY = re.compile(r"#?[Nn]/[Aa]|NA|<NA>|[Nn]a[Nn]|None|null|NULL")
MISSING = "the answer marks a missing value"

_NO_VALUE = re.compile(
    r"(?i)not[ _-]?(?:found|available|given|applicable)|no[ _-]?answer|proof|unknown|missing|tbd|todo"
    r"|n\.a\.?|[-?\u2013—]+"
)
_LOCAL_NUMBER = re.compile(
    r"[-+−]?[$€£]? ?(?:[\d. \xa0\u202f]*\d,\d+(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:\.\d{3})+)\s?[%€]?"
)
_DECIMAL_COMMA = re.compile(r"-?\d[\d.]*,\d+")
SPREADSHEET_DATE = re.compile(r"\d{1,2}[-. ] ?[A-Z][a-z]{2}|[A-Z][a-z]{2}[- ]\d\d|\d{4}-\d\d-\d\d(?: 00:00:00)?")
_ROUNDED = re.compile(r"-?\d\.\d{1,5}E\+(?:1[1-9]|[2-9]\d)")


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
        "look like dates, which a spreadsheet makes of 1/2. Format the column as text.": SPREADSHEET_DATE.fullmatch,
        "look like long numbers that a spreadsheet has rounded. Format the column as text.": _ROUNDED.fullmatch,
        "are bare words, which may only mark a missing value. Remove such rows.": (
            lambda answer: 2 * len(others) < len(answers) and re.fullmatch(r"[A-Za-z][A-Za-z_ ]{3,}", answer)
        ),
    }
    for fault, applies in faults.items():
        if found := [(place, answer) for place, answer in others if applies(answer)]:
            yield _warning(found, len(answers), what, fault)

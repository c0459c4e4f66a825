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
_MONTH = "(?:Jan|Feb|M[aä]r|Mrz|Apr|Ma[yi]|Jun|Jul|Aug|Sep|O[ck]t|Nov|De[cz])"
_AMOUNT = r"[$€£]?\d[\d,]*(?:\.\d+)?"
# What a spreadsheet makes of 1/2, of 3:4, of a long number and of a negative one, and how each is put right.
_DAMAGE = {
    "a date or a time. Format the column as text, and type the answer again": re.compile(
        rf"\d{{1,2}}[-. ] ?{_MONTH}(?:[- ]\d{{2,4}})?|{_MONTH}[- ]\d\d|\d{{4}}-\d\d-\d\d(?:[ T]00:00:00)?"
        r"|\d{1,2}([/.])\d{1,2}\1(?:19|20)\d\d|0\d:\d\d:00|\d{1,2}:\d\d:00 [AP]M"
    ),
    "a rounded number. Format the column as text, and type the answer again": re.compile(
        r"-?\d\.\d{1,5}E\+(?:1[1-9]|[2-9]\d)"
    ),
    "a negative amount in an accountant's format. Write it with a minus sign in front": re.compile(
        r"[$€£]? ?\([$€£]?\d+(?:\.\d+)?\)|(?:[$€£] ?\(|\([$€£])[\d,.]+\)|"
        rf"{_AMOUNT}-"
    ),
}


def marks_missing(answer: str) -> bool:
    """Whether a maths answer only says that there is none, as `notfound` and `proof` do in NuminaMath."""
    return bool(EMPTY.fullmatch(answer) or _NO_VALUE.fullmatch(answer))


def damage(answer: str) -> str | None:
    """What a spreadsheet seems to have done to a maths answer, if anything."""
    found = (kind for kind, form in _DAMAGE.items() if form.fullmatch(answer))
    return next((f"a spreadsheet seems to have damaged the answer, which reads as {kind}" for kind in found), None)


def check_separators(place: str, row: Any, answer: str) -> None:
    """Spreadsheets separate cells by semicolons in the countries where 1,250 is a decimal and 1.250 is not."""
    if isinstance(row, SemicolonRow) and _LOCAL_NUMBER.fullmatch(answer):
        raise HfCotError(
            f"{place} has the answer {answer!r:.40} in a table with semicolons, where a comma may be a decimal comma "
            "and a point may part thousands. Save the table with commas between its cells, and decimals with a point."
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
        "are bare words, which may only mark a missing value. Remove such rows.": (
            lambda answer: 2 * len(others) < len(answers) and re.fullmatch(r"[A-Za-z][A-Za-z_ ]{3,}", answer)
        ),
    }
    for fault, applies in faults.items():
        if found := [(place, answer) for place, answer in others if applies(answer)]:
            yield _warning(found, len(answers), what, fault)

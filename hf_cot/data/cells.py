"""The values in a user's rows, whatever types their file gave them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from hf_cot.core.errors import HfCotError

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# What a spreadsheet saves for a formula that failed. It takes a text that starts with `=` or `-` for one too.
_SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|[A-ZÄÑ¡¿]{3,12}[!?]|ERROR!?)|Err:\d{3}|#{7,}")
SPOILT = "a cell holds a spreadsheet's error"
TOTALS = "it is a row of totals"
_LIST_IN_A_CELL = re.compile(r"""\[\s*(?:(?:["'{]|np\.str_).*)?\]|\{\s*["'].*\}""", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# An item of a list, and the space after it if no comma parts it from the next.
_ITEM = re.compile(rf"(?:np\.str_\(({_QUOTED})\)|({_QUOTED}|\}}))(\s*+(?=['\"{{]))?")

# Where a row is, in words for a message, and the row.
Located = tuple[str, Any]


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Final Answer` and `final_answer` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def as_object(place: str, row: Any) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise HfCotError(f"{place} is not an object with columns. Give one object a line, or one array of them.")
    if len(set(map(column_key, row))) < len(row):
        raise HfCotError(f"{place} has a column twice, in another case or spacing ({', '.join(row):.300}). Keep one.")
    return row


def cell(row: Any, column: str, default: Any = None) -> Any:
    """The value in a column, which may be a path into objects and lists, as `choices.0.text` is."""
    if isinstance(row, dict) and column in row:
        return row[column]
    if isinstance(row, dict | list):
        key = column_key(column)
        for name, value in row.items() if isinstance(row, dict) else enumerate(row):
            if key == (own := column_key(str(name))):
                return value
            if key.startswith(f"{own}.") and (found := cell(unpacked(value), key[len(own) + 1 :], ...)) is not ...:
                return found
    return default


def has_column(row: Any, column: str) -> bool:
    return cell(row, column, ...) is not ...


def as_text(place: str, column: str, value: Any) -> str:
    """One value, or a list of one, as text with no space at either end. A missing value is empty."""
    if isinstance(value, list) and len(value) < 2:
        value = next(iter(value), None)
    if isinstance(value, str):
        if not value.isascii() and _HALF_CHARACTER.search(value):
            raise HfCotError(f"{place} has half a character in `{column}`. Fix or remove the row.")
        return value.replace("\r\n", "\n").strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict | list | bytes):
        part = next(iter(value), "") if isinstance(value, dict) else 0
        raise HfCotError(
            f"{place} has {value!r:.60} in `{column}`, where one text or number belongs. Fix the row, or name a part "
            f"of the column, as in `{column}.{part}`."
        )
    # pandas turns whole numbers into floats in a column that has gaps.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def spreadsheet_error(values: Iterable[Any]) -> str | None:
    texts = (value.strip() for value in values if isinstance(value, str) and len(value) < 300)
    return next(filter(_SPREADSHEET_ERROR.fullmatch, texts), None)


def is_total(question: str) -> bool:
    return len(question) < 15 and bool(re.fullmatch(r"(?i)(grand )?(totals?|sum|average|mean):?", question))


def unpacked(value: Any) -> Any:
    """A list or an object that a CSV cell holds as text: JSON, or Python's or NumPy's notation as pandas writes it."""
    if isinstance(value, str) and _LIST_IN_A_CELL.fullmatch(value := value.strip()):
        # NumPy writes no commas, and Python would join the strings.
        listed = _ITEM.sub(lambda item: (item[1] or item[2]) + ("" if item[3] is None else ","), value)
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
                warnings.simplefilter("error")
                return items if isinstance(items := parse(listed), list | dict) else value
    return value


def as_list(value: Any) -> Any:
    """The list that a text spells. Any other value stays as it is."""
    return items if isinstance(items := unpacked(value), list) else value

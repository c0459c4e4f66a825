"""The values in a user's rows, whatever types their file gave them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from hf_cot.core.errors import HfCotError

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# What a spreadsheet saves for a formula that failed. It takes a text that starts with `=` or `-` for one too.
_SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|[A-ZÄÑ¡¿]{3,12}[!?]|ERROR!?)|Err:\d{3}|#{7,}")
SPOILT = "a cell holds a spreadsheet's error"
TOTALS = "it is a row of totals"
_LIST_IN_A_CELL = re.compile(r"""\[\s*(?:(?:["'{]|np\.str_).*)?\]""", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# An item of a list, and the space after it if no comma parts it from the next.
_ITEM = re.compile(rf"(?:np\.str_\(({_QUOTED})\)|({_QUOTED}|\}}))(\s*+(?=['\"{{]))?")
_PROSE = re.compile(r"[^\W\d]{2}\S* \S+ \S+ \S|[^\W\d]{2} [^.?!]{1,40}[.?!]|[\u3040-\u9fff]{5}")


def column_key(name: str) -> str:
    """`Final Answer` and `final_answer` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def as_text(place: str, column: str, value: Any) -> str:
    """One value as text, with no space at either end. A missing value is empty."""
    if isinstance(value, str):
        if not value.isascii() and _HALF_CHARACTER.search(value):
            raise HfCotError(f"{place} has half a character in `{column}`. Fix or remove the row.")
        return value.replace("\r\n", "\n").strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict | list | bytes):
        raise HfCotError(f"{place} has {value!r:.60} in `{column}`, where one text or number belongs. Fix the row.")
    # pandas turns whole numbers into floats in a column that has gaps.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def spreadsheet_error(values: Iterable[Any]) -> str | None:
    texts = (value.strip() for value in values if isinstance(value, str) and len(value) < 300)
    return next(filter(_SPREADSHEET_ERROR.fullmatch, texts), None)


def is_total(question: str) -> bool:
    return len(question) < 15 and bool(re.fullmatch(r"(?i)(grand )?(totals?|sum|average|mean):?", question))


def unpacked(value: Any) -> Any:
    """A list that a CSV cell holds as text: JSON, or Python's or NumPy's notation as pandas writes it."""
    if isinstance(value, str) and _LIST_IN_A_CELL.fullmatch(value := value.strip()):
        # NumPy writes no commas, and Python would join the strings.
        listed = _ITEM.sub(lambda item: (item[1] or item[2]) + ("" if item[3] is None else ","), value)
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
                warnings.simplefilter("error")
                return items if isinstance(items := parse(listed), list) else value
    return value


def unused_text_notes(source: str, rows: Iterable[dict[str, Any]], used: Collection[str], fix: str) -> list[str]:
    """A column of sentences that nothing reads may be half of the problem, as SVAMP's `Body` is."""
    keys = set(map(column_key, used))
    cells = (cell for row in rows for cell in row.items() if isinstance(cell[1], str | list))
    unused = dict.fromkeys(name for name, value in cells if column_key(name) not in keys and _PROSE.search(str(value)))
    names = ", ".join(f"`{name}`" for name in unused)
    return [f"Warning: {source} has text in {names:.300}, which is not used. {fix}"] if unused else []

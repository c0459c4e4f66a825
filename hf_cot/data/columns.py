"""The values in a user's rows, whatever types their file gave them."""

import math
import re
from typing import Any

from hf_cot.errors import HfCotError

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def column_key(name: str) -> str:
    """`Final Answer` and `final_answer` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def as_text(place: str, column: str, value: Any) -> str:
    """One value as text, with no space at either end. A missing value is empty."""
    if isinstance(value, str):
        if not value.isascii() and _HALF_CHARACTER.search(value):
            raise HfCotError(f"{place} has half a character in `{column}`. Mend or remove the row.")
        return value.replace("\r\n", "\n").strip()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict | list | bytes):
        raise HfCotError(f"{place} has {value!r:.60} in `{column}`, where one text or number belongs. Mend the row.")
    # pandas turns whole numbers into floats in a column that has gaps.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

"""CSV files that a spreadsheet opens, in which text stays text."""

import re
from pathlib import Path
from typing import Any

NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?(e[+-]?\d+)?")
# Excel needs the mark at the start of a file to read UTF-8.
ENCODING = "utf-8-sig"
# Excel carries the rest of a cell of over 32,767 UTF-16 units into the next line.
_LONGEST_CELL = 16_000


def inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(text) else text


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return inert(value if len(value) <= _LONGEST_CELL else f"{value[:_LONGEST_CELL]}…")


def write_frame(frame: Any, path: Path) -> Path:
    """A pandas DataFrame, without its index."""
    texts = frame.columns[[kind.kind in "OU" for kind in frame.dtypes]]
    safe = frame.copy()
    for name in texts:
        safe[name] = frame[name].map(_cell)
    safe.rename(columns=_cell).to_csv(path, index=False, encoding=ENCODING, lineterminator="\r\n")
    return path

"""Versioned JSON records, and writes that a crash cannot leave half done."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require


def write_bytes(path: Path, content: bytes) -> None:
    """Replace the file in one step: a reader sees the old content or the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def _parsed(text: bytes, path: Path, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        place = f"{path}, line {line}" if line else path
        raise HfCotError(f"{place} is damaged ({error}). Restore it from a copy, or use another folder.") from None


def read_json(path: Path) -> Any:
    return _parsed(path.read_bytes(), path)


def read_json_lines(path: Path) -> list[Any]:
    with path.open("rb") as file:
        return [_parsed(line, path, number) for number, line in enumerate(file, 1) if line.strip()]


def read_record(path: Path, newest_version: int) -> dict[str, Any]:
    """Read a JSON object with a `format_version`, and refuse one that a later release wrote."""
    record = read_json(path)
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise HfCotError(f"{path} has no format version. Restore it from a copy, or use another folder.")
    require(
        version <= newest_version,
        f"{path} has format version {version}, and this hf_cot reads up to {newest_version}. Upgrade hf_cot.",
    )
    return record

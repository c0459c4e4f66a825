"""Versioned JSON records, and writes that a crash cannot leave half done."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hf_cot.errors import HfCotError, require


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step: a reader sees the old text or the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise HfCotError(f"{path} is damaged ({error}). Restore it from a copy, or use another folder.") from None


def read_json_lines(path: Path) -> list[Any]:
    with path.open(encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file]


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


def visible_entries(folder: Path) -> list[str]:
    """Names in an output folder that count as somebody's work. Hidden files (.git, locks) do not."""
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file. Name a folder to write to.")
    return sorted(path.name for path in folder.glob("*") if not path.name.startswith("."))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".hf_cot.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise HfCotError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        yield
    finally:
        lock.release()

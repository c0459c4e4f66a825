"""Where a run's analyses are kept. One replaces only an earlier one with the same options."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hf_cot.errors import HfCotError
from hf_cot.files import read_record, write_json
from hf_cot.folders import replacing
from hf_cot.runs import ANALYSES, Run, result_folders

FORMAT_VERSION = 1
NAMES = ("circuit", "bounds", "blame", "mask")

Record = dict[str, Any]


def saved_record(path: Path) -> Record | None:
    return read_record(path, FORMAT_VERSION) if path.is_file() else None


def figure_files(names: list[str]) -> list[str]:
    return [f"{name}.{kind}" for name in names for kind in ("png", "pdf")]


def analysis_files(folder: Path, name: str) -> list[str]:
    """The figures that a saved analysis drew, and last its record."""
    splits: list[str] = []
    with suppress(HfCotError):
        splits += (saved_record(folder / f"{name}.json") or {}).get("splits", ()) if name == "circuit" else ()
    return [*figure_files([f"{name}-{split}" for split in splits]), f"{name}.json"]


def place_for(usual: Path, name: str, record: Record) -> Path:
    """The usual folder for the first result, and one named by its `options` for a result that would replace another."""
    digest = hashlib.sha256(json.dumps(record["options"], sort_keys=True).encode()).hexdigest()[:8]
    apart, earlier = usual.with_name(f"{usual.name}-{digest}"), saved_record(usual / f"{name}.json")
    if (apart / f"{name}.json").exists():
        return apart
    # The first release recorded no options, so one of its results is replaced only by the very same.
    is_same = earlier is None or earlier.get("options") == record["options"]
    return usual if is_same or record == {"options": record["options"], **(earlier or {})} else apart


@contextmanager
def saving(folder: Path, name: str, record: Record) -> Iterator[Path]:
    """Gives a folder for the figures that go with the record."""
    with replacing(folder, analysis_files(folder, name), f"{name}.json") as staged:
        write_json(staged / f"{name}.json", record)
        yield staged


def results_of(run: Run, name: str) -> list[Record]:
    """Every result about the run's final model, whatever its options and dataset."""
    folders = result_folders(run.results_folder / ANALYSES, run.name_of(run.folder))
    return [record for folder in folders if (record := saved_record(folder / f"{name}.json"))]

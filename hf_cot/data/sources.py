"""Rows from what a user names as a source: a file, a folder or a Hub id."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.hub.names import HubName, hub_name
from hf_cot.data.chain_lines import read_chain_lines
from hf_cot.data.tables import MAX_ROW_CHARACTERS, read_table

TABLE_SUFFIXES = (".csv", ".tsv")
SUFFIXES = (".jsonl", ".json", ".ndjson", ".parquet", *TABLE_SUFFIXES)
LINES_SUFFIX = ".txt"
MAX_NESTING = 50
# GSM8K's repo has two configs and no default. `main` has the plain solutions.
_MAIN_CONFIG = "main"

# Where a row is, in words for a message, and the row.
Located = tuple[str, Any]


def looks_like_hub_id(name: str) -> bool:
    repo = re.split("[:@]", name)[0]
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo)) and not repo.lower().endswith((*SUFFIXES, LINES_SUFFIX))


@contextmanager
def hub_errors(not_local: str, fix: str) -> Iterator[None]:
    """`a/b` may be a mistyped folder or a Hub id, so a failed download names both readings."""
    try:
        yield
    except Exception as error:  # the Hub clients' errors share no narrower base
        raise HfCotError(f"{not_local}, and the Hub did not supply it ({first_line(error)}). {fix}") from None


@contextmanager
def text_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            line = next(number for number, text in enumerate(file, 1) if "\ufffd" in text)
        raise HfCotError(f"{path}, line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def _too_deep(place: str) -> HfCotError:
    return HfCotError(f"{place} is nested too deeply: the limit is {MAX_NESTING} levels. Check the file.")


def _within_limits(located: Located) -> Located:
    place, row = located
    characters, level = 0, [row]
    for _ in range(MAX_NESTING + 1):
        inner: list[Any] = []
        for value in level:
            if isinstance(value, str):
                characters += len(value)
            elif isinstance(value, dict | list):
                inner += value.values() if isinstance(value, dict) else value
        if not (level := inner):
            break
    else:
        raise _too_deep(place)
    if characters > MAX_ROW_CHARACTERS:
        raise HfCotError(
            f"{place} has {characters:,} characters, past the limit of {MAX_ROW_CHARACTERS:,}. Remove the row."
        )
    return located


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise _too_deep(place) from None
    except ValueError as error:
        raise HfCotError(f"{place} is not valid JSON: {error}. Give one object a line, or one array.") from None


def _json_rows(path: Path) -> Iterator[Located]:
    with path.open(encoding="utf-8-sig") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        first = next(lines, None)
        if first and first[1].lstrip().startswith("["):
            rows = _parse("\n" * (first[0] - 1) + first[1] + file.read(), str(path))
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
        elif first:
            for number, line in chain([first], lines):
                yield f"{path}, line {number}", _parse(line.strip(), f"{path}, line {number}")


def _file_rows(path: Path) -> Iterator[Located]:
    require(
        path.suffix.lower() in (*SUFFIXES, LINES_SUFFIX),
        f"{path} is not a kind of file that hf_cot reads. Use one ending in {', '.join(SUFFIXES)} or {LINES_SUFFIX}.",
    )
    try:
        if path.suffix.lower() == ".parquet":
            rows = (row for batch in pq.ParquetFile(path).iter_batches(1000) for row in batch.to_pylist())
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
        else:
            with text_errors(path):
                readers = dict.fromkeys(TABLE_SUFFIXES, read_table) | {LINES_SUFFIX: read_chain_lines}
                yield from readers.get(path.suffix.lower(), _json_rows)(path)
    except pa.ArrowException as error:
        raise HfCotError(f"{path} is not a readable Parquet file ({first_line(error)}). Fetch it again.") from None


def split_files(folder: Path, split: str, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """`train.jsonl`, or shards such as `main/train-00000-of-00001.parquet` in a downloaded Hub repo."""
    pattern = re.compile(rf"{re.escape(split)}(-\d+(-of-\d+)?(-[0-9a-f]+)?)?", re.IGNORECASE)
    for place in (folder, folder / _MAIN_CONFIG, folder / "data"):
        files = sorted(p for p in place.glob("*") if p.suffix.lower() in suffixes and pattern.fullmatch(p.stem))
        if files:
            require(
                len({path.suffix for path in files}) == 1,
                f"{place} has the {split} split more than once ({', '.join(p.name for p in files)}). Name one file.",
            )
            return files
    return []


def _hub_dataset(name: str, split: str | None) -> Any:
    import datasets

    with hub_errors(f"There is no file or folder {name}", "Check the name, or download the files and name them."):
        repo, config, revision = hub_name(name) or HubName(name)
        if not config and _MAIN_CONFIG in datasets.get_dataset_config_names(repo, revision=revision):
            config = _MAIN_CONFIG
        return datasets.load_dataset(repo, config, split=split, revision=revision)


def hub_splits(name: str) -> list[str]:
    return list(_hub_dataset(name, None))


def _hub_rows(name: str, split: str) -> Iterator[Located]:
    rows = _hub_dataset(name, split)
    yield from ((f"{name}, {split} row {number}", row) for number, row in enumerate(rows, 1))


def read_source(source: str, split: str) -> Iterator[Located]:
    """The rows of a file, or of the named split of a folder or a Hub dataset."""
    path = Path(source).expanduser()
    if path.exists():
        files = (split_files(path, split) or split_files(path, split, (LINES_SUFFIX,))) if path.is_dir() else [path]
        require(files, f"{path} has no file named like {split}.jsonl or {split}.parquet. Name the file itself.")
        return map(_within_limits, chain.from_iterable(map(_file_rows, files)))
    require(looks_like_hub_id(source), f"There is no file or folder {source}. Check the path.")
    return map(_within_limits, _hub_rows(source, split))

"""Rows from what a user names as a source: a file, a folder or a Hub id."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, product
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.hub.names import HubName, hub_name
from hf_cot.data import files
from hf_cot.data.cells import Located
from hf_cot.data.chain_lines import is_chain_lines, read_chain_lines
from hf_cot.data.json_rows import MAX_NESTING, read_json_rows, too_deep
from hf_cot.data.tables import MAX_ROW_CHARACTERS, named_rows, text_table, workbook_table

# GSM8K's repo has two configs and no default. `main` has the plain solutions.
_MAIN_CONFIG = "main"


def looks_like_hub_id(name: str) -> bool:
    repo = re.split("[:@]", name)[0]
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo)) and files.kind_of(Path(repo)) not in (
        *files.KINDS,
        files.TEXT,
    )


@contextmanager
def hub_errors(not_local: str, fix: str) -> Iterator[None]:
    """`a/b` may be a mistyped folder or a Hub id, so a failed download names both readings."""
    try:
        yield
    except Exception as error:  # the Hub clients' errors share no narrower base
        raise HfCotError(f"{not_local}, and the Hub did not supply it ({first_line(error)}). {fix}") from None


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
        raise too_deep(place)
    if characters > MAX_ROW_CHARACTERS:
        raise HfCotError(
            f"{place} has {characters:,} characters, past the limit of {MAX_ROW_CHARACTERS:,}. Remove the row."
        )
    return located


def _parquet_rows(path: Path) -> Iterator[Located]:
    try:
        file = pq.ParquetFile(path if files.uncompressed(path) == path else pa.BufferReader(files.read_bytes(path)))
        rows = (row for batch in file.iter_batches(1000) for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except pa.ArrowException as error:
        raise HfCotError(f"{path} is not a readable Parquet file ({first_line(error)}). Fetch it again.") from None


def _file_rows(path: Path, split: str) -> Iterator[Located]:
    kind = files.kind_of(path)
    require(
        kind in (*files.KINDS, files.TEXT),
        f"{path} is not a kind of file that hf_cot reads. Use one ending in {', '.join(files.KINDS)} or {files.TEXT}, "
        f"which {', '.join(files.COMPRESSED)} may follow.",
    )
    if kind == files.PARQUET:
        return _parquet_rows(path)
    if kind in files.WORKBOOKS:
        return named_rows(workbook_table(path, split))
    opening = files.opening(path) if kind == files.TEXT else ""
    if kind in files.JSON or re.match(r'[\s\[]*\{\s*"', opening):
        return read_json_rows(path, files.read_lines(path), split)
    if is_chain_lines(opening):
        return read_chain_lines(path, files.read_lines(path))
    return named_rows(text_table(path))


def split_files(folder: Path, split: str) -> list[Path]:
    """`train.jsonl`, or shards such as `main/train-00000-of-00001.parquet` in a downloaded Hub repo."""
    pattern = re.compile(rf"{re.escape(split)}(-\d+(-of-\d+)?(-[0-9a-f]+)?)?", re.IGNORECASE)
    for kinds, place in product((files.KINDS, (files.TEXT,)), (folder, folder / _MAIN_CONFIG, folder / "data")):
        named = (path for path in place.glob("*") if pattern.fullmatch(files.uncompressed(path).stem))
        if found := sorted(path for path in named if files.kind_of(path) in kinds):
            require(
                len({tuple(path.suffixes) for path in found}) == 1,
                f"{place} has the {split} split more than once ({', '.join(p.name for p in found)}). Name one file.",
            )
            return found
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
        found = split_files(path, split) if path.is_dir() else [path]
        require(found, f"{path} has no file named like {split}.jsonl or {split}.parquet. Name the file itself.")
        return map(_within_limits, chain.from_iterable(_file_rows(file, split) for file in found))
    require(looks_like_hub_id(source), f"There is no file or folder {source}. Check the path.")
    return map(_within_limits, _hub_rows(source, split))

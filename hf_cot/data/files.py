"""The kinds of file that hold users' rows, and their content."""

import lzma
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TypeVar

from fsspec.implementations.local import LocalFileSystem

from hf_cot.core.encodings import decoded_lines
from hf_cot.core.errors import HfCotError, first_line, require

JSON = (".jsonl", ".json", ".ndjson")
PARQUET = ".parquet"
DELIMITED = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TEXT = ".txt"
# A folder's text files are as likely to be notes as rows, so they are not among these.
KINDS = (*JSON, PARQUET, *DELIMITED, *WORKBOOKS)
COMPRESSED = (".gz", ".bz2", ".xz")
_OPENING_LINES, _OPENING_CHARACTERS = 200, 20_000

_Part = TypeVar("_Part")


def uncompressed(path: Path) -> Path:
    """`train.jsonl` for `train.jsonl.gz`."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def kind_of(path: Path) -> str:
    return uncompressed(path).suffix.lower()


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with LocalFileSystem().open(str(path), compression="infer") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise HfCotError(f"{path} cannot be read ({first_line(error)}). Check it, or fetch it again.") from None


def read_bytes(path: Path) -> bytes:
    with _opened(path) as file:
        return file.read()


def read_lines(path: Path) -> Iterator[str]:
    with _opened(path) as file:
        yield from decoded_lines(file, path)


def opening(path: Path) -> str:
    """Enough of a text to tell its form."""
    return "".join(islice(read_lines(path), _OPENING_LINES))[:_OPENING_CHARACTERS]


def part_for_split(path: Path, parts: Mapping[str, _Part], split: str, what: str) -> _Part:
    """Of a workbook's sheets or a JSON object's lists, the one that is named as the split, or the only one."""
    named = [part for name, part in parts.items() if name.strip().casefold() == split]
    require(
        named or len(parts) == 1,
        f"{path} has rows in several {what}: {', '.join(parts):.200}. Name one of them `{split}`, or save it alone.",
    )
    return (named or list(parts.values()))[0]

"""CSV and TSV as people and spreadsheets save them. Every value stays text, so `NA` and `007` survive."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from clevercsv.detect_pattern import pattern_score
from clevercsv.dialect import SimpleDialect

from hf_cot.core.errors import HfCotError, require

MAX_ROW_CHARACTERS = 2_000_000
_SAMPLE_CHARACTERS = 20_000
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

# The line on which a row starts, and its cells.
Record = tuple[int, list[str]]

logger = logging.getLogger(__name__)


class SemicolonRow(dict[str, str]):
    """A row of a table whose cells are separated by semicolons, and whose numbers may have decimal commas."""


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    earlier = csv.field_size_limit(MAX_ROW_CHARACTERS)  # the limit is one for the whole process
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(earlier)


def _records(path: Path, delimiter: str, multiline: bool) -> Iterator[Record]:
    """The rows that are not blank."""
    # Lists of triples are written without quoting, and a name may start with a quotation mark.
    bare = delimiter == "\t" and not multiline
    with path.open(encoding="utf-8-sig") as file:
        quoting: Any = csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL
        reader = csv.reader(file, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        line = 1
        try:
            while (cells := _next_row(reader)) is not None:
                if any(cell.strip() for cell in cells):
                    yield line, list(map(_unquoted, cells)) if bare else cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise HfCotError(
                f"{path}, line {line} has a quotation mark out of place, or more than {MAX_ROW_CHARACTERS:,} "
                f'characters ({error}). Put the cell in quotation marks, and write each one inside it as "".'
            ) from None


def _is_title(record: Record) -> bool:
    return not any(cell.strip() for cell in record[1][1:])


def _delimiter(path: Path) -> str:
    """Empty for a table of one column. In a file not named as CSV, tabs part the cells wherever there are any."""
    with path.open(encoding="utf-8-sig") as file:
        sample = file.read(_SAMPLE_CHARACTERS)
    delimiters = "\t" if "\t" in sample and path.suffix.lower() != ".csv" else "\t,;|"
    present = (delimiter for delimiter in delimiters if delimiter in sample)
    # By how alike the rows come out. Sniffers that also guess the quoting take prose's commas for separators.
    return max(present, key=lambda delimiter: pattern_score(sample, SimpleDialect(delimiter, '"', "")), default="")


def read_table(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    kind = SemicolonRow if _delimiter(path) == ";" else dict
    return ((place, kind(row)) for place, row in named_rows(path, read_cells(path)))


def read_cells(path: Path, multiline: bool = True) -> Iterator[Record]:
    """The rows under any title. Without `multiline`, no cell of a tab-separated file holds a line break."""
    if not (delimiter := _delimiter(path)):
        yield from _records(path, "\t" if path.suffix.lower() == ".tsv" else ",", multiline)
        return
    records = _records(path, delimiter, multiline)
    for record in records:
        if not _is_title(record):
            yield record
            break
        logger.warning("Warning: %s, line %d is taken for a title and skipped: %.60r", path, record[0], record[1][0])
    yield from records


def _header(path: Path, record: Record) -> list[str]:
    names = [cell.strip() for cell in record[1]]
    for index in (index for index, name in enumerate(names) if not name):  # named as pandas names them
        free = (f"Unnamed: {index}{f'.{number}' if number else ''}" for number in range(len(names)))
        names[index] = next(name for name in free if name not in names)
    name, count = Counter(map(str.casefold, names)).most_common(1)[0]
    require(count == 1, f"{path}, line {record[0]} names the column {name!r:.60} twice. Give each its own name.")
    return names


def named_rows(path: Path, records: Iterable[Record]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells under the names in the first row."""
    records = iter(records)
    if (first := next(records, None)) is None:
        return
    names = _header(path, first)
    for line, cells in records:
        place = f"{path}, line {line}"
        if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise HfCotError(
                f"{place} has {len(cells)} cells, and the header on line {first[0]} has {len(names)}. Put cells that "
                "hold the separator in quotation marks, and remove anything above or below the table."
            )
        if cells == first[1]:
            raise HfCotError(f"{place} repeats the header. Remove it.")
        yield place, dict(zip(names, cells, strict=False))

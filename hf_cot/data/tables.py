"""CSV, TSV and workbooks as people and spreadsheets save them. Every value is text, so `NA` and `007` survive."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from clevercsv.detect_pattern import pattern_score
from clevercsv.dialect import SimpleDialect
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.data.files import kind_of, opening, part_for_split, read_bytes, read_lines

MAX_ROW_CHARACTERS = 2_000_000
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

# The line on which a row starts, and its cells.
NumberedCells = tuple[int, list[str]]

logger = logging.getLogger(__name__)


class SemicolonRow(dict[str, str]):
    """A row of a table whose cells are separated by semicolons, and whose numbers may have decimal commas."""


class Table(NamedTuple):
    path: Path
    records: Iterator[NumberedCells]
    """The rows that are not blank."""

    has_semicolons: bool = False


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    earlier = csv.field_size_limit(MAX_ROW_CHARACTERS)  # the limit is one for the whole process
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(earlier)


def _records(path: Path, delimiter: str, multiline: bool) -> Iterator[NumberedCells]:
    # Lists of triples are written without quoting, and a name may start with a quotation mark.
    bare = delimiter == "\t" and not multiline
    quoting: Any = csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL
    reader = csv.reader(read_lines(path), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    line = 1
    try:
        while (cells := _next_row(reader)) is not None:
            # `sep=;` is a spreadsheet's note of the separator.
            if _filled(cells) and not (line == 1 and cells[0].startswith("sep=")):
                yield line, list(map(_unquoted, cells)) if bare else cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise HfCotError(
            f"{path}, line {line} has a quotation mark out of place, or more than {MAX_ROW_CHARACTERS:,} "
            f'characters ({error}). Put the cell in quotation marks, and write each one inside it as "".'
        ) from None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _delimiter(path: Path, sample: str) -> str:
    """In a file not named as CSV, tabs part the cells wherever there are any."""
    delimiters = "\t" if "\t" in sample and kind_of(path) != ".csv" else "\t,;|"
    present = (delimiter for delimiter in delimiters if delimiter in sample)
    # By how alike the rows come out. Sniffers that also guess the quoting take prose's commas for separators.
    return max(present, key=lambda delimiter: pattern_score(sample, SimpleDialect(delimiter, '"', "")), default=",")


def text_table(path: Path, multiline: bool = True) -> Table:
    """Without `multiline`, no cell of a tab-separated file holds a line break."""
    delimiter = _delimiter(path, opening(path))
    return Table(path, _records(path, delimiter, multiline), delimiter == ";")


def _shown(value: Any) -> str:
    """A workbook keeps 15 digits of a number, and the rest is noise from its sums."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.15G}" if isinstance(value, float) else str(value)


def workbook_table(path: Path, split: str) -> Table:
    """The sheet that holds a table. Hidden sheets, and notes in a single column, are passed over."""
    sheets = {}
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        for name in (sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(name)
            first = sheet.start[0] + 1 if sheet.start else 1
            rows = enumerate(([_shown(value) for value in row] for row in sheet.to_python()), first)
            sheets[name] = [(line, cells) for line, cells in rows if _filled(cells)]
    except CalamineError as error:
        raise HfCotError(f"{path} is not a readable workbook ({first_line(error)}). Save it again.") from None
    tables = {name: records for name, records in sheets.items() if any(_filled(cells) > 1 for _, cells in records)}
    tables = tables or {name: records for name, records in sheets.items() if records}
    return Table(path, iter(part_for_split(path, tables, split, "sheets") if tables else ()))


def split_title(table: Table) -> tuple[list[NumberedCells], list[NumberedCells]]:
    """Reads up to the first row that fills several cells: the rows above it, and that row.

    A table of one column has no title, and all its rows are in the second list.
    """
    above: list[NumberedCells] = []
    for record in table.records:
        if _filled(record[1][1:]) and (_filled(record[1]) > 1 or len(record[1]) == 2):
            return above, [record]
        above.append(record)
    return [], above


def _header(path: Path, record: NumberedCells) -> list[str]:
    names = [cell.strip() for cell in record[1]]
    for index in (index for index, name in enumerate(names) if not name):  # named as pandas names them
        free = (f"Unnamed: {index}{f'.{number}' if number else ''}" for number in range(len(names)))
        names[index] = next(name for name in free if name not in names)
    name, count = Counter(map(str.casefold, names)).most_common(1)[0]
    require(count == 1, f"{path}, line {record[0]} names the column {name!r:.60} twice. Give each its own name.")
    return names


def named_rows(table: Table) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells under the names in the header. A title above the header is skipped."""
    path, (title, top) = table.path, split_title(table)
    for line, cells in title:
        logger.warning(
            "Warning: %s, line %d is taken for a title and skipped: %.60r", path, line, " ".join(cells).strip()
        )
    records = chain(top, table.records)
    if (first := next(records, None)) is None:
        return
    names, kind = _header(path, first), SemicolonRow if table.has_semicolons else dict
    for line, cells in records:
        place = f"{path}, line {line}"
        if len(cells) < len(names) or _filled(cells[len(names) :]):
            raise HfCotError(
                f"{place} has {len(cells)} cells, and the header on line {first[0]} has {len(names)}. Put cells that "
                "hold the separator in quotation marks, and remove anything above or below the table."
            )
        if cells == first[1]:
            raise HfCotError(f"{place} repeats the header. Remove it.")
        yield place, kind(zip(names, cells, strict=False))

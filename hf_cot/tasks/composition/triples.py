"""A user's knowledge graph: (head, relation, tail) triples from a file, a folder or a Hub id."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.data import files
from hf_cot.data.cells import Located, as_text, spreadsheet_error
from hf_cot.data.sources import hub_splits, looks_like_hub_id, read_source, split_files
from hf_cot.data.tables import Table, named_rows, split_title, text_table, workbook_table

Triple = tuple[str, str, str]

MAX_NAME_CHARACTERS = 1000
_ROLES = {
    "head": {"head", "h", "subject", "subj", "s", "source", "src", "from", "entity1", "e1", "headentity"},
    "relation": {"relation", "r", "predicate", "pred", "p", "rel", "relationship", "property", "edge", "type"},
    "tail": {"tail", "t", "object", "obj", "o", "target", "dst", "to", "entity2", "e2", "tailentity"},
}
# Link-prediction benchmarks cut one graph into these files.
_PARTS = ("train", "valid", "validation", "dev", "test")
# Of several sheets in a workbook, or lists in a JSON object, the one that is read.
_SHEET = "triples"
_CONTROL = re.compile(r"[\x00-\x1f\x85\u2028\u2029\ufeff]")


def _role(name: str) -> str | None:
    word = re.sub(r"[\s_-]", "", name.casefold())
    return next((role for role, words in _ROLES.items() if word in words), None)


def _columns(names: list[str]) -> list[str] | None:
    """The head, relation and tail columns, if these names are a header."""
    columns = []
    for role in _ROLES:
        found = [name for name in names if name.strip().casefold() == role] or [n for n in names if _role(n) == role]
        if len(found) != 1:
            return None
        columns.append(found[0])
    return columns


def _table_rows(table: Table) -> Iterator[Located]:
    """Objects under a header, and lists of cells without one. Only a header shows that the rows above are no facts."""
    above, top = split_title(table)
    records = chain(above, top, table.records)
    if top and _columns(top[0][1]):
        return named_rows(table._replace(records=records))
    return ((f"{table.path}, line {line}", cells) for line, cells in records)


def _file_rows(path: Path) -> Iterator[Located]:
    if files.kind_of(path) in (*files.JSON, files.PARQUET):
        return read_source(str(path), _SHEET)
    if files.kind_of(path) in files.WORKBOOKS:
        return _table_rows(workbook_table(path, _SHEET))
    return _table_rows(text_table(path, multiline=False))


def _parts(source: str) -> list[Iterator[Located]]:
    path = Path(source).expanduser()
    if not path.exists():
        require(looks_like_hub_id(source), f"There is no file or folder {source}. Check the path.")
        return [read_source(source, split) for split in hub_splits(source)]
    found = [file for part in _PARTS for file in split_files(path, part)] if path.is_dir() else [path]
    require(found, f"{path} has no file named like train.txt, valid.tsv or test.csv. Name the file itself.")
    return list(map(_file_rows, found))


def _name(place: str, role: str, value: Any) -> str:
    # Spellings that look the same would otherwise cut one entity in two.
    name = unicodedata.normalize("NFC", as_text(place, role, value)).replace("\xa0", " ")
    if not name:
        raise HfCotError(f"{place} has no {role}. Fix or remove the row.")
    if spreadsheet_error([name]):
        raise HfCotError(f"{place} has a spreadsheet's error, {name}, for its {role}. Fix or remove the row.")
    if len(name) > MAX_NAME_CHARACTERS or _CONTROL.search(name):
        raise HfCotError(
            f"{place} has a {role} with a line break, a control character or more than {MAX_NAME_CHARACTERS:,} "
            f"characters: {name!r:.60}. Fix or remove the row."
        )
    return name


def _triples(rows: Iterator[Located]) -> Iterator[tuple[str, Triple, bool]]:
    """Each row's place, its triple, and whether a header said which cell is which."""
    columns: list[str] = []
    for place, row in rows:
        if named := isinstance(row, dict):
            if not columns or any(name not in row for name in columns):
                columns = _columns(list(row)) or []
                require(columns, f"{place} needs the columns head, relation and tail, and has {list(row)!r:.200}.")
            row = [row[name] for name in columns]
        cells = row if isinstance(row, list) else [row]
        if len(cells) < 3 or any(cell != "" for cell in cells[3:]):
            raise HfCotError(
                f"{place} has {len(cells)} cells, and a triple has 3. Separate head, relation and tail by tabs or "
                "commas, and quote names that hold the separator. A wider table needs the header head, relation, tail."
            )
        head, relation, tail = (_name(place, role, cell) for role, cell in zip(_ROLES, cells, strict=False))
        require(
            min(len(head), len(relation), len(tail)) == 1 or not _columns([head, relation, tail]),
            f"{place} reads as a header: {head}, {relation}, {tail}. Keep one header, in the first row.",
        )
        yield place, (head, relation, tail), named


def _looks_like_header(first: Triple, triples: set[Triple]) -> bool:
    others = triples - {first}
    if not others or any(relation == first[1] for _, relation, _ in others):
        return False
    return any(map(_role, first)) or {first[0], first[2]}.isdisjoint(chain.from_iterable(others))


def read_triples(source: str) -> tuple[list[Triple], int]:
    """The distinct triples, sorted so that the order of the rows changes nothing, and the number of rows read."""
    triples: set[Triple] = set()
    first_rows, count = [], 0
    for rows in _parts(source):
        for index, (place, triple, named) in enumerate(_triples(rows)):
            if index == 0 and not named:
                first_rows.append((place, triple))
            triples.add(triple)
            count += 1
    require(triples, f"{source} has no triples. Name another source for --triples.")
    for place, triple in first_rows:
        require(
            not _looks_like_header(triple, triples),
            f"{place} may be a header or a fact: {triple!r:.200}. If it is a header, rename its columns to head, "
            "relation and tail. If it is a fact, put such a header above it.",
        )
    return sorted(triples), count

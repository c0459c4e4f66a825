"""Rows in JSON: an object on each line, an array, or an array under a key, as BIG-Bench Hard's `examples`."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError
from hf_cot.data.cells import Located, column_key
from hf_cot.data.column_names import MESSAGES, QUESTION
from hf_cot.data.files import kind_of, part_for_split

MAX_NESTING = 50
_START = re.compile(r"\S")


def too_deep(place: str) -> HfCotError:
    return HfCotError(f"{place} is nested too deeply: the limit is {MAX_NESTING} levels. Check the file.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise HfCotError(f"has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r:.60} twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _values(path: Path, text: str, line: int) -> Iterator[Located]:
    """The values that follow each other in a text that starts on that line."""
    counted = end = 0
    while start := _START.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        place = f"{path}, line {line}"
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except RecursionError:
            raise too_deep(place) from None
        except HfCotError as error:
            raise HfCotError(f"{place} {error}. Keep one.") from None
        except ValueError as error:
            raise HfCotError(f"{place} is not valid JSON: {error}. Give one object a line, or one array.") from None
        yield place, value


def _file_values(path: Path, lines: Iterator[str]) -> Iterator[Located]:
    """JSON Lines is read a line at a time, so that its size does not matter."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    for number, line in islice(filled, 1):
        if line.lstrip().startswith("{") and line.rstrip().endswith("}"):
            for at, text in chain([(number, line)], filled):
                yield from _values(path, text.strip(), at)
        else:
            yield from _values(path, line + "".join(lines), number)


def _lists_of_rows(value: Any) -> dict[str, list[Any]]:
    """An object that has a question is itself a row, whatever lists it holds."""
    if not isinstance(value, dict) or any(column_key(key) in (*QUESTION, *MESSAGES) for key in value):
        return {}
    lists = {key: items for key, items in value.items() if items and isinstance(items, list)}
    return {key: items for key, items in lists.items() if isinstance(items[0], dict | list)}


def read_json_rows(path: Path, lines: Iterator[str], split: str) -> Iterator[Located]:
    values = _file_values(path, lines)
    first = list(islice(values, 2))
    whole = first[0][1] if len(first) == 1 else None
    if kind_of(path) == ".json" and (lists := _lists_of_rows(whole)):
        whole = part_for_split(path, lists, split, "lists")
    if isinstance(whole, list):
        return ((f"{path}, row {number}", row) for number, row in enumerate(whole, 1))
    return chain(first, values)

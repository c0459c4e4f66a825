"""Rows in JSON: an object on each line, an array, or an array under a key, as BIG-Bench Hard's `examples`."""

import json
import re
from collections import Counter
from collections.abc import Iterator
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


def _values(path: Path, text: str) -> Iterator[tuple[str, Any, bool]]:
    """The values that follow each other in the text: the place of each, the value, and whether it is the only one."""
    decoder, line, counted, end = json.JSONDecoder(object_pairs_hook=_object), 1, 0, 0
    while start := _START.search(text, end):
        line, counted, is_first = line + text.count("\n", counted, start.start()), start.start(), not end
        place = f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise too_deep(place) from None
        except HfCotError as error:
            raise HfCotError(f"{place} {error}. Keep one.") from None
        except ValueError as error:
            raise HfCotError(f"{place} is not valid JSON: {error}. Give one object a line, or one array.") from None
        yield place, value, is_first and not _START.search(text, end)


def _lists_of_rows(value: Any) -> dict[str, list[Any]]:
    """An object that has a question is itself a row, whatever lists it holds."""
    if not isinstance(value, dict) or any(column_key(key) in (*QUESTION, *MESSAGES) for key in value):
        return {}
    lists = {key: items for key, items in value.items() if items and isinstance(items, list)}
    return {key: items for key, items in lists.items() if isinstance(items[0], dict | list)}


def read_json_rows(path: Path, text: str, split: str) -> Iterator[Located]:
    for place, value, is_whole_file in _values(path, text):
        if is_whole_file and kind_of(path) == ".json" and (lists := _lists_of_rows(value)):
            value = part_for_split(path, lists, split, "lists")
        if is_whole_file and isinstance(value, list):
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(value, 1))
        else:
            yield place, value

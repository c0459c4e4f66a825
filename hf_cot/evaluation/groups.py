"""Test rows by their `type`, so that a file of MATH and GSM8K questions gets a score for each."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

# A column with more values than this is no list of sources.
MAX_TYPES = 12


def rows_by_type(types: Sequence[object]) -> dict[str, list[int]]:
    """Row numbers by type, with names fit for a metric's key. Empty unless the rows mix a few types."""
    by_value = defaultdict(list)
    for index, value in enumerate(types):
        if isinstance(value, str) and re.search(r"[^\W_]", value):
            by_value[re.sub(r"[\s_-]+", "_", value.lower()).strip("_")].append(index)
    groups: dict[str, list[int]] = {}
    for value, members in sorted(by_value.items()) if 1 < len(by_value) <= MAX_TYPES else ():
        groups[free_name(re.sub(r"[\W_]+", "_", value).strip("_"), groups.__contains__)] = members
    return groups


def free_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """A user's value never takes a key that has a meaning already: `C#` and `C++` are `c` and `c_type`."""
    while is_taken(name):
        name += "_type"
    return name

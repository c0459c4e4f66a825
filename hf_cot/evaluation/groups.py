"""Test rows by their `type`, so that a file of MATH and GSM8K questions gets a score for each."""

import re
from collections import defaultdict
from collections.abc import Sequence

# A column with more values than this is no list of sources.
MAX_TYPES = 12


def rows_by_type(types: Sequence[object]) -> dict[str, list[int]]:
    """Row numbers by type, with names fit for a metric's key. Empty unless the rows mix a few types."""
    groups = defaultdict(list)
    for index, name in enumerate(types):
        if isinstance(name, str) and (key := re.sub(r"[\W_]+", "_", name.lower()).strip("_")):
            groups[key].append(index)
    return dict(sorted(groups.items())) if 1 < len(groups) <= MAX_TYPES else {}

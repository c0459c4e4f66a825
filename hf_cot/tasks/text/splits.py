"""Which split each row of a user's CoT dataset goes to."""

import hashlib
import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.cells import as_text, column_key


def folded(text: str) -> str:
    """The same for texts that differ only in case, spacing or how their accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


class Holdout:
    """`COLUMN=VALUE` rules. A row that meets any of them is out of distribution."""

    def __init__(self, rules: tuple[str, ...]) -> None:
        self.rules: dict[tuple[str, str], str] = {}
        for rule in rules:
            column, equals, value = rule.partition("=")
            require(equals and column.strip(), f"--holdout {rule!r} is not COLUMN=VALUE, as in subject=Geometry.")
            self.rules[column_key(column), folded(value)] = rule
        self.seen: dict[str, Counter[str]] = {column: Counter() for column, _ in self.rules}

    def holds(self, place: str, row: dict[str, Any]) -> bool:
        values = {key: value for name, value in row.items() if (key := column_key(name)) in self.seen}
        held = False
        for column in self.seen:
            if column not in values:  # it might be one of those to hold out
                raise HfCotError(
                    f"{place} has no column {column!r} for --holdout. It has {', '.join(row)!r:.300}. Fix the name "
                    "or the row. A test source without this column needs a name, as in --test other=FILE."
                )
            value = folded(as_text(place, column, values[column]))
            self.seen[column][value] += 1
            held |= (column, value) in self.rules
        return held

    def check_met(self, source: str) -> None:
        for (column, value), rule in self.rules.items():
            common = [name for name, _ in self.seen[column].most_common(10)]
            require(
                self.seen[column][value],
                f"No row of {source} meets --holdout {rule!r}. The column's commonest values are {common!r:.300}.",
            )


def drawn_for_test(table: pa.Table, fraction: float, seed: int) -> np.ndarray:
    """A mask of `fraction` of the distinct questions, so that no question is on both sides. Row order plays no part."""
    keys = [
        hashlib.sha256(f"{seed} {folded(question)}".encode()).digest()[:16]
        for question in table["question"].to_pylist()
    ]
    distinct = sorted(set(keys))
    require(len(distinct) > 1, "There are too few questions to set a test split aside. Add rows, or name a --test.")
    chosen = set(distinct[: min(max(1, round(fraction * len(distinct))), len(distinct) - 1)])
    return np.array([key in chosen for key in keys])

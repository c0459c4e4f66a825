"""Which split each row of a user's CoT dataset goes to."""

import hashlib
import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.cells import as_text, cell, column_key, has_column
from hf_cot.data.sameness import ORIGINAL, question_key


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
        held = False
        for column in self.seen:
            if not has_column(row, column):  # it might be one of those to hold out
                raise HfCotError(
                    f"{place} has no column {column!r} for --holdout. It has {', '.join(row)!r:.300}. Fix the name "
                    "or the row. A test source without this column needs a name, as in --test other=FILE."
                )
            value = folded(as_text(place, column, cell(row, column)))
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


def _families(questions: list[str], originals: list[str]) -> list[int]:
    """A number for each row, which it shares with all spellings and paraphrases of its question."""
    numbers: dict[str, int] = {}
    asked, made_from = (
        [numbers.setdefault(question_key(text), len(numbers)) for text in texts] for texts in (questions, originals)
    )
    links = coo_array((np.ones(len(asked)), (asked, made_from)), shape=(len(numbers), len(numbers)))
    return connected_components(links, directed=False)[1][asked].tolist()


def drawn_for_test(table: pa.Table, fraction: float, seed: int) -> np.ndarray:
    """A mask of `fraction` of the distinct problems, so that none is on both sides. Row order plays no part."""
    originals = questions = table["question"].to_pylist()
    if ORIGINAL in table.column_names:
        originals = [original or own for original, own in zip(table[ORIGINAL].to_pylist(), questions, strict=True)]
    families = _families(questions, originals)
    lots: dict[int, bytes] = {}
    for family, original in zip(families, originals, strict=True):
        lot = hashlib.sha256(f"{seed} {folded(original)}".encode()).digest()
        lots[family] = min(lot, lots.get(family, lot))
    require(len(lots) > 1, "There are too few questions to set a test split aside. Add rows, or name a --test.")
    count = min(max(1, round(fraction * len(lots))), len(lots) - 1)
    return np.isin(families, sorted(lots, key=lots.__getitem__)[:count])

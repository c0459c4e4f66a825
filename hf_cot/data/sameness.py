"""The one test of whether two questions are the same.

A task that generates its rows writes each question in one way, so its questions are compared word for word. People
do not, so the questions of their files are compared without spacing and typography. Letter case is ignored too where
the answers agree: "Who has 3?" is "who has 3?", but "reverse aB" is not "reverse Ab".
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from hf_cot.core.task import Chain, Task

# The column in which a paraphrase names the question that it was made from, as MetaMathQA's rows do.
ORIGINAL = "original_question"

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff")
)
# A space matters only between two digits or two letters: "1 23" is not "12 3".
_IDLE_SPACE = re.compile(r"(?:(?<=\d) (?!\d)|(?<=[^\W\d]) (?![^\W\d])|(?<!\w) )")


def _spelling(text: str) -> str:
    text = text if text.isascii() else unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return _IDLE_SPACE.sub("", " ".join(text.split()))


def question_key(question: str) -> str:
    """A text that two questions share if they may be the same. Use it to keep such rows together."""
    return _spelling(question).casefold()


def _hashed(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def row_hashes(task: Task, rows: Iterable[Chain]) -> np.ndarray:
    """Two hashes for each row. Two rows ask the same question if they share one."""
    hashes = bytearray()
    for row in rows:
        if task.generated:
            hashes += _hashed(" ".join(row["question"].split())) * 2
        else:
            spelling, answer = _spelling(row["question"]), row.get("clean_answer") or row["answer"]
            hashes += _hashed(spelling) + _hashed(f"{spelling.casefold()}\n{_spelling(answer)}")
    return np.frombuffer(hashes, "<u8").reshape(-1, 2)


def first_of_each(hashes: np.ndarray) -> np.ndarray:
    """For each row, the number of the first row that asks its question."""
    first: dict[int, int] = {}
    numbers = []
    for number, pair in enumerate(hashes.tolist()):
        numbers.append(min(first.get(each, number) for each in pair))
        first |= dict.fromkeys(pair, numbers[-1])
    return np.array(numbers, dtype=int)

"""How many steps a question takes, where its prompt alone tells that."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.plugins.task import Reasoning


class StepCount(NamedTuple):
    """A straight line from the words of a prompt to the steps of its chain."""

    per_word: float
    offset: float

    def of(self, words: int) -> int:
        return max(0, round(self.per_word * words + self.offset))


def prompts_and_steps(data: ChainDataset, reasoning: Reasoning, style: str) -> Iterator[tuple[str, int]]:
    """Of every row of every split."""
    for table in data.splits.values():
        for rows in row_batches(table):
            yield from ((data.task.write(row, reasoning, style)[0], len(row["steps"])) for row in rows)


def fit_step_count(points: set[tuple[int, int]]) -> StepCount | None:
    """The line through all the (words, steps), if there is one. With any other rule, a test's chain could leak."""
    (first_words, first_steps), (last_words, last_steps) = min(points), max(points)
    slope = Fraction(last_steps - first_steps, last_words - first_words or 1)
    if any(steps - first_steps != slope * (words - first_words) for words, steps in points):
        return None
    return StepCount(float(slope), float(first_steps - slope * first_words))

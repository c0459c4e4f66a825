"""Which rows of several seeds and arms ask one question, and their values side by side."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from hf_cot.core.errors import HfCotError
from hf_cot.data.sameness import first_of_each, row_hashes
from hf_cot.evaluation.comparisons.parts import Asked, Part
from hf_cot.plugins.task import Task

_NAME_QUESTIONS = "Give each file a `question` column with the bare question."


class Unpaired(HfCotError):
    """The rows are not of the same questions."""


class NothingShared(Unpaired):
    def __init__(self) -> None:
        super().__init__("The two have no question in common. Compare outputs on one dataset.")


class OtherGold(Unpaired):
    def __init__(self, one: Asked, other: Asked) -> None:
        super().__init__(
            f"{one.place} is paired with {other.place}, but their gold answers are {one.answer:.40} and "
            f"{other.answer:.40}. Compare outputs on one dataset; files need one order, or a `question` column."
        )


def _texts(rows: Sequence[Asked], task: Task | None) -> Sequence[Hashable]:
    """For each row, a key that those with its question's text share. A row that names no question stands alone."""
    if all(row.id for row in rows):
        return [row.id for row in rows]
    texts = [row.question or f"\0{number}" for number, row in enumerate(rows)]
    if task is None:
        return [" ".join(text.split()) for text in texts]
    asked = ({"question": text, "answer": row.answer or ""} for text, row in zip(texts, rows, strict=True))
    return first_of_each(row_hashes(task, asked)).tolist()


def _have_same_gold(one: Asked, other: Asked, task: Task | None) -> bool:
    if one.answer is None or other.answer is None or one.answer == other.answer:
        return True
    return bool(task and task.same_answer(one.answer, other.answer))


def _by_position(lists: Sequence[Sequence[Asked]], task: Task | None) -> list[list[int]]:
    for other in lists[1:]:
        if len(other) != len(lists[0]):
            counts = f"{len(lists[0]):,} and {len(other):,} rows"
            raise Unpaired(f"The files have {counts}, and no questions to pair them by. {_NAME_QUESTIONS}")
        for one, partner in zip(lists[0], other, strict=True):
            if not _have_same_gold(one, partner, task):
                raise OtherGold(one, partner)
    named = next((rows for rows in lists if any(row.question for row in rows)), lists[0])
    return question_numbers([named], task) * len(lists)


def names_questions(lists: Sequence[Sequence[Asked]]) -> bool:
    every = [row for rows in lists for row in rows]
    return all(row.id for row in every) or all(row.question for row in every)


def numbers_by_question(lists: Sequence[Sequence[Asked]], task: Task | None, strict: bool = False) -> list[list[int]]:
    """For each row, the number of its question, which is the same in all the lists.

    One text with two gold answers is only a part of two questions. Between lists, `strict` refuses that.
    """
    rows, numbers = [row for each in lists for row in each], []
    spans = list(pairwise([0, *accumulate(map(len, lists))]))
    texts = _texts(rows, task)
    by_gold: dict[Hashable, dict[str | None, int]] = defaultdict(dict)
    for start, end in spans:
        for index in range(start, end):
            known, row = by_gold[texts[index]], rows[index]
            if row.answer not in known:  # an earlier list may spell the gold answer otherwise
                earlier = [number for number in known.values() if number < start]
                known[row.answer] = next((at for at in earlier if _have_same_gold(rows[at], row, task)), index)
                if strict and earlier and known[row.answer] == index:
                    raise OtherGold(rows[earlier[0]], row)
            numbers.append(known[row.answer])
    return [numbers[start:end] for start, end in spans]


def question_numbers(lists: Sequence[Sequence[Asked]], task: Task | None) -> list[list[int]]:
    """The same for lists that must be of one test. Those that name no question are paired by position."""
    if len(lists) > 1 and not names_questions(lists):
        return _by_position(lists, task)
    return numbers_by_question(lists, task, strict=True)


class Paired:
    """One part of two arms, on the questions that every seed of both was asked."""

    def __init__(self, first: Sequence[Part], second: Sequence[Part], task: Task | None) -> None:
        self.parts, self.first_seeds = [*first, *second], len(first)
        numbers = list(map(np.array, question_numbers([part.asked for part in self.parts], task)))
        shared = np.unique(reduce(np.intersect1d, numbers))
        if not len(shared):
            raise NothingShared
        self.n = len(shared)
        self.columns = [np.where(np.isin(own, shared), np.searchsorted(shared, own), -1) for own in numbers]
        """For each seed, the first arm's first: the column of each of its rows, or -1 for one that is left out."""
        sides = numbers[: self.first_seeds], numbers[self.first_seeds :]
        self.left_out = [len(np.unique(np.concatenate(side))) - self.n for side in sides]
        """For each arm, how many of its questions some seed or the other arm lacks."""
        self.asked = [first[0].asked[number] for number in shared]

    @property
    def is_one_test(self) -> bool:
        """Whether most questions of one arm are shared. Two tests of one graph share a few by chance."""
        return self.n > min(self.left_out)

    @property
    def measures(self) -> list[str]:
        return [measure for measure in self.parts[0].values if all(measure in part.values for part in self.parts)]

    def arms(self, of_seeds: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """From an array for each seed, one for each arm."""
        return np.stack(of_seeds[: self.first_seeds]), np.stack(of_seeds[self.first_seeds :])

    def values(self, measure: str) -> tuple[np.ndarray, np.ndarray]:
        """For each arm, by seed and question, the mean of the rows. It has the questions that the measure is of."""
        means = []
        for part, columns in zip(self.parts, self.columns, strict=True):
            kept = columns >= 0
            means.append(np.bincount(columns[kept], part.values[measure][kept]) / np.bincount(columns[kept]))
        measured = ~np.isnan(means).any(axis=0)
        return self.arms([own[measured] for own in means])

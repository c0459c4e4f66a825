"""The solved examples that come before a question in a few-shot prompt."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hf_cot.core.errors import HfCotError
from hf_cot.data.chains import ChainDataset, table_of, with_steps
from hf_cot.data.sameness import NO_QUESTIONS, is_among, trained_hashes

Row = dict[str, Any]


class Shots:
    """The first rows of one order of the training rows, which the seed alone decides.

    So all questions get the same examples, with the chain or without it, and fewer shots are the start of more. The
    rows are shown as a run is trained on them, noise included, so a prompt holds nothing that a run is not given.
    """

    def __init__(self, data: ChainDataset, count: int, seed: int) -> None:
        """`data` is no mixture."""
        self.task, self.train, self.count = data.task, data.splits["train"], count
        self.order = np.random.default_rng(seed).permutation(len(self.train))
        self.has_chains = len(with_steps(self.train)) > 0

    def _candidates(self, facts: bool) -> Iterator[pa.Table]:
        """Facts, or rows with a chain. A fact would show no chain, and might be one that the tests hold out."""
        for index in self.order:
            [row] = (alone := self.train.slice(index, 1)).to_pylist()
            if self.task.is_fact(row) == facts and (facts or row["steps"] or not self.has_chains):
                yield alone

    def _of_one_kind(self, rows: list[Row], facts: bool) -> list[list[Row]]:
        asked, chosen = table_of(rows), [list[Row]() for _ in rows]
        shown = NO_QUESTIONS
        for candidate in self._candidates(facts):
            if is_among(self.task, candidate, shown)[0]:
                continue
            taught, [example] = trained_hashes(self.task, candidate), candidate.to_pylist()
            shown = np.union1d(shown, taught)
            for own, is_given_away in zip(chosen, is_among(self.task, asked, taught), strict=True):
                own += [example] if len(own) < self.count and not is_given_away else []
            if all(len(own) == self.count for own in chosen):
                return chosen
        raise HfCotError(
            f"--shots is {self.count}, and for some questions the training rows have only {min(map(len, chosen))} "
            f"other {'facts' if facts else 'examples'}. Lower it."
        )

    def before(self, rows: list[Row]) -> list[list[Row]]:
        """The examples of each row. One that asks its question, or answers that on its way, gives way to the next."""
        found: dict[int, list[Row]] = {}
        for facts in (False, True):
            if places := [at for at, row in enumerate(rows) if self.task.is_fact(row) == facts]:
                found.update(zip(places, self._of_one_kind([rows[at] for at in places], facts), strict=True))
        return [found[at] for at in range(len(rows))]

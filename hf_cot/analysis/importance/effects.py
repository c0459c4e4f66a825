"""From how continuations ended to the accuracy at each place, and the importance of each step."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from hf_cot.core.blocks import Record
from hf_cot.evaluation.intervals import difference_interval, share


class Tally(NamedTuple):
    """The continuations from one place. One that was cut off counts as wrong, though it might have ended right."""

    right: int
    n: int
    cut_off: int = 0

    @property
    def at_best(self) -> int:
        return self.right + self.cut_off

    def accuracy(self) -> Record:
        """Its interval reaches as high as it would if all that were cut off had ended right."""
        return share(self.right, self.n) | {"high": share(self.at_best, self.n)["high"], "cut_off": self.cut_off}


def importances(tallies: Sequence[Tally]) -> list[Record]:
    """One fewer than the tallies. An interval holds however the continuations that were cut off would have ended."""
    return [
        {
            "importance": after.right / after.n - before.right / before.n,
            "low": difference_interval(before.at_best, before.n, after.right, after.n)[0],
            "high": difference_interval(before.right, before.n, after.at_best, after.n)[1],
        }
        for before, after in pairwise(tallies)
    ]

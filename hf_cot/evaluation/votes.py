"""What the samples of one question come to: pass@k (Chen et al., 2021), and the majority's answer."""

import math
from collections import Counter
from functools import cache
from random import Random
from typing import Any

from hf_cot.plugins.task import Task

Row = dict[str, Any]


@cache
def pass_at(k: int, right: int, samples: int) -> float:
    """The unbiased estimate of the chance that one or more of k samples is right."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def majority(task: Task, row: Row, samples: list[Row]) -> Row | None:
    """A sample with the commonest answer, whatever their order. One with no answer has no vote.

    Agreement need not be transitive: `40%` agrees with `40` and with `0.4`. So the commonest spellings gather their
    votes first. A tie is settled by a lot that the question seeds, which favours neither small nor short answers.
    """
    spellings = Counter(sample["answer"] for sample in samples if sample["answer"])
    votes: Counter[str] = Counter()
    for answer in sorted(spellings, key=lambda answer: (-spellings[answer], answer)):
        votes[next((other for other in votes if task.agree(answer, other, row)), answer)] += spellings[answer]
    if not votes:
        return None
    most = max(votes.values())
    winner = Random(row.get("question", "")).choice([answer for answer in votes if votes[answer] == most])
    return next(sample for sample in samples if sample["answer"] == winner)

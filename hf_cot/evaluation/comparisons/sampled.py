"""Two arms' sampled outputs: pass@k by question, where the curves cross, and which arm solves what."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hf_cot.evaluation.comparisons.pairing import Paired
from hf_cot.evaluation.comparisons.parts import Part
from hf_cot.evaluation.votes import pass_at

# By whether the first arm solves a question, and whether the second does.
SOLVERS = {(True, True): "both", (True, False): "only_first", (False, True): "only_second", (False, False): "neither"}
# In measures' names, the answer's pass rate has nothing before it.
ANSWERS, CHAINS = "", "chain_"


class Crossing(NamedTuple):
    k: int
    """The least k at which the other arm is ahead."""

    ahead: str
    """`first` or `second`, from that k on."""


def _of_questions(part: Part, columns: np.ndarray, n: int, kind: str) -> list[list[bool]]:
    """For each shared question, whether each of its samples is right. It is empty if there are none."""
    of_rows = part.draws and (part.draws.chains if kind == CHAINS else part.draws.answers)
    if not part.draws and part.rows_are_samples and kind == ANSWERS:
        of_rows = [[bool(right)] for right in part.values["accuracy"]]
    found: list[list[bool]] = [[] for _ in range(n)]
    for column, samples in zip(columns, of_rows or (), strict=False):
        if column >= 0:
            found[column] += samples
    return found


class Samples:
    """The samples of one kind of verdict. `most` is the greatest k that every question allows, or 0."""

    def __init__(self, paired: Paired, kind: str) -> None:
        self.paired = paired
        self.drawn = [_of_questions(*each, paired.n, kind) for each in zip(paired.parts, paired.columns, strict=True)]
        self.most = min(len(samples) for seed in self.drawn for samples in seed)
        if self.most == 1 and not all(part.draws for part in paired.parts):  # a file with one output for a question
            self.most = 0
        counts = np.array([[(sum(samples), len(samples)) for samples in seed] for seed in self.drawn])
        self.counts, places = np.unique(counts.reshape(-1, 2), axis=0, return_inverse=True)
        self.places = places.reshape(len(self.drawn), paired.n)

    def pass_rates(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """For each arm, by seed and question."""
        rates = np.array([pass_at(k, right, samples) for right, samples in self.counts.tolist()])
        return self.paired.arms(list(rates[self.places]))

    def _gains(self) -> Iterator[float]:
        """The second arm's pass@k minus the first's, for every k. Each k takes one product, and not a binomial."""
        first, second = self.paired.arms([np.bincount(own, minlength=len(self.counts)) for own in self.places])
        weights = (first.mean(0) - second.mean(0)) / self.paired.n
        (right, samples), all_wrong = self.counts.T, np.ones(len(self.counts))
        for before in range(self.most):
            all_wrong *= np.maximum(samples - right - before, 0) / (samples - before)
            yield float(weights @ all_wrong)

    def crossings(self) -> list[Crossing]:
        leads = [(k, gain > 0) for k, gain in enumerate(self._gains(), 1) if abs(gain) > 1e-12]
        return [Crossing(k, "second" if now else "first") for (_, was), (k, now) in pairwise(leads) if now != was]

    def solvers(self) -> list[str]:
        """For each question. A seed solves it with one of its first `most` samples, and an arm with half its seeds."""
        solved = [np.array([any(samples[: self.most]) for samples in seed]) for seed in self.drawn]
        first, second = ((arm.mean(0) >= 0.5).tolist() for arm in self.paired.arms(solved))
        return [SOLVERS[pair] for pair in zip(first, second, strict=True)]

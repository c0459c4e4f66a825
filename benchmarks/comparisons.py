"""python -m benchmarks.comparisons

How often the interval of `compare` covers the true difference in simulated studies, how wide it is, and its power.
An output is right if its arm's level, its seed's effect, its question's ease and its own luck add up to more than 0.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr, ndtri, stdtrit

from hf_cot.core.printing import print_table
from hf_cot.evaluation.comparisons.estimator import correlation_of, interval, moments_of
from hf_cot.store.scores import Z

STUDIES = 4000
# The true accuracies of the two arms.
EQUAL = [(0.03, 0.03), (0.5, 0.5), (0.97, 0.97)]
UNEQUAL = [(0.02, 0.1), (0.5, 0.7), (0.5, 0.97)]
# Questions, and the outputs for each.
TESTS = [(50, 1), (300, 1), (40, 4)]
# The standard deviation of a question's ease for both arms (1), for its own arm (0.5), and of an output's luck (1).
_SPREAD = 1.5
_QUANTILES = ndtri((np.arange(4000) + 0.5) / 4000)


class Seeds(NamedTuple):
    """How the seeds of the two arms differ. A scale of 0.4 moves an accuracy of one half by about 0.1."""

    scales: tuple[float, float]
    shape: Callable[[np.ndarray], np.ndarray] = np.positive
    """From a standard normal draw to a seed's effect."""

    shared: float = 0.0
    """The correlation between the draws of one seed in the two arms."""


def _long_low_tail(draws: np.ndarray) -> np.ndarray:
    return log_ndtr(draws) + 1


def _one_in_five_fails(draws: np.ndarray) -> np.ndarray:
    return -1.0 * (draws < ndtri(0.2))


KINDS = {
    "do not differ": Seeds((0, 0)),
    "differ a little": Seeds((0.15, 0.15)),
    "differ": Seeds((0.4, 0.4)),
    "differ in one arm": Seeds((0, 0.4)),
    "differ, and the arms share them": Seeds((0.4, 0.4), shared=0.8),
    "differ widely": Seeds((0.8, 0.8)),
    "differ widely in one arm": Seeds((0, 0.8)),
    "are skewed": Seeds((0.4, 0.4), _long_low_tail),
    "are skewed in one arm": Seeds((0, 0.4), _long_low_tail),
    "fail one time in five, in one arm": Seeds((0, 4), _one_in_five_fails),
}


def _level(accuracy: float, effects: np.ndarray) -> float:
    """That at which an arm has this accuracy, over all seeds and questions."""
    return brentq(lambda level: ndtr((level + effects) / _SPREAD).mean() - accuracy, -20, 20)


def simulate(
    kind: Seeds, accuracies: tuple[float, float], test: tuple[int, int], studies: int, seeds: int = 3
) -> list[np.ndarray]:
    """For each arm, the share of right outputs by study, seed and question."""
    (questions, outputs), arms = test, []
    rng = np.random.default_rng([*test, seeds, *(round(100 * number) for number in (*accuracies, *kind.scales))])

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal((studies, *shape), np.float32)

    ease, common = normal(1, questions), normal(seeds, 1)
    for accuracy, scale in zip(accuracies, kind.scales, strict=True):
        effects = scale * kind.shape(kind.shared**0.5 * common + (1 - kind.shared) ** 0.5 * normal(seeds, 1))
        levels = _level(accuracy, scale * kind.shape(_QUANTILES)) + effects + ease + 0.5 * normal(1, questions)
        arms.append(np.mean([levels + normal(seeds, questions) > 0 for _ in range(outputs)], axis=0))
    return arms


def ours(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return interval(moments_of(first), moments_of(second), correlation_of(first, second))


def one_seed(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The interval over the questions of each arm's first seed."""
    return ours(first[:, :1], second[:, :1])


def welch(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The usual interval over the seeds' accuracies, which takes the questions as fixed."""
    seeds = first.shape[1]
    one, other = (arm.mean(2).var(1, ddof=1) / seeds + 1e-30 for arm in (first, second))
    margin = stdtrit((seeds - 1) * (one + other) ** 2 / (one**2 + other**2), 0.975) * np.sqrt(one + other)
    difference = second.mean((1, 2)) - first.mean((1, 2))
    return difference - margin, difference + margin


def covered(ends: tuple[np.ndarray, np.ndarray], truth: float) -> float:
    return float(((ends[0] <= truth) & (truth <= ends[1])).mean())


def _coverage_row(kind: Seeds) -> list[str]:
    coverage, alarms, widths = [], [], []
    for accuracies, test in product(EQUAL + UNEQUAL, TESTS):
        first, second = simulate(kind, accuracies, test, STUDIES)
        ends = [method(first, second) for method in (ours, one_seed, welch)]
        coverage.append([covered(each, accuracies[1] - accuracies[0]) for each in ends])
        alarms += [1 - coverage[-1][0]] if accuracies in EQUAL else []
        error = (second.mean((1, 2)) - first.mean((1, 2))).std()
        widths.append((ends[0][1] - ends[0][0]).mean() / (2 * Z * error))
    least, *others = (f"{100 * share:.1f}" for share in np.min(coverage, axis=0))
    return [least, f"{100 * max(alarms):.1f}", f"{np.median(widths):.1f}", *others]


def _power_row(kind: Seeds) -> list[str]:
    cells = []
    for seeds in (3, 5, 10):
        arms = simulate(kind, (0.5, 0.7), (300, 1), STUDIES // 2, seeds)
        cells.append("{:.0f} ({:.0f})".format(*(100 * (method(*arms)[0] > 0).mean() for method in (ours, welch))))
    return cells


def main() -> None:
    header = ["seeds", "covers, %", "p < 0.05 with no difference, %", "width", "one seed covers", "Welch covers"]
    print_table(
        f"Three seeds: the worst of {len(EQUAL + UNEQUAL) * len(TESTS)} settings, of {STUDIES:,} studies each. "
        "The width is the median, against that for a known standard error",
        [header, *([name, *_coverage_row(kind)] for name, kind in KINDS.items())],
    )
    rows = ([name, *_power_row(KINDS[name])] for name in list(KINDS)[:3])
    print_table(
        "Studies that show 0.7 to be above 0.5, on 300 questions, in % (and by Welch's test)",
        [["seeds", "3 seeds", "5", "10"], *rows],
    )


if __name__ == "__main__":
    main()

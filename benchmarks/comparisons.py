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

    @property
    def is_paired(self) -> bool:
        return self.shared > 0


def _long_low_tail(draws: np.ndarray) -> np.ndarray:
    return log_ndtr(draws) + 1


def _one_in_five_fails(draws: np.ndarray) -> np.ndarray:
    return -1.0 * (draws < ndtri(0.2))


KINDS = {
    "do not differ": Seeds((0, 0)),
    "differ a little": Seeds((0.15, 0.15)),
    "differ": Seeds((0.4, 0.4)),
    "differ in one arm": Seeds((0, 0.4)),
    "differ widely": Seeds((0.8, 0.8)),
    "differ widely in one arm": Seeds((0, 0.8)),
    "are skewed": Seeds((0.4, 0.4), _long_low_tail),
    "are skewed in one arm": Seeds((0, 0.4), _long_low_tail),
    "fail one time in five, in one arm": Seeds((0, 4), _one_in_five_fails),
    "are paired, and differ": Seeds((0.4, 0.4), shared=0.8),
    "are paired to no purpose, and differ": Seeds((0.4, 0.4), shared=0.01),
    "are paired, and differ widely": Seeds((0.8, 0.8), shared=0.8),
    "are paired, and differ widely in one arm": Seeds((0.2, 0.8), shared=0.8),
    "are paired, and skewed": Seeds((0.4, 0.4), _long_low_tail, 0.8),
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


def ours(first: np.ndarray, second: np.ndarray, by_seed: bool = False) -> tuple[np.ndarray, np.ndarray]:
    pairs = moments_of(second - first) if by_seed else None
    return interval(moments_of(first), moments_of(second), correlation_of(first, second), pairs)


def one_seed(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The interval over the questions of each arm's first seed."""
    return ours(first[:, :1], second[:, :1])


def t_test(first: np.ndarray, second: np.ndarray, by_seed: bool) -> tuple[np.ndarray, np.ndarray]:
    """The usual interval over the seeds' accuracies, Welch's or the paired one, which takes the questions as fixed."""
    seeds = first.shape[1]
    variances = [
        arm.mean(2).var(1, ddof=1) / seeds + 1e-30 for arm in ([second - first] if by_seed else [first, second])
    ]
    total = np.sum(variances, axis=0)
    margin = stdtrit((seeds - 1) * total**2 / np.square(variances).sum(0), 0.975) * np.sqrt(total)
    difference = second.mean((1, 2)) - first.mean((1, 2))
    return difference - margin, difference + margin


def covered(ends: tuple[np.ndarray, np.ndarray], truth: float) -> float:
    return float(((ends[0] <= truth) & (truth <= ends[1])).mean())


def _coverage_row(kind: Seeds) -> list[str]:
    coverage, alarms, widths = [], [], []
    for accuracies, test in product(EQUAL + UNEQUAL, TESTS):
        first, second = simulate(kind, accuracies, test, STUDIES)
        ends = [ours(first, second, kind.is_paired), one_seed(first, second), t_test(first, second, kind.is_paired)]
        coverage.append([covered(each, accuracies[1] - accuracies[0]) for each in ends])
        alarms += [1 - coverage[-1][0]] if accuracies in EQUAL else []
        error = (second.mean((1, 2)) - first.mean((1, 2))).std()
        widths.append((ends[0][1] - ends[0][0]).mean() / (2 * Z * error))
    least, *others = (f"{100 * share:.1f}" for share in np.min(coverage, axis=0))
    return [least, f"{100 * max(alarms):.1f}", f"{np.median(widths):.1f}", *others]


def _power_row(kind: Seeds) -> list[str]:
    cells = []
    for seeds in (3, 5, 10):
        first, second = simulate(kind, (0.5, 0.7), (300, 1), STUDIES // 2, seeds)
        lows = (method(first, second, kind.is_paired)[0] for method in (ours, t_test))
        cells.append("{:.0f} ({:.0f})".format(*(100 * (low > 0).mean() for low in lows)))
    return cells


def main() -> None:
    header = ["seeds", "covers, %", "p < 0.05 with no difference, %", "width", "one seed covers", "a t-test covers"]
    print_table(
        f"Three seeds: the worst of {len(EQUAL + UNEQUAL) * len(TESTS)} settings, of {STUDIES:,} studies each. "
        "The width is the median, against that for a known standard error",
        [header, *([name, *_coverage_row(kind)] for name, kind in KINDS.items())],
    )
    rows = ([name, *_power_row(KINDS[name])] for name in (*list(KINDS)[:3], "are paired, and differ"))
    print_table(
        "Studies that show 0.7 to be above 0.5, on 300 questions, in % (and by a t-test)",
        [["seeds", "3 seeds", "5", "10"], *rows],
    )


if __name__ == "__main__":
    main()

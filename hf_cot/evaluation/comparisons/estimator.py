"""The difference between two arms' means, with an interval and a p that cover questions and training seeds.

Each end of the interval is the root of a sum of squared margins (Zou and Donner, 2008): one for the paired questions,
and one for each arm's seeds, or one for the differences of paired seeds. With one seed of right or wrong answers, that
is Newcombe's (1998) paired score interval.
Up to `estimate`, every function also takes many studies at once, along leading axes.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

ALPHA = 0.05
# A p below this is given as this.
LEAST_P = 1e-12
_TINY = 1e-300


class Moments(NamedTuple):
    """What the interval needs of one arm, whose values lie from 0 to 1."""

    mean: Any
    questions: int
    question_variance: Any
    """Of the questions' means over the seeds."""

    seeds: int
    seed_variance: Any
    """The sample variance of the seeds' means."""

    shared_variance: Any = 0.0
    """The part of that which comes from luck on single questions, and so is in `question_variance` too."""


class Estimate(NamedTuple):
    first: float
    second: float
    difference: float
    low: float
    high: float
    p: float


def moments_of(values: np.ndarray) -> Moments:
    """The last two axes are the seed and the question."""
    seeds, questions = values.shape[-2:]
    of_questions, of_seeds = values.mean(-2), values.mean(-1)
    left_over = values.var((-2, -1)) - of_questions.var(-1) - of_seeds.var(-1)
    correction = seeds / max(seeds - 1, 1)
    shared = np.maximum(left_over, 0) * correction / max(questions - 1, 1)
    return Moments(of_seeds.mean(-1), questions, of_questions.var(-1), seeds, of_seeds.var(-1) * correction, shared)


def reported_moments(mean: float, deviation: float, seeds: int, questions: int) -> Moments:
    """From an accuracy as a table gives it. The questions are taken to vary as much as they can."""
    return Moments(mean, questions, mean * (1 - mean), seeds, deviation**2)


def correlation_of(first: np.ndarray, second: np.ndarray) -> Any:
    """Over the questions. Newcombe's correction keeps a width where two arms agree on every one."""
    one, other = first.mean(-2), second.mean(-2)
    covariance = (one * other).mean(-1) - one.mean(-1) * other.mean(-1)
    covariance = np.where(covariance > 0, np.maximum(covariance - 0.5 / one.shape[-1], 0), covariance)
    return np.clip(covariance / np.maximum(one.std(-1) * other.std(-1), 1e-12), -1, 1)


def _score_margin(room: Any, variance: Any, weight: Any) -> Any:
    """How far a mean may move towards a bound that is `room` away, when `weight` is z squared over n.

    The variance is taken at the moved mean, as if a share of the values lay at the bound. For values of 0 and 1 this
    is Wilson's interval, so it has a width even where the variance is 0.
    """
    slope = weight * (room - np.minimum(variance / np.maximum(room, _TINY), 1))
    return np.minimum((slope + np.sqrt(slope**2 + 4 * (1 + weight) * weight * variance)) / (2 * (1 + weight)), room)


def _squared_student_margin(arm: Moments, alpha: float) -> Any:
    """Over the seeds, without what the margin of the questions covers.

    Each arm has its own degrees of freedom (Banerjee, 1961). Welch's are more, and cover too seldom with three seeds.
    """
    if arm.seeds == 1:
        return 0.0
    t, z = stdtrit(arm.seeds - 1, alpha / 2), ndtri(alpha / 2)
    return np.maximum(t**2 * arm.seed_variance - z**2 * arm.shared_variance, 0) / arm.seeds


def _seed_margin(arm: Moments, room: Any, alpha: float) -> Any:
    """Student's margin, bent away from 0 and 1 as Wilson's is, since seeds are skewed there."""
    coin = np.maximum(arm.mean * (1 - arm.mean), 1e-12)
    return _score_margin(room, coin, _squared_student_margin(arm, alpha) / coin)


def interval(
    first: Moments, second: Moments, correlation: Any = 0.0, pairs: Moments | None = None, alpha: float = ALPHA
) -> tuple[Any, Any]:
    """For the second mean minus the first. With no correlation, the questions are taken as unpaired.

    `pairs` are the moments of the differences between paired seeds. Their Student's margin then takes the place of the
    arms' own. It is stretched as much as bending stretches those, and never shrunk, which would cover too seldom.
    """
    z = ndtri(alpha / 2)

    def margin(falling: Moments, rising: Moments) -> Any:
        moves = (falling, falling.mean), (rising, 1 - rising.mean)
        one, other = (_score_margin(room, arm.question_variance, z**2 / arm.questions) for arm, room in moves)
        of_seeds = sum(_seed_margin(arm, room, alpha) ** 2 for arm, room in moves)
        if pairs:
            unbent = _squared_student_margin(first, alpha) + _squared_student_margin(second, alpha)
            of_seeds = _squared_student_margin(pairs, alpha) * np.maximum(of_seeds / np.maximum(unbent, _TINY), 1)
        return np.sqrt(np.maximum(one**2 + other**2 - 2 * correlation * one * other, 0) + of_seeds)

    difference = second.mean - first.mean
    return np.maximum(difference - margin(second, first), -1), np.minimum(difference + margin(first, second), 1)


def estimate(
    first: Moments, second: Moments, correlation: float = 0.0, pairs: Moments | None = None, comparisons: int = 1
) -> Estimate:
    """The p is the level at which the interval reaches 0. Both have Bonferroni's correction for the `comparisons`."""

    def gap(log_alpha: float) -> float:
        """Above 0 if the interval of this level leaves out 0."""
        low, high = interval(first, second, correlation, pairs, np.exp(log_alpha) / comparisons)
        return max(low, -high)

    # The search stays on one side of ALPHA, so that p and the interval always agree.
    least, most = np.log((LEAST_P, ALPHA) if gap(np.log(ALPHA)) > 0 else (ALPHA, 1))
    p = LEAST_P if gap(least) > 0 else 1.0 if gap(most) <= 1e-12 else np.exp(brentq(gap, least, most))
    ends = interval(first, second, correlation, pairs, ALPHA / comparisons)
    return Estimate(*map(float, (first.mean, second.mean, second.mean - first.mean, *ends, p)))


def paired_estimate(first: np.ndarray, second: np.ndarray, comparisons: int = 1, by_seed: bool = False) -> Estimate:
    """Each has a row for each seed, and a column for each question. Values outside 0 to 1 widen the scale.

    `by_seed` says that the rows are paired, as the columns are.
    """
    least, most = min(0, first.min(), second.min()), max(1, first.max(), second.max())
    one, other = ((values - least) / (most - least) for values in (first, second))
    pairs = moments_of(other - one) if by_seed else None
    found = estimate(moments_of(one), moments_of(other), correlation_of(one, other), pairs, comparisons)
    means = float(first.mean()), float(second.mean())
    low, high = (float(end * (most - least)) for end in (found.low, found.high))
    return Estimate(*means, float((second.mean(0) - first.mean(0)).mean()), low, high, found.p)

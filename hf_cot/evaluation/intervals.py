"""95% confidence intervals. The unit is the question, however many rows ask it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any

from hf_cot.store.scores import Z, wilson_interval


def by_question(questions: Iterable[Hashable], right: Iterable[float]) -> list[float]:
    """Each question's share of right rows. It varies no more than a coin, so Wilson's interval is wide enough."""
    rows = defaultdict(list)
    for question, value in zip(questions, right, strict=True):
        rows[question].append(value)
    return [fmean(values) for values in rows.values()]


def share(count: float, n: int) -> dict[str, Any]:
    """With its 95% interval. Nothing measured is null, never 0."""
    if n == 0:
        return {"n": 0, "share": None, "low": None, "high": None}
    low, high = wilson_interval(count, n)
    return {"n": n, "share": count / n, "low": low, "high": high}


def difference_interval(first: int, of_first: int, second: int, of_second: int) -> tuple[float, float]:
    """For the second of two independent shares minus the first, after Agresti and Caffo.

    Each side gets one more success and one more failure, so it has a width even where all samples agree.
    """
    one, other = (first + 1) / (of_first + 2), (second + 1) / (of_second + 2)
    margin = Z * math.sqrt(one * (1 - one) / (of_first + 2) + other * (1 - other) / (of_second + 2))
    return max(-1.0, other - one - margin), min(1.0, other - one + margin)


def ratio_of_means(parts: Sequence[float], wholes: Sequence[float]) -> dict[str, Any]:
    """Of two values for each row, with a normal interval by the delta method. It is shaped as a `share`."""
    n, whole = len(parts), math.fsum(wholes)
    if n < 2 or whole == 0:
        return share(0, 0)
    ratio = math.fsum(parts) / whole
    spread = math.fsum((part - ratio * each) ** 2 for part, each in zip(parts, wholes, strict=True)) * n / (n - 1)
    margin = Z * math.sqrt(spread) / abs(whole)
    return {"n": n, "share": ratio, "low": ratio - margin, "high": ratio + margin}

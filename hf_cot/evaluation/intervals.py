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


def paired_interval(both: float, only_first: float, only_second: float, neither: float) -> tuple[float, float]:
    """For the second share minus the first, on the same rows: Newcombe's (1998) score interval, his method 10."""
    n, first, second = round(both + only_first + only_second + neither), both + only_first, both + only_second
    agreement, spread = both * neither - only_first * only_second, first * (n - first) * second * (n - second)
    correlation = (max(agreement - n / 2, 0) if agreement > 0 else agreement) / math.sqrt(spread) if spread > 0 else 0
    (first_low, first_high), (second_low, second_high) = wilson_interval(first, n), wilson_interval(second, n)

    def margin(a: float, b: float) -> float:
        return math.sqrt(max(a * a - 2 * correlation * a * b + b * b, 0))

    difference = (second - first) / n
    return (
        difference - margin(second / n - second_low, first_high - first / n),
        difference + margin(second_high - second / n, first / n - first_low),
    )


def share(count: float, n: int) -> dict[str, Any]:
    """With its 95% interval. Nothing measured is null, never 0."""
    if n == 0:
        return {"n": 0, "share": None, "low": None, "high": None}
    low, high = wilson_interval(count, n)
    return {"n": n, "share": count / n, "low": low, "high": high}


def ratio_of_means(parts: Sequence[float], wholes: Sequence[float]) -> dict[str, Any]:
    """Of two values for each row, with a normal interval by the delta method. It is shaped as a `share`."""
    n, whole = len(parts), math.fsum(wholes)
    if n < 2 or whole == 0:
        return share(0, 0)
    ratio = math.fsum(parts) / whole
    spread = math.fsum((part - ratio * each) ** 2 for part, each in zip(parts, wholes, strict=True)) * n / (n - 1)
    margin = Z * math.sqrt(spread) / abs(whole)
    return {"n": n, "share": ratio, "low": ratio - margin, "high": ratio + margin}

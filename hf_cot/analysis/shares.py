"""A share of examples, as every saved analysis writes it."""

from typing import Any

from hf_cot.evaluation.intervals import wilson_interval


def share(count: int, n: int) -> dict[str, Any]:
    """With its 95% interval. Nothing measured is null, never 0."""
    if n == 0:
        return {"n": 0, "share": None, "low": None, "high": None}
    low, high = wilson_interval(count, n)
    return {"n": n, "share": count / n, "low": low, "high": high}

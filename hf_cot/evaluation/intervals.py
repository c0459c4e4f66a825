"""95% confidence intervals."""

from scipy.stats import binomtest


def wilson_interval(right: int, n: int) -> tuple[float, float]:
    """For a share of n independent rows. Unlike the normal interval, it has a width at 0 and at 1."""
    low, high = binomtest(right, n).proportion_ci(method="wilson")
    return float(low), float(high)

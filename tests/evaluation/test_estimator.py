"""The interval and p of a difference, against published values, scipy and simulated studies."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.comparisons import KINDS, covered, one_seed, ours, simulate
from hf_cot.evaluation.comparisons.estimator import estimate, moments_of, paired_estimate, reported_moments


def table(both, only_first, only_second, neither):
    """One seed of each arm, with these counts of questions that they get right."""
    counts = both, only_first, only_second, neither
    return np.repeat([[1.0, 1, 0, 0]], counts, axis=1), np.repeat([[1.0, 0, 1, 0]], counts, axis=1)


@pytest.mark.parametrize(
    ("cells", "ends"),
    [
        ((36, 2, 12, 0), (0.0569, 0.3404)),
        ((20, 2, 12, 16), (0.0562, 0.3292)),
        ((1, 1, 97, 1), (0.8736, 0.9850)),
        ((0, 1, 29, 0), (0.6666, 0.9882)),
        ((54, 0, 0, 0), (-0.0664, 0.0664)),
    ],
)
def test_one_seed_gives_the_paired_intervals_that_newcombe_published(cells, ends):
    found = paired_estimate(*table(*cells))
    assert (found.low, found.high) == pytest.approx(ends, abs=1e-4)


@pytest.mark.parametrize(
    ("first", "second", "ends"),
    [
        ((48, 80), (56, 70), (0.0524, 0.3339)),
        ((3, 10), (9, 10), (0.1705, 0.8090)),
        ((0, 20), (0, 10), (-0.1611, 0.2775)),
    ],
)
def test_the_unpaired_form_gives_those_that_he_published_for_independent_shares(first, second, ends):
    found = estimate(*(reported_moments(right / n, 0, 1, n) for right, n in (first, second)))
    assert (found.low, found.high) == pytest.approx(ends, abs=1e-4)


def test_on_many_questions_it_is_the_paired_t_test():
    first, second = table(40_000, 10_000, 10_300, 20_000)
    found, test = paired_estimate(first, second), stats.ttest_rel(second[0], first[0])
    assert (found.low, found.high) == pytest.approx(test.confidence_interval(), abs=2e-6)
    assert found.p == pytest.approx(test.pvalue, rel=1e-3)


def test_where_only_seeds_differ_it_is_students_test_over_them():
    seeds = np.array([0.502, 0.506, 0.507])
    found = estimate(reported_moments(0.5, 0, 1, 10**12), reported_moments(seeds.mean(), seeds.std(ddof=1), 3, 10**12))
    test = stats.ttest_1samp(seeds - 0.5, 0)
    assert (found.low, found.high) == pytest.approx(test.confidence_interval(), abs=5e-6)
    assert found.p == pytest.approx(test.pvalue, rel=1e-3)


def test_the_shared_variance_is_the_residual_of_a_two_way_analysis():
    values = np.random.default_rng(0).random((3, 7))
    design = np.hstack([np.repeat(np.eye(3), 7, axis=0), np.tile(np.eye(7), (3, 1))])
    fitted = design @ np.linalg.lstsq(design, values.ravel())[0]
    assert moments_of(values).shared_variance == pytest.approx(((values.ravel() - fitted) ** 2).sum() / (2 * 6) / 7)


@pytest.mark.parametrize("value", [0.0, 1.0])
@pytest.mark.parametrize("seeds", [1, 3])
def test_arms_that_are_always_right_or_always_wrong_get_wilsons_width(value, seeds):
    found = paired_estimate(*np.full((2, seeds, 40), value))
    margin = stats.binomtest(0, 40).proportion_ci(method="wilson").high
    assert (found.low, found.high, found.p) == pytest.approx((-margin, margin, 1))


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 4), st.integers(1, 60), st.integers(1, 5))
@example(0, 3, 3, 50, 2)
def test_p_and_the_interval_agree_and_mirror_and_are_corrected_alike(seed, one, other, n, count):
    rng, by_seed = np.random.default_rng(seed), one == other
    first, second = (rng.binomial(2, rng.beta(0.5, 0.5), (seeds, n)) / 2 for seeds in (one, other))
    found, alone = paired_estimate(first, second, count, by_seed), paired_estimate(first, second, 1, by_seed)
    assert -1 <= found.low <= found.difference + 1e-12
    assert found.difference - 1e-12 <= found.high <= 1
    assert found.high - found.low > 1e-3
    assert (found.p < 0.05) == (found.low > 0 or found.high < 0)
    assert found.p == pytest.approx(min(1, count * alone.p), abs=1e-9)
    mirrored = paired_estimate(second, first, count, by_seed)
    assert (mirrored.low, mirrored.high, mirrored.p) == pytest.approx((-found.high, -found.low, found.p))


def test_a_number_that_is_no_share_gets_about_the_t_interval():
    rng = np.random.default_rng(0)
    first = rng.normal(40, 10, (1, 2000))
    second = first + rng.normal(3, 8, (1, 2000))
    found, test = paired_estimate(first, second), stats.ttest_rel(second[0], first[0])
    assert (found.first, found.second) == (first.mean(), second.mean())
    assert (found.low, found.high) == pytest.approx(test.confidence_interval(), abs=0.15)


@pytest.mark.parametrize("kind", ["differ", "differ in one arm", "are skewed"])
@pytest.mark.parametrize("accuracies", [(0.03, 0.03), (0.5, 0.5), (0.97, 0.97), (0.5, 0.7)])
def test_it_covers_93_in_100_simulated_studies_with_three_seeds(kind, accuracies):
    arms = simulate(KINDS[kind], accuracies, (40, 4), studies=1000)
    assert [arm.mean() for arm in arms] == pytest.approx(accuracies, abs=0.015)
    assert covered(ours(*arms), accuracies[1] - accuracies[0]) >= 0.93


@pytest.mark.parametrize("kind", ["are paired, and differ", "are paired to no purpose, and differ"])
@pytest.mark.parametrize("accuracies", [(0.03, 0.03), (0.5, 0.5), (0.5, 0.7), (0.5, 0.97)])
def test_with_paired_seeds_it_covers_95_in_100(kind, accuracies):
    arms = simulate(KINDS[kind], accuracies, (100, 1), studies=1000)
    assert covered(ours(*arms, by_seed=True), accuracies[1] - accuracies[0]) >= 0.95


def test_pairing_the_seeds_finds_a_difference_that_their_spread_hides():
    arms = simulate(KINDS["are paired, and differ"], (0.5, 0.7), (300, 1), studies=500)
    assert (ours(*arms)[0] > 0).mean() < 0.25 < 0.5 < (ours(*arms, by_seed=True)[0] > 0).mean()


def test_where_only_paired_seeds_differ_it_is_the_paired_t_test():
    first, second = np.array([0.45, 0.5, 0.55]), np.array([0.462, 0.516, 0.567])
    moments = [reported_moments(abs(arm.mean()), arm.std(ddof=1), 3, 10**12) for arm in (first, second, second - first)]
    found, test = estimate(*moments[:2], pairs=moments[2]), stats.ttest_rel(second, first)
    assert (found.low, found.high) == pytest.approx(test.confidence_interval(), abs=5e-6)
    assert found.p == pytest.approx(test.pvalue, rel=1e-3)


def test_one_seed_does_not_cover_and_three_still_find_a_clear_difference():
    arms = simulate(KINDS["differ a little"], (0.5, 0.7), (300, 1), studies=500)
    assert covered(one_seed(*arms), 0.2) < 0.8
    assert (ours(*arms)[0] > 0).mean() > 0.7

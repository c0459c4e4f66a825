import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from hf_cot import HfCotError
from hf_cot.evaluation.bounds import (
    chain_and_answer_kl,
    cot_bound,
    divergence_bound,
    gap_bound,
    kl_divergence,
    mixture_kl,
    noise_bound,
)

SLACK = 1e-7
shares = st.integers(0, 10).map(lambda tenths: tenths / 10)


def distributions(size, least=0):
    counts = st.lists(st.integers(least, 9), min_size=size, max_size=size).filter(any)
    return counts.map(lambda values: np.array(values) / sum(values))


def losses(size):
    return st.lists(shares, min_size=size, max_size=size).map(np.array)


def disjoint(first, second):
    return np.r_[first, 0 * second], np.r_[0 * first, second]


@given(distributions(3), distributions(3), distributions(6, 1) | distributions(6), shares)
def test_lemma_1_equals_the_kl_of_the_mixture(first, second, train, share):
    test_id, test_ood = disjoint(first, second)
    found = mixture_kl(kl_divergence(test_id, train), kl_divergence(test_ood, train), ood_share=share)
    assert found == pytest.approx(entropy((1 - share) * test_id + share * test_ood, train), abs=SLACK)


@given(distributions(3), distributions(3), distributions(6, 1), shares, losses(6))
def test_theorem_1_for_one_sample_bounds_the_true_gap(first, second, train, share, loss):
    test_id, test_ood = disjoint(first, second)
    bound = divergence_bound(entropy(test_id, train), entropy(test_ood, train), ood_share=share, train_size=100)
    assert abs(((1 - share) * test_id + share * test_ood - train) @ loss) <= bound.one_sample + SLACK


@given(distributions(6), distributions(6, 1) | distributions(6), losses(3))
def test_theorem_2s_terms_sum_to_the_joint_kl_and_bound_the_answers(test, train, loss):
    joint = entropy(test, train)
    test, train = test.reshape(2, 3), train.reshape(2, 3)
    chain, answer = chain_and_answer_kl(test, train)
    assert chain == pytest.approx(entropy(test.sum(1), train.sum(1)), abs=SLACK)
    assert chain + answer == pytest.approx(joint, abs=SLACK)
    assert entropy(test.sum(0), train.sum(0)) <= chain + answer + SLACK
    bound = cot_bound(chain, answer, ood_share=1, train_size=100)
    assert abs((test - train).sum(0) @ loss) <= bound.one_sample + SLACK


@given(distributions(4), distributions(4, 1), distributions(4), shares)
def test_theorem_3_is_no_tighter_than_the_noisy_distributions_own_bound(test, clean, noise, ratio):
    bound = noise_bound(kl_divergence(test, clean), kl_divergence(test, noise), noise_ratio=ratio, train_size=9)
    own = math.sqrt(max(0, entropy(test, (1 - ratio) * clean + ratio * noise)) / 2)
    assert own <= bound.one_sample + SLACK
    if ratio in (0, 1):
        assert bound.one_sample == pytest.approx(own, abs=SLACK)


@given(distributions(3), distributions(3, 1))
def test_n_cancels_when_the_kl_is_of_n_samples(test, train):
    pair = gap_bound(kl_divergence(np.outer(test, test), np.outer(train, train)), train_size=2)
    assert pair.paper == pytest.approx(gap_bound(kl_divergence(test, train), train_size=2).one_sample, abs=SLACK)


def test_the_printed_form_can_fall_below_the_true_gap():
    test, train, loss = np.array([0.1, 0.9]), np.array([0.9, 0.1]), np.array([0, 1])
    bound = divergence_bound(0, kl_divergence(test, train), ood_share=1, train_size=1000)
    assert bound.paper < (test - train) @ loss < bound.one_sample


def test_worked_values():
    settings = {"train_size": 4, "subgaussian": 3}
    for bound in (
        divergence_bound(1, 5, ood_share=0.25, **settings),
        cot_bound(3, 5, ood_share=0.25, **settings),
        noise_bound(1, 5, noise_ratio=0.25, **settings),
    ):
        assert (bound.paper, bound.one_sample) == pytest.approx((3, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gap_bound(-1, train_size=1), "at least 0"),
        (lambda: gap_bound(math.nan, train_size=1), "at least 0"),
        (lambda: gap_bound(1, train_size=0), "train_size"),
        (lambda: cot_bound(-1, 2, ood_share=1, train_size=1), "at least 0"),
        (lambda: noise_bound(1, 1, noise_ratio=20, train_size=1), "noise_ratio"),
        (lambda: mixture_kl(0, 0, ood_share=0.5), "negative KL"),
        (lambda: kl_divergence([1, 1], [0.5, 0.5]), "sum to 1"),
        (lambda: kl_divergence([1], [0.5, 0.5]), "same outcomes"),
    ],
)
def test_impossible_inputs_are_refused(call, message):
    with pytest.raises(HfCotError, match=message):
        call()

"""The paper's generalization bounds (Lemma 1, Theorems 1 to 3) as plain functions. Divergences are in nats.

`ood_share` is the paper's alpha, `noise_ratio` its xi and `train_size` its N. `subgaussian` is R, which is 1/2 for a
loss between 0 and 1, such as an error rate.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr, rel_entr

from hf_cot.core.errors import require


@dataclass(frozen=True)
class Bound:
    """Two forms of a bound on the test loss minus the training loss. For an error rate, one above 1 says nothing."""

    paper: float
    """As printed, sqrt(2 R² KL / N). It divides the KL of one sample by N, so it can fall below the true gap."""
    one_sample: float
    """sqrt(2 R² KL), which Lemma 3 gives for one sample. N independent samples have N times the KL, so N cancels."""


def kl_divergence(test: ArrayLike, train: ArrayLike) -> float:
    """KL(test ‖ train) of two tables of probabilities, each of which sums to 1."""
    p, q = _distribution(test), _distribution(train)
    require(p.shape == q.shape, f"The distributions are shaped {p.shape} and {q.shape}. Give them the same outcomes.")
    return max(0.0, float(rel_entr(p, q).sum()))


def chain_and_answer_kl(test: ArrayLike, train: ArrayLike) -> tuple[float, float]:
    """Theorem 2's terms, from two tables of P(C, Y | X) shaped (chains, answers).

    The KL of P(C | X), and the KL of P(Y | X, C) averaged over test chains. Their sum bounds the KL of P(Y | X).
    A chain that training never gives makes the first term infinite, and is left out of the second.
    """
    p, q = _distribution(test), _distribution(train)
    require(p.ndim == 2 and p.shape == q.shape, "Give two tables of one shape, (chains, answers).")
    both = [(a, b) for a, b in zip(p, q, strict=True) if a.any() and b.any()]
    answer = sum(a.sum() * kl_divergence(a / a.sum(), b / b.sum()) for a, b in both)
    return kl_divergence(p.sum(1), q.sum(1)), float(answer)


def mixture_kl(kl_id: float, kl_ood: float, *, ood_share: float) -> float:
    """Lemma 1: the KL of a test set whose ID and OOD parts have disjoint support."""
    mixed = _mix(kl_id, kl_ood, ood_share, "ood_share")
    kl = mixed - float(entr(ood_share) + entr(1 - ood_share))
    require(
        kl > -1e-9,
        f"Lemma 1 gives a negative KL ({kl:.3g}), so these cannot be the divergences of disjoint parts from one "
        "distribution. That happens when ID and OOD questions are each scored given their own X; use divergence_bound.",
    )
    return max(0.0, kl)


def gap_bound(kl: float, *, train_size: int, subgaussian: float = 0.5) -> Bound:
    """Equation 1 of B.3: the bound that any KL of test from training gives."""
    _check_divergences(kl)
    require(train_size >= 1, f"train_size is {train_size}. Give the number of training rows.")
    require(0 < subgaussian < math.inf, f"subgaussian is {subgaussian}. Use 0.5 for a loss between 0 and 1.")
    one_sample = subgaussian * math.sqrt(2 * kl)
    return Bound(paper=one_sample / math.sqrt(train_size), one_sample=one_sample)


def divergence_bound(
    kl_id: float, kl_ood: float, *, ood_share: float, train_size: int, subgaussian: float = 0.5
) -> Bound:
    """Theorem 1, from the KL of the ID and of the OOD test distribution from training."""
    return gap_bound(_mix(kl_id, kl_ood, ood_share, "ood_share"), train_size=train_size, subgaussian=subgaussian)


def cot_bound(
    kl_chain: float, kl_answer: float, *, ood_share: float, train_size: int, subgaussian: float = 0.5
) -> Bound:
    """Theorem 2, from the OOD chain and answer terms; it takes the ID KL to be 0. On the gap, not on its square."""
    _check_divergences(kl_chain, kl_answer)
    kl_ood = kl_chain + kl_answer
    return divergence_bound(0.0, kl_ood, ood_share=ood_share, train_size=train_size, subgaussian=subgaussian)


def noise_bound(
    kl_clean: float, kl_noise: float, *, noise_ratio: float, train_size: int, subgaussian: float = 0.5
) -> Bound:
    """Theorem 3, from the KL of the test distribution from clean training outputs and from the noise's outputs."""
    kl = _mix(kl_clean, kl_noise, noise_ratio, "noise_ratio")
    return gap_bound(kl, train_size=train_size, subgaussian=subgaussian)


def _mix(first: float, second: float, share: float, name: str) -> float:
    _check_divergences(first, second)
    require(0 <= share <= 1, f"{name} is {share}. Make it a fraction from 0 to 1.")
    # A part of no weight adds nothing, even if its divergence is infinite.
    return sum(weight * kl for weight, kl in ((1 - share, first), (share, second)) if weight)


def _check_divergences(*values: float) -> None:
    for value in values:
        require(value >= 0, f"A KL divergence is at least 0, and this one is {value}. Negate a log-probability.")


def _distribution(values: ArrayLike) -> NDArray[np.float64]:
    table = np.asarray(values, dtype=np.float64)
    require((table >= 0).all() and abs(table.sum() - 1) < 1e-5, "Probabilities must be at least 0 and sum to 1.")
    return table / table.sum()

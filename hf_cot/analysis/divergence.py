"""The terms of the paper's bounds, estimated from a trained model, beside the gap that it really shows.

With one true answer, the KL of the test distribution from the model's is the negative log-likelihood of that answer.
"""

import math
from dataclasses import asdict
from statistics import fmean
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from hf_cot.analysis.facts import Path, paths_of
from hf_cot.analysis.subject import Subject
from hf_cot.data.chains import evenly_spaced
from hf_cot.errors import require
from hf_cot.evaluation.bounds import Bound, cot_bound, divergence_bound, noise_bound
from hf_cot.evaluation.evaluator import Evaluator

# Chains are left out of the sum only while, all together, they could move it by less than this share.
TOLERANCE = 1e-4
# Beyond two hops the chains multiply, so no more are followed at each hop than this, or the number of entities.
_MOST_CHAINS = 2000


class Terms(NamedTuple):
    kl: float
    """-log P(Y | X), summed over the bridges."""

    kl_chain: float
    """-log P(C | X) of the true bridges."""

    kl_answer: float
    """-log P(Y | X, C) after the true bridges."""

    kl_slack: float
    """The most by which `kl` can be too high, for the chains left out."""


def kl_terms(subject: Subject, path: Path) -> Terms:
    reader = subject.symbols("bounds")
    steps = len(path.relations) - 1 if subject.cot else 0
    row = torch.tensor([reader.ids(path.entities[0], path.relations, path.entities[1 : 1 + steps])])
    answer, prompt = reader.entity_token(path.entities[-1]), row.shape[1] - steps
    true = subject.log_probabilities(row, steps + 1)[0, range(steps + 1), [*row[0, prompt:].tolist(), answer]].double()
    chain_term, answer_term = -float(true[:-1].sum()), -float(true[-1])
    if not steps:
        return Terms(answer_term, 0.0, answer_term, 0.0)

    entities = torch.tensor(sorted(reader.entities.values()))
    rows, mass, left_out = row[:, :prompt], torch.ones(1, dtype=torch.double), 0.0
    true_mass = math.exp(-chain_term - answer_term)
    for _ in range(steps):
        longer = mass[:, None] * subject.log_probabilities(rows, 1)[:, 0, entities].double().exp()
        ascending, order = longer.flatten().sort()
        negligible = int((ascending.cumsum(0) < TOLERANCE * true_mass / steps).sum())
        dropped = max(negligible, len(order) - max(_MOST_CHAINS, len(entities)))
        left_out, mass, kept = left_out + float(ascending[:dropped].sum()), ascending[dropped:], order[dropped:]
        rows = torch.cat([rows[kept // len(entities)], entities[kept % len(entities), None]], dim=1)
    total = max(true_mass, float(mass @ subject.log_probabilities(rows, 1)[:, 0, answer].double().exp()))
    return Terms(max(0.0, -math.log(total)), chain_term, answer_term, math.log1p(left_out / total))


def _estimates(subject: Subject, examples: int) -> dict[str, dict[str, float]]:
    """By split, on the same rows: the error of the model's own greedy answers, and the mean of each term."""
    require("train_sample" in subject.data.splits, "The gap needs training chains, and this dataset has none.")
    settings = subject.run.settings
    evaluator = Evaluator(subject.data, subject.tokenizer, settings["reasoning"], "symbols", 1024, examples)
    metrics = evaluator.run(subject.model).metrics
    found = {
        split: {"n": metrics[f"eval_{split}_n"], "error": 1 - metrics[f"eval_{split}_accuracy"]}
        for split in ("train_sample", "test_id", "test_ood")
    }
    for split in ("test_id", "test_ood"):
        paths = paths_of(evenly_spaced(subject.data.splits[split], examples))
        terms = [
            kl_terms(subject, path) for path in tqdm(paths, desc=f"KL on {split}", unit="row", delay=5, mininterval=2)
        ]
        found[split] |= dict(zip(Terms._fields, map(fmean, zip(*terms, strict=True)), strict=True))
    return found


def _beside(theorem: int, ood_share: float, gap: float | None, bound: Bound) -> dict[str, Any]:
    forms = {
        form: {"value": value, "below_gap": None if gap is None else value < gap, "above_one": value > 1}
        for form, value in asdict(bound).items()
    }
    return {"theorem": theorem, "ood_share": ood_share, "gap": gap, **forms}


def estimate_bounds(
    subject: Subject, examples: int, ood_share: float, noise_ratio: float | None = None, clean: Subject | None = None
) -> dict[str, Any]:
    """Theorem 3 takes its clean KL from `clean` if given, and else from the subject itself."""
    entities, size = len(subject.symbols("bounds").entities), subject.run.dataset["splits"]["train"]
    own_ratio = (subject.run.dataset["noise"] or {"ratio": 0.0})["ratio"]
    noise_ratio = own_ratio if noise_ratio is None else noise_ratio
    if clean:
        require(noise_ratio, "--clean-run is for the noise bound, and this run has no noise. Leave it out.")
        ours, theirs = subject.run.dataset, clean.run.dataset
        require(
            not theirs["noise"]
            and theirs["graph_fingerprint"] == ours["graph_fingerprint"]
            and clean.cot == subject.cot,
            "--clean-run must be trained without noise, on the same graph and with the same --reasoning.",
        )
    found = _estimates(subject, examples)
    reference = _estimates(clean, examples) if clean else found
    train, test_id, test_ood = found.values()
    rows = []
    for alpha in dict.fromkeys((0.0, ood_share, 1.0)):
        gap = (1 - alpha) * test_id["error"] + alpha * test_ood["error"] - train["error"]
        mixture: dict[str, Any] = {"ood_share": alpha, "train_size": size}
        rows.append(_beside(1, alpha, gap, divergence_bound(test_id["kl"], test_ood["kl"], **mixture)))
        if subject.cot and alpha:
            rows.append(_beside(2, alpha, gap, cot_bound(test_ood["kl_chain"], test_ood["kl_answer"], **mixture)))
        if noise_ratio:
            kl_clean = (1 - alpha) * reference["test_id"]["kl"] + alpha * reference["test_ood"]["kl"]
            # The paper's noise is a random entity, which is the true one once in so many.
            bound = noise_bound(kl_clean, math.log(entities), noise_ratio=noise_ratio, train_size=size)
            rows.append(_beside(3, alpha, gap if noise_ratio == own_ratio else None, bound))
    noise = {
        "ratio": noise_ratio,
        "kl_noise": math.log(entities),
        "clean_kl_from": "clean run" if clean else "this run",
        "kl_is_noisy": bool(own_ratio) and not clean,
    }
    about = {"train_size": size, "subgaussian": 0.5, "noise": noise if noise_ratio else None}
    return subject.header() | about | {"splits": found, "bounds": sorted(rows, key=lambda row: row["theorem"])}

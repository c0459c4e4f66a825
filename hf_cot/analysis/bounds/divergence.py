"""The terms of the paper's bounds, estimated from a trained model, beside the gap that it really shows.

With one true answer, the KL of the test distribution from the model's is the negative log-likelihood of that answer.
"""

import math
from dataclasses import asdict
from statistics import fmean
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from hf_cot.analysis.shared.inputs import graph_tokens, is_cot, log_probabilities
from hf_cot.core.errors import require
from hf_cot.data.chains import evenly_spaced
from hf_cot.evaluation.bounds import Bound, cot_bound, divergence_bound, noise_bound
from hf_cot.evaluation.run import Run
from hf_cot.evaluation.saved_runs import evaluate_weights
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.store.pull import locate_run
from hf_cot.tasks.shared.facts import Path, paths_of
from hf_cot.tasks.shared.graph_tokens import COPY, GraphTokens
from hf_cot.tasks.shared.subtasks import flatten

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


def kl_terms(run: Run, tokens: GraphTokens, path: Path) -> Terms:
    """What a restated chain copies from the question is part of the chain. The sum is over chains that copy rightly."""
    steps = len(path.relations) - 1 if is_cot(run) else 0
    pieces = tokens.pieces(path.entities[0], path.relations, path.entities[1 : 1 + steps])
    row, answer = torch.tensor([flatten(pieces)]), tokens.entity_token(path.entities[-1])
    prompt = 1 + len(path.relations) + tokens.closing
    written = [*row[0, prompt:].tolist(), answer]
    true = log_probabilities(run, row, len(written))[0, range(len(written)), written].double()
    chain_term, answer_term = -float(true[:-1].sum()), -float(true[-1])
    if not steps:
        return Terms(chain_term + answer_term, chain_term + 0.0, answer_term, 0.0)

    entities = torch.tensor(sorted(tokens.entities.values()))
    rows, mass, left_out = row[:, :prompt], torch.ones(1, dtype=torch.double), 0.0
    true_mass = math.exp(-chain_term - answer_term)
    for name, ids in list(pieces.items())[prompt:]:
        choices = torch.tensor(ids) if name.endswith(COPY) else entities
        longer = mass[:, None] * log_probabilities(run, rows, 1)[:, 0, choices].double().exp()
        ascending, order = longer.flatten().sort()
        negligible = int((ascending.cumsum(0) < TOLERANCE * true_mass / (len(written) - 1)).sum())
        dropped = max(negligible, len(order) - max(_MOST_CHAINS, len(entities)))
        left_out, mass, kept = left_out + float(ascending[:dropped].sum()), ascending[dropped:], order[dropped:]
        rows = torch.cat([rows[kept // len(choices)], choices[kept % len(choices), None]], dim=1)
    total = max(true_mass, float(mass @ log_probabilities(run, rows, 1)[:, 0, answer].double().exp()))
    return Terms(max(0.0, -math.log(total)), chain_term, answer_term, math.log1p(left_out / total))


def _estimates(run: Run, tokens: GraphTokens, examples: int) -> dict[str, dict[str, float]]:
    """By split, on the same rows: the error of the model's own greedy answers, and the mean of each term."""
    require("train_sample" in run.chains.splits, "The gap needs training chains, and this dataset has none.")
    scores = evaluate_weights(run.saved, run.chains, EvaluationSettings(max_samples=examples), progress=False).scores
    found = {
        split: {"n": scores.value(split, "n"), "error": 1 - scores.value(split)}
        for split in ("train_sample", "test_id", "test_ood")
    }
    for split in ("test_id", "test_ood"):
        paths = paths_of(evenly_spaced(run.chains.scored_rows(split), examples))
        terms = [
            kl_terms(run, tokens, path)
            for path in tqdm(paths, desc=f"KL on {split}", unit="row", delay=5, mininterval=2)
        ]
        found[split] |= dict(zip(Terms._fields, map(fmean, zip(*terms, strict=True)), strict=True))
    return found


def _beside(theorem: int, ood_share: float, gap: float | None, bound: Bound) -> dict[str, Any]:
    forms = {
        form: {"value": value, "below_gap": None if gap is None else value < gap, "above_one": value > 1}
        for form, value in asdict(bound).items()
    }
    return {"theorem": theorem, "ood_share": ood_share, "gap": gap, **forms}


def clean_run(settings: Any) -> Run | None:
    return Run(locate_run(settings.clean_run)) if settings.clean_run else None


def estimate_bounds(run: Run, settings: Any) -> dict[str, Any]:
    """Theorem 3 takes its clean KL from the clean run if one is named, and else from a run that has no noise."""
    tokens, clean, examples, noise_ratio = (
        graph_tokens(run),
        clean_run(settings),
        settings.examples,
        settings.noise_ratio,
    )
    entities, size = len(tokens.entities), run.record.dataset["splits"]["train"]
    own_ratio = run.record.noise[1]
    if run.record.has_carried_noise:  # the theorem's ratio is the share of the chains that are wrong
        counts = run.record.dataset["noise"]["splits"]["train"]
        own_ratio = counts["wrong"] / max(counts["chains"], 1)
    has_clean_kl = bool(clean) or not own_ratio
    require(has_clean_kl or not noise_ratio, "Theorem 3 needs a clean model's KL. Name such a run with --clean-run.")
    noise_ratio = own_ratio if noise_ratio is None else noise_ratio
    if clean:
        require(noise_ratio, "--clean-run is for the noise bound, and this run has no noise. Leave it out.")
        ours, theirs = run.record.dataset, clean.record.dataset
        require(
            not theirs["noise"]
            and theirs["graph_fingerprint"] == ours["graph_fingerprint"]
            and clean.record.form.is_plain
            and all(clean.settings[name] == run.settings[name] for name in ("reasoning", "chain_style")),
            "--clean-run must be trained without noise, on the same graph, with the same --reasoning, style and form.",
        )
    found = _estimates(run, tokens, examples)
    reference = _estimates(clean, graph_tokens(clean), examples) if clean else found
    train, test_id, test_ood = found.values()
    rows = []
    for alpha in dict.fromkeys((0.0, settings.ood_share, 1.0)):
        gap = (1 - alpha) * test_id["error"] + alpha * test_ood["error"] - train["error"]
        mixture: dict[str, Any] = {"ood_share": alpha, "train_size": size}
        rows.append(_beside(1, alpha, gap, divergence_bound(test_id["kl"], test_ood["kl"], **mixture)))
        if is_cot(run) and alpha:
            rows.append(_beside(2, alpha, gap, cot_bound(test_ood["kl_chain"], test_ood["kl_answer"], **mixture)))
        if noise_ratio and has_clean_kl:
            kl_clean = (1 - alpha) * reference["test_id"]["kl"] + alpha * reference["test_ood"]["kl"]
            # The paper's noise is a random entity, which is the true one once in so many.
            bound = noise_bound(kl_clean, math.log(entities), noise_ratio=noise_ratio, train_size=size)
            rows.append(_beside(3, alpha, gap if noise_ratio == own_ratio else None, bound))
    noise = {
        "ratio": noise_ratio,
        "kl_noise": math.log(entities),
        "clean_kl_from": "clean run" if clean else "this run",
        "kl_is_noisy": not has_clean_kl,
    }
    about = {"train_size": size, "subgaussian": 0.5, "noise": noise if noise_ratio else None}
    return about | {"splits": found, "bounds": sorted(rows, key=lambda row: row["theorem"])}

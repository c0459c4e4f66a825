"""From a run to the accuracy of each probe, as plain data."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from random import Random
from statistics import mode
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from hf_cot.analysis.probe import ProbeSettings
from hf_cot.analysis.shared.inputs import rows_by_length, usual_splits
from hf_cot.analysis.shared.layers import spaced_layers
from hf_cot.analysis.shared.subtasks import BATCH_TOKENS, Subtasks
from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.data.chains import before_noise, evenly_spaced, with_steps
from hf_cot.evaluation.intervals import share
from hf_cot.evaluation.run import Run
from hf_cot.interp.tokens import batches
from hf_cot.interp.tracer import Tracer
from hf_cot.plugins.task_protocols import size_rule
from hf_cot.tasks.shared.subtasks import Pieces, flatten

_MOST_PROBES = 5000
# Training rows are drawn from among so many.
_POOL = 100_000


def _states(tracer: Tracer, inputs: list[Pieces], layers: list[int]) -> torch.Tensor:
    """(rows, layers, pieces, width): the residual state at each piece's last token."""
    found: dict[int, torch.Tensor] = {}
    for indices, ids in batches(list(map(flatten, inputs)), BATCH_TOKENS):
        ends = torch.tensor([list(map(len, inputs[index].values())) for index in indices]).cumsum(1) - 1
        states = tracer.trace(ids).states
        at_ends = [states["residual", layer][torch.arange(len(ids))[:, None], ends] for layer in layers]
        found.update(zip(indices, torch.stack(at_ends, dim=1).float().cpu(), strict=True))
    return torch.stack([found[index] for index in range(len(inputs))])


@contextmanager
def _shuffled_weights(model: Any, seed: int) -> Iterator[None]:
    """The model still mixes its inputs, and has lost what it learnt."""
    matrices = {weight: weight.data for weight in model.parameters() if weight.ndim > 1}
    generator = torch.Generator().manual_seed(seed % 2**64)
    try:
        for weight, own in matrices.items():
            weight.data = own.flatten()[torch.randperm(own.numel(), generator=generator).to(own.device)].view(own.shape)
        yield
    finally:
        for weight, own in matrices.items():
            weight.data = own


def _predictions(states: torch.Tensor, fit: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For every row, of a logistic regression on the standardised states of the `fit` rows, which have these labels."""
    if len(set(labels)) == 1:
        return np.full(len(states), labels[0])
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=100, tol=1e-3))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a control has nothing to converge to
        warnings.filterwarnings("ignore", "The number of unique classes")
        return probe.fit(states.numpy()[fit], labels).predict(states.numpy())


class _Probes:
    """Those of one size. One call cuts all the rows, so that they have the same pieces."""

    def __init__(self, subtasks: Subtasks, parts: dict[str | None, list[Any]], settings: ProbeSettings) -> None:
        """`parts` has each split's rows, and the training rows under None."""
        self.subtasks, self.seed, tracer = subtasks, settings.seed, subtasks.tracer
        self.rows = [row for rows in parts.values() for row in rows]
        owners = [split for split, rows in parts.items() for _ in rows]
        self.members = {split: np.array([owner == split for owner in owners]) for split in parts}
        self.examples, (*_, last) = subtasks.of(self.rows)
        inputs = [last.pieces(each) for each in self.examples]
        self.layers, self.pieces = spaced_layers(tracer.layers, settings.layer_step), list(inputs[0])
        self.tokens = list(map(subtasks.value_tokens, self.examples))
        self.steps = list(self.tokens[0])[:-1]
        count = len(self.steps) * len(self.pieces) * len(self.layers)
        require(
            count <= _MOST_PROBES,
            f"That is {count:,} probes, past the limit of {_MOST_PROBES:,}. Name a smaller size with --split.",
        )
        self.states = _states(tracer, inputs, self.layers)
        with _shuffled_weights(tracer.model, self.seed):
            self.untrained = _states(tracer, inputs, self.layers)
        tested, self.lens = ~self.members[None], np.full(self.states.shape[:3], -1)
        self.lens[tested] = tracer.score(self.states[tested].to(tracer.model.device), torch.tensor(0)).token_ids

    def _deciding(self, index: int) -> list[Hashable]:
        """What decides a step in each row: on a graph its fact, and else the whole question."""
        if self.subtasks.is_graph:
            return [(row["entities"][index], row["relations"][index]) for row in self.rows]
        return [row["question"] for row in self.rows]

    def of_step(self, index: int) -> dict[str, tuple[list[Record], float | None]]:
        """By split, its cells and the share that has the commonest value.

        A probe could learn a fact by heart, so it is scored only where the deciding one is new to it.
        """
        step, keys = self.steps[index], self._deciding(index)
        labels = np.array([row["steps"][index] for row in self.rows])
        trained = list(dict.fromkeys(key for key, own in zip(keys, self.members[None], strict=True) if own))
        taught = set(Random(self.seed).sample(trained, len(trained) - len(trained) // 4))
        is_new = np.array([key not in taught for key in keys])
        fit, scored = self.members[None] & ~is_new, {split: own & is_new for split, own in self.members.items()}
        choosing = scored.pop(None)
        token = np.array([each[step] for each in self.tokens])
        shuffled = np.random.default_rng(self.seed).permutation(labels[fit])
        cells = defaultdict(list)
        for column, piece in enumerate(self.pieces):
            by_layer = [
                {
                    "probe": _predictions(self.states[:, at, column], fit, labels[fit]) == labels,
                    "control": _predictions(self.states[:, at, column], fit, shuffled) == labels,
                    "untrained": _predictions(self.untrained[:, at, column], fit, labels[fit]) == labels,
                    "lens": self.lens[:, at, column] == token,
                }
                for at in range(len(self.layers))
            ]
            best = max(by_layer, key=lambda right: right["probe"][choosing].sum())
            for split, rows in scored.items():
                for layer, right in zip(self.layers, by_layer, strict=True):
                    shares = {name: share(int(own[rows].sum()), int(rows.sum())) for name, own in right.items()}
                    shares |= {"lens": share(0, 0)} if None in token[rows] else {}
                    cells[split].append(
                        {"step": step, "at": piece, "layer": layer, "is_best_layer": right is best, **shares}
                    )
        is_commonest = labels == mode(labels[fit])
        return {
            str(split): (cells[split], share(int(is_commonest[rows].sum()), int(rows.sum()))["share"])
            for split, rows in scored.items()
        }


def probe_steps(run: Run, settings: ProbeSettings) -> Record:
    data, size_of, rng = run.chains, size_rule(run.chains.task), Random(settings.seed)
    groups = rows_by_length(data, settings.split or usual_splits(data))
    trained, left_out = defaultdict(list), []
    tests: dict[int, dict[str | None, list[Any]]] = defaultdict(dict)
    for row in map(before_noise, evenly_spaced(with_steps(data.splits["train"]), _POOL).to_pylist()):
        trained[size_of(row)].append(row)
    for split, rows in groups.items():
        if len(trained.get(size := size_of(rows[0]), ())) > 1:
            tests[size][split] = rng.sample(rows, min(len(rows), settings.examples))
        else:
            left_out.append(split)
    require(tests, f"No training row with steps has the size of {' or '.join(groups)}. Name another --split.")
    subtasks = Subtasks(run)
    found: dict[str, Record] = defaultdict(lambda: {"cells": [], "commonest": {}})
    for size, own in tests.items():
        fitted_on = rng.sample(trained[size], min(len(trained[size]), settings.train_examples))
        probes = _Probes(subtasks, {None: fitted_on, **own}, settings)
        for index, step in enumerate(tqdm(probes.steps, desc="Fitting probes", unit="step", delay=5)):
            for split, (cells, commonest) in probes.of_step(index).items():
                found[split]["cells"] += cells
                found[split]["commonest"][step] = commonest
    return {"layers": spaced_layers(subtasks.tracer.layers, settings.layer_step), "splits": found, "left_out": left_out}

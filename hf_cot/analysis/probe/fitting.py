"""From a run to the accuracy of each probe, as plain data."""

import warnings
from collections import defaultdict
from collections.abc import Callable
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
from hf_cot.analysis.shared.inputs import rows_by_length
from hf_cot.analysis.shared.layers import spaced_layers
from hf_cot.analysis.shared.stages import BATCH_TOKENS, Stages, usual_splits
from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.data.chains import before_noise, evenly_spaced, with_steps
from hf_cot.evaluation.intervals import share
from hf_cot.evaluation.run import Run
from hf_cot.interp.tokens import batches
from hf_cot.interp.tracer import Tracer
from hf_cot.tasks.shared.stages import Pieces, flatten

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


def _fitted(states: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A logistic regression on standardised states."""
    if len(set(labels)) == 1:
        return lambda others: np.full(len(others), labels[0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the control's labels have nothing to converge to
        warnings.filterwarnings("ignore", "The number of unique classes")
        return make_pipeline(StandardScaler(), LogisticRegression(max_iter=100, tol=1e-3)).fit(states, labels).predict


def _one_size(
    stages: Stages, trained: list[Any], tests: dict[str, list[Any]], settings: ProbeSettings
) -> dict[str, Record]:
    """One call cuts all the rows, so that they have the same pieces. A fifth of the training rows choose the layers."""
    rows, tracer = [*trained, *(row for own in tests.values() for row in own)], stages.tracer
    examples, (*_, last) = stages.of(rows)
    inputs, layers = [last.pieces(each) for each in examples], spaced_layers(tracer.layers, settings.layer_step)
    tokens = list(map(stages.value_tokens, examples))
    steps, pieces = list(tokens[0])[:-1], list(inputs[0])
    count = len(steps) * len(pieces) * len(layers)
    require(
        count <= _MOST_PROBES,
        f"That is {count:,} probes, past the limit of {_MOST_PROBES:,}. Name a smaller size with --split.",
    )
    states = _states(tracer, inputs, layers)
    fit, ends = slice(len(trained) - len(trained) // 5), np.cumsum([len(trained), *map(len, tests.values())]).tolist()
    parts = {split: slice(start, end) for split, start, end in zip(tests, ends, ends[1:], strict=False)}
    lens = {
        split: tracer.score(states[part].to(tracer.model.device), torch.tensor(0)).token_ids.numpy()
        for split, part in parts.items()
    }
    found: dict[str, Record] = {split: {"cells": [], "commonest": {}} for split in tests}
    bar = tqdm(total=count, desc="Fitting probes", unit="probe", delay=5)
    for index, step in enumerate(steps):
        labels, token = np.array([row["steps"][index] for row in rows]), np.array([each[step] for each in tokens])
        shuffled = np.random.default_rng(settings.seed).permutation(labels[fit])
        for split, part in parts.items():
            found[split]["commonest"][step] = float(np.mean(labels[part] == mode(labels[fit])))
        for column, piece in enumerate(pieces):
            right = []  # by layer: the probe's verdicts on every row, and the control's
            for own in states[:, :, column].unbind(1):
                right.append(
                    [_fitted(own[fit].numpy(), taught)(own.numpy()) == labels for taught in (labels[fit], shuffled)]
                )
                bar.update()
            best = int(np.argmax([probe[fit.stop : len(trained)].sum() for probe, _ in right]))
            for split, part in parts.items():
                for at, (probe, control) in enumerate(right):
                    read = None if None in token[part] else lens[split][:, at, column] == token[part]
                    verdicts = {"probe": probe[part], "control": control[part], "lens": read}
                    shares = {
                        name: None if each is None else share(int(each.sum()), len(each))
                        for name, each in verdicts.items()
                    }
                    found[split]["cells"].append(
                        {"step": step, "at": piece, "layer": layers[at], "is_best_layer": at == best, **shares}
                    )
    bar.close()
    return found


def probe_steps(run: Run, settings: ProbeSettings) -> Record:
    data, rng = run.chains, Random(settings.seed)
    groups = rows_by_length(data, settings.split or usual_splits(data, ("test_id", "test_ood")))
    trained, left_out = defaultdict(list), []
    tests: dict[int, dict[str, list[Any]]] = defaultdict(dict)
    for row in map(before_noise, evenly_spaced(with_steps(data.splits["train"]), _POOL).to_pylist()):
        trained[data.task.size(row)].append(row)
    for split, rows in groups.items():
        if len(trained.get(size := data.task.size(rows[0]), ())) > 1:
            tests[size][split] = rng.sample(rows, min(len(rows), settings.examples))
        else:
            left_out.append(split)
    require(tests, f"No training row with steps has the size of {' or '.join(groups)}. Name another --split.")
    stages = Stages(run)
    found: dict[str, Record] = {}
    for size, own in tests.items():
        # A row that a probe is scored on is never one that it was fitted on.
        asked = {row["question"] for rows in own.values() for row in rows}
        others = [row for row in trained[size] if row["question"] not in asked]
        require(others[1:], f"The rows of {' and '.join(own)} leave none to fit a probe on. Lower --examples.")
        found |= _one_size(stages, rng.sample(others, min(len(others), settings.train_examples)), own, settings)
    return {"layers": spaced_layers(stages.tracer.layers, settings.layer_step), "splits": found, "left_out": left_out}

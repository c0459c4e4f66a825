"""Which weights read each row. A model passes a wrong row that it has learnt by heart, so earlier ones read it too."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.other_tests import OWN_PART
from hf_cot.data.provenance import recorded_dataset
from hf_cot.data.sameness import is_among
from hf_cot.evaluation.lineage import questions_of_model
from hf_cot.evaluation.run import Run
from hf_cot.models.saved import SavedModel, belongs_to_run
from hf_cot.store.checkpoints import damage
from hf_cot.store.layout import EARLY_WEIGHTS, checkpoint_folders
from hf_cot.training.early_weights import FIRST_STEP, passes_an_epoch

# After more passes than this, a model may have learnt wrong rows by heart.
_FEW_PASSES = 3


class Exposure(NamedTuple):
    """How a run met the rows of a dataset."""

    met: np.ndarray
    """For each row, whether it was trained on its question, which an edit or other noise leaves as it was."""

    passes_a_step: float

    @classmethod
    def of(cls, run: Run, data: ChainDataset) -> "Exposure":
        train = data.splits["train"]
        trained = questions_of_model(str(run.folder)) if run.saved.run else None
        met = np.zeros(len(train), bool) if trained is None else is_among(data.task, train, trained)
        return cls(met, _passes_a_step(run, data) if met.any() else 0)

    def is_late(self, step: int) -> bool:
        return step > FIRST_STEP and step * self.passes_a_step > _FEW_PASSES


class Reading(NamedTuple):
    early: dict[int, Path]
    """By step, the weights that read the rows that the run has met, before its own read them."""

    by_heart: np.ndarray
    """For each row, whether even the earliest weights may have it by heart, so that none can judge it."""


def _passes_a_step(run: Run, data: ChainDataset) -> float:
    """Over the run's own rows. Only if those are gone does the audited dataset stand in for them."""
    try:
        own = recorded_dataset(run.record.dataset, run.record.folder) if run.tests else run.chains
    except HfCotError:
        own = data
    part = run.tests.removeprefix(OWN_PART) if run.tests and run.tests.startswith(OWN_PART) else None
    atomic_share = 0 if run.settings["model_name_or_path"] else run.settings["atomic_share"]
    return passes_an_epoch(own, atomic_share, part) * run.record.batch_rows / run.record.train_rows


def _late_starts(run: Run, data: ChainDataset) -> Iterator[tuple[np.ndarray, str]]:
    """Even the first weights of a run know what the runs before it have learnt by heart. Gives those rows, and why."""
    name = run.settings["init_from"] or run.settings["model_name_or_path"]
    if not (name and belongs_to_run(Path(name))):
        return
    exposure = Exposure.of(earlier := Run(Path(name), run.trust_remote_code), data)
    if exposure.is_late(earlier.step):
        why = f"The run started from {name}, which may have learnt wrong ones among these rows by heart. Audit that."
        yield exposure.met, why
    elif exposure.met.any():
        yield from _late_starts(earlier, data)


def planned_reading(run: Run, data: ChainDataset, exposure: Exposure, facts: np.ndarray) -> Reading:
    """An audit is refused if it could not judge most of the rows that are no facts."""
    if not exposure.met.any():
        return Reading({}, exposure.met)
    kept = checkpoint_folders(run.record.folder / EARLY_WEIGHTS)
    kept = {step: folder for step, folder in kept.items() if step < run.step}
    for folder in kept.values():
        require(not (problem := damage(folder)), f"{folder} is damaged: {problem}. Restore it, or train again.")
    causes, by_heart = list(_late_starts(run, data)), np.zeros_like(facts)
    if exposure.is_late(min(kept, default=run.step)):
        why = (
            f"The model was trained on each row about {run.step * exposure.passes_a_step:.0f} times, so it may pass "
            f"wrong rows that it has learnt by heart, and the run has no {EARLY_WEIGHTS}/ from before that. Audit a "
            "new run of --method sft in its own folder, or a model that was not trained on these rows."
        )
        causes.append((exposure.met, why))
    for rows, why in causes:
        by_heart |= rows & ~facts
        require(2 * by_heart.sum() <= (~facts).sum(), why)
    return Reading(kept if (exposure.met & ~by_heart).any() else {}, by_heart)


def models(run: Run, reading: Reading, met: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """With the numbers of the rows that each reads. It is loaded when it is needed, and the run's own comes last."""
    for folder in reading.early.values():
        yield SavedModel(str(folder), run.trust_remote_code, run.record).model, np.flatnonzero(met & ~reading.by_heart)
    yield run.model, np.flatnonzero(~reading.by_heart)

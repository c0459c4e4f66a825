"""A run or any other model, opened to be asked the training questions of a dataset."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hf_cot.core.errors import require
from hf_cot.core.hub.local_paths import is_local, local
from hf_cot.core.hub.names import model_name
from hf_cot.data.chains import ChainDataset
from hf_cot.data.folder import locate_dataset, read_dataset
from hf_cot.data.other_tests import other_dataset
from hf_cot.data.provenance import recorded_dataset
from hf_cot.data.sameness import NO_QUESTIONS
from hf_cot.evaluation.any_model import is_other_model
from hf_cot.evaluation.comparisons.arms import training_of
from hf_cot.evaluation.lineage import for_run, questions_of_model
from hf_cot.labelling.settings import LabelSettings
from hf_cot.models.identity import model_identity
from hf_cot.models.saved import SavedModel, open_weights
from hf_cot.store.pull import pulled_run
from hf_cot.store.runs import RunRecord
from hf_cot.store.sources import plugin_code


@dataclass(frozen=True)
class Teacher:
    saved: SavedModel
    source: ChainDataset
    """The dataset whose questions it labels, as that was built."""
    asked: ChainDataset
    """The same, in the teacher's own style and form."""
    trained: np.ndarray
    """Hashes of the questions that it is known to have been trained on."""

    def request(self, settings: LabelSettings) -> dict[str, Any]:
        """All that decides the rows. It may be published, so it has no path and no address."""
        served = settings.server and (settings.server_model or self.name)
        return {
            "weights": model_identity(self.saved.name),
            "served_as": local(served) if served and is_local(served) else served,
            "code": plugin_code(*self.source.task_names),
            "questions_of": self.source.fingerprint,
            "settings": settings.record(),
        }

    @property
    def name(self) -> str:
        typed = " ".join(self.saved.typed.split())
        return typed if model_name(typed) else local(" ".join(self.saved.name.split()))

    def run_record(self) -> dict[str, Any] | None:
        """`arm` is the same for the seeds of one setting, so that their students can be pooled."""
        if not (run := self.saved.run):
            return None
        checkpoint = run.step_of(Path(self.saved.name))
        training = json.dumps([training_of(run), checkpoint], sort_keys=True)
        return {"id": run.id, "checkpoint": checkpoint, "arm": hashlib.sha256(training.encode()).hexdigest()[:16]}


def _own_dataset(run: RunRecord) -> ChainDataset:
    """The run's dataset, without any noise that its training added."""
    as_built = {"noise": None, "fingerprint": run.dataset["source"]["fingerprint"]}
    return recorded_dataset(run.dataset | as_built, run.folder)


def _run_teacher(typed: str, dataset: str | None, trust_remote_code: bool) -> Teacher:
    weights = (pulled_run(typed) or Path(typed).expanduser()).resolve()
    run = open_weights(weights)
    require(
        run.writes == "cot" and run.form.has_every_step and run.form.cot_share != 0,
        f"{typed} does not write whole chains, so it cannot label. Use a run that writes every step.",
    )
    source = read_dataset(locate_dataset(dataset)[0]) if dataset else _own_dataset(run)
    asked = for_run(run, other_dataset(dataset, run) if dataset else source)
    saved = SavedModel(str(weights), trust_remote_code, run, typed)
    return Teacher(saved, source, asked, asked.trained_questions)


def open_teacher(typed: str, dataset: str | None, trust_remote_code: bool) -> Teacher:
    """Without a `dataset`, a run labels the questions that it was trained on."""
    if not is_other_model(typed):
        return _run_teacher(typed, dataset, trust_remote_code)
    require(dataset, f"{typed} is no hf_cot run. Check the name or, for any other model, give a --dataset.")
    name = typed if model_name(typed) else str(Path(typed).expanduser().resolve())
    source, trained = read_dataset(locate_dataset(str(dataset))[0]), questions_of_model(name)
    saved = SavedModel(name, trust_remote_code, typed=typed)
    return Teacher(saved, source, source, NO_QUESTIONS if trained is None else trained)

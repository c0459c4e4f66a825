"""The questions that a model was trained on: by its own run, and by every run that it descends or learns from."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hf_cot.core.errors import HfCotError
from hf_cot.core.hub.names import HubName, model_name
from hf_cot.core.notices import notify
from hf_cot.data.chains import ChainDataset
from hf_cot.data.provenance import recorded_dataset
from hf_cot.data.sameness import NO_QUESTIONS, all_of
from hf_cot.evaluation.limits import with_room_of
from hf_cot.models.loading import adapter_base
from hf_cot.models.saved import belongs_to_run, run_of
from hf_cot.store.layout import TRAINED_QUESTIONS
from hf_cot.store.pull import model_file, pulled_record
from hf_cot.store.runs import RunRecord
from hf_cot.store.split_names import is_sample


def _stored(run: RunRecord) -> np.ndarray | None:
    path: Path | None = run.folder / TRAINED_QUESTIONS
    if run.pulled_from:
        path = model_file(HubName(run.pulled_from, revision=run.folder.name), TRAINED_QUESTIONS)
    return np.load(path) if path and path.is_file() else None


def questions_of_model(name: str, revision: str | None = None) -> np.ndarray | None:
    """Of a run, a checkpoint or a copy of one, or an adapter on any of those. None for any other model."""
    on_hub, folder = model_name(name, revision), Path(name).expanduser()
    if on_hub and (pulled := pulled_record(str(on_hub))):
        return _trained_questions(RunRecord.open(pulled))
    if belongs_to_run(folder):
        return _trained_questions(run_of(folder))
    if (folder / TRAINED_QUESTIONS).is_file():
        return np.load(folder / TRAINED_QUESTIONS)
    base = adapter_base(name, revision)
    return questions_of_model(*base) if base else None


def found_anew(run: RunRecord, own: ChainDataset) -> np.ndarray:
    """From the run's own dataset, from the weights that it started from, and from its teachers."""
    base, earlier, inherited = run.settings["model_name_or_path"], run.settings["init_from"], None
    if earlier:
        path = Path(earlier)  # a study may have been moved as a whole
        beside = run.folder.absolute().parent.joinpath(*path.parts[-2 if path.name.startswith("checkpoint-") else -1 :])
        is_moved = not path.exists() and beside.exists() and not beside.is_relative_to(run.folder.absolute())
        if (inherited := questions_of_model(str(beside) if is_moved else earlier)) is None:
            notify(f"Warning: {run.folder} started from {earlier}, which is gone. Its questions cannot be left out.")
    if base and inherited is None:
        inherited = questions_of_model(base, run.settings["model_revision"])
    others = [each for each in (inherited, *map(questions_of_model, run.teachers.values())) if each is not None]
    return all_of([own.trained_questions, *others])


def _trained_questions(run: RunRecord, own: ChainDataset | None = None) -> np.ndarray:
    """Their hashes. A run that stores none needs its dataset, which is looked for unless it is `own`."""
    if (stored := _stored(run)) is not None:
        return stored
    try:
        own = own or recorded_dataset(run.dataset, run.folder)
    except HfCotError:
        raise HfCotError(
            f"The questions that {run.folder} was trained on must be left out, but its dataset, "
            f"{run.dataset['source']['name']}, has been moved or changed. Put it back."
        ) from None
    return found_anew(run, own.written_for(run.settings))


def for_run(run: RunRecord, data: ChainDataset) -> ChainDataset:
    """Its own dataset or another, as a trained run is asked and scored on it."""
    data = data.written_for(run.settings)
    own = data if data.fingerprint == run.dataset["fingerprint"] else None
    return replace(with_room_of(data, [run]), trained=_trained_questions(run, own))


def for_other_model(name: str, data: ChainDataset) -> ChainDataset:
    """A model that is no run is asked what a run on this dataset is asked, so that the two can be compared."""
    known = NO_QUESTIONS if (found := questions_of_model(name)) is None else found
    splits = {split: rows for split, rows in data.splits.items() if not is_sample(split)}
    data = replace(data, splits=splits, trained=np.union1d(data.trained_questions, known))
    if data.has_only_trained_tests:
        data = replace(data, trained=known)
        data.check_tests()
        notify("Every test question is also in the dataset's training split. They are scored: this model is no run.")
    return data

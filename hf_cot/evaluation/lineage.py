"""The questions that a model was trained on: by its own run, and by every run that it descends from."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hf_cot.core.errors import HfCotError
from hf_cot.core.hub.names import HubName, model_name
from hf_cot.core.hub.pull import model_file, pulled_record
from hf_cot.core.notices import notify
from hf_cot.core.runs import TRAINED_QUESTIONS, RunRecord
from hf_cot.data.chains import ChainDataset
from hf_cot.data.provenance import recorded_dataset
from hf_cot.models.saved import belongs_to_run, run_of

NO_QUESTIONS = np.empty(0, "<u8")


def _stored(run: RunRecord) -> np.ndarray | None:
    path: Path | None = run.folder / TRAINED_QUESTIONS
    if run.pulled_from:
        path = model_file(HubName(run.pulled_from, revision=run.folder.name), TRAINED_QUESTIONS)
    return np.load(path) if path and path.is_file() else None


def _named_run(name: str, revision: str | None = None) -> RunRecord | None:
    if on_hub := model_name(name, revision):
        folder = pulled_record(str(on_hub))
        return RunRecord.open(folder) if folder else None
    folder = Path(name).expanduser()
    return run_of(folder) if belongs_to_run(folder) else None


def _parents(run: RunRecord) -> Iterator[RunRecord]:
    """The run that it started from, and its base model if that is a run."""
    if base := run.settings["model_name_or_path"]:
        yield from filter(None, [_named_run(base, run.settings["model_revision"])])
    if earlier := run.settings["init_from"]:
        path = Path(earlier)  # a study may have been moved as a whole
        beside = run.folder.absolute().parent.joinpath(*path.parts[-2 if path.name.startswith("checkpoint-") else -1 :])
        if parent := _named_run(earlier) or _named_run(str(beside)):
            yield parent
        else:
            notify(f"Warning: {run.folder} started from {earlier}, which is gone. Its questions cannot be left out.")


def found_anew(run: RunRecord, own: ChainDataset) -> np.ndarray:
    """From the run's own dataset, and from its parents."""
    inherited = (_trained_questions(parent) for parent in _parents(run) if parent.id != run.id)
    return np.unique(np.concatenate([own.trained_questions, *inherited]))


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
    return replace(data, trained=_trained_questions(run, own), run_token_limit=run.token_limit)


def for_other_model(data: ChainDataset) -> ChainDataset:
    """A model that is no run is asked what a run on this dataset is asked, so that the two can be compared."""
    data = replace(data, splits={split: rows for split, rows in data.splits.items() if split != "train_sample"})
    if not data.has_only_trained_tests:
        return data
    notify("Every test question of this dataset is also in its training split. All are scored: this model is no run.")
    return replace(data, trained=NO_QUESTIONS)

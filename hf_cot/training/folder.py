"""Taking a run folder: new, to resume, to extend, or refused."""

import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json
from hf_cot.plugins.arguments import KEPT_DEFAULTS, rules_with
from hf_cot.plugins.builds import noise_settings
from hf_cot.plugins.rebuilding import data_settings
from hf_cot.plugins.registry import METHODS
from hf_cot.plugins.settings import settings_of
from hf_cot.store import layout, runs
from hf_cot.store.checkpoints import remove_checkpoint
from hf_cot.store.folders import check_folder, move_files, remove_files
from hf_cot.store.runs import RunRecord
from hf_cot.store.sources import SOURCE_NAMES
from hf_cot.training.checks import ignored_flags
from hf_cot.training.own_files import evaluation_files, later_results, run_files

_LENGTH = ("max_steps", "num_train_epochs")
KIND = "an hf_cot run"


def _flat(dataset: dict[str, Any]) -> dict[str, Any]:
    given = {"noise_ratio": 0, "noise_carried": False} | noise_settings(dataset["noise"])
    noise = {name.replace("_", " "): value for name, value in given.items()}
    return {"task": dataset["task"], **data_settings(dataset), **noise}


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    # A key that only one side has comes from another version of a library.
    return [(key, old[key], value) for key, value in new.items() if key in old and old[key] != value]


def differences(old: RunRecord, new: RunRecord) -> list[str]:
    """Why `new` cannot go on from `old`. More steps are no reason, and nor is another machine."""
    method = METHODS.get(new.method)
    declared = settings_of(method.Settings)
    unset = {name: None for name, setting in declared.items() if setting.default is None}  # if `old` came before it
    free = (name for name, rules in rules_with(method).items() if not rules.changes_result or rules.names_run)
    not_compared = {*free, *_LENGTH, "left_to_default", "world_size", "writes", "init_weights"}
    not_compared |= set(old.settings["left_to_default"]) & set(new.settings["left_to_default"])
    not_compared |= {"model_revision"} if "base_commit" in old.sources else set()
    not_compared |= {"n_positions"} if new.settings["init_from"] else set()  # the hash of the weights covers it
    not_compared |= ignored_flags(new.settings, method).keys()
    found = [
        f"--{key} was {before} and is now {now}"
        for key, before, now in _changes(unset | old.settings, new.settings)
        if key not in not_compared
    ]
    for name, before, now in _changes(old.sources, new.sources):
        pin = f" (--model_revision {before} keeps it)" if name == "base_commit" else ""
        found.append(f"{SOURCE_NAMES[name]} changed, from {before} to {now}{pin}")
    if old.settings.get("init_weights") != new.settings.get("init_weights"):
        found.append("it started from other weights than --init_from now gives")
    if old.settings["world_size"] != new.settings["world_size"]:
        found.append(f"it ran on {old.settings['world_size']} processes and now on {new.settings['world_size']}")
    (old_unit, before), (unit, now) = old.length, new.length
    if unit != old_unit or now < before:
        found.append(f"its length was --{old_unit} {before} and is now --{unit} {now}")
    if old.dataset["fingerprint"] != new.dataset["fingerprint"]:
        changes = _changes(_flat(old.dataset), _flat(new.dataset))
        details = ", ".join(f"{key} was {before} and is now {now}" for key, before, now in changes)
        found.append(f"the dataset has other rows ({details or 'its source has changed'})")
    return found


def earlier_start(new: RunRecord, overwrite: bool) -> RunRecord | None:
    """The run in the folder that `new` goes on from, or None to start afresh. Raises if `new` would spoil a run."""
    check_folder(new.folder, KIND, runs.RECORD)
    if not (new.folder / runs.RECORD).exists():
        return None
    try:
        old = RunRecord.open(new.folder)
    except HfCotError:
        if overwrite:
            return None
        raise
    found = differences(old, new)
    if overwrite:
        # A stopped command is run again as it was typed, and must not discard its own progress.
        is_own = not (found or old.finished or old.extended_from) and old.length == new.length
        return old if is_own else None
    if not (old.finished or layout.checkpoint_folders(old.folder) or any(old.folder.glob("*.safetensors"))):
        return None  # it stopped before it had anything to lose
    require(
        not found,
        f"{new.folder} holds another run: {'; '.join(found)}. Restore that, or choose another folder. "
        "To discard that run, delete its folder or train with --overwrite.",
    )
    return old


def is_done(old: RunRecord | None, new: RunRecord) -> bool:
    return old is not None and old.finished and old.length == new.length


def continued(new: RunRecord, old: RunRecord | None) -> RunRecord:
    """A resumed run keeps its id and its rows. One that starts again is another run, even with the same settings."""
    if old is None:
        return replace(new, id=uuid.uuid4().hex)
    unit, before = old.length
    longer = new.length[1] > before and layout.checkpoint_folders(old.folder)
    new = replace(new, id=old.id, extended_from=[*old.extended_from, *([{unit: before}] if longer else [])])
    kept = {name: value for name, value in old.settings.items() if name in KEPT_DEFAULTS}
    example = new.dataset["example"] | {"prompt": old.dataset["example"]["prompt"]}
    return replace(new, settings=new.settings | kept, dataset=new.dataset | {"example": example}, sources=old.sources)


def _keep_earlier_end(run: RunRecord) -> None:
    """A run that is given more steps files the results of its earlier end under that end's step."""
    folder = run.folder
    if not ((folder / layout.EVAL_RESULTS).exists() and (folder / layout.TRAIN_RESULTS).exists()):
        return
    name = f"end-{read_json(folder / layout.TRAIN_RESULTS)['train_steps']}"
    for source, files in later_results(run, "final").items():
        move_files(source, source.with_name(source.name.replace("final", name, 1)), files)
    move_files(folder, folder / layout.EVALUATIONS / name, evaluation_files(folder, list(run.dataset["splits"])))


def _discard(new: RunRecord) -> None:
    try:
        old = RunRecord.open(new.folder)
    except HfCotError:  # its record is damaged, so it may have been of any kind
        old = replace(new, settings=new.settings | {"use_peft": None})
    # In this order, a kill at any point leaves neither a finished run without files nor another run's checkpoints.
    RunRecord(old.folder, old.settings | {"seed": "discarded"}, old.dataset).save()
    for parent in (old.folder, old.folder / layout.EARLY_WEIGHTS):
        for checkpoint in layout.checkpoint_folders(parent).values():
            remove_checkpoint(checkpoint)
    with suppress(OSError):
        (old.folder / layout.EARLY_WEIGHTS).rmdir()
    remove_files(old.folder, run_files(old))


def start(new: RunRecord, old: RunRecord | None, trained: np.ndarray) -> None:
    """Record the run as unfinished. Files that hf_cot did not write stay, even when a run is discarded."""
    if old is None and (new.folder / runs.RECORD).exists():
        _discard(new)
    new.save()
    new.save_trained_questions(trained)
    if old and old.length != new.length:
        _keep_earlier_end(old)

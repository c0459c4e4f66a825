"""What the checks of a sweep's runs read outside its folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_cot.core.hub.names import model_name
from hf_cot.plugins.builds import builder, source_names
from hf_cot.plugins.registry import METHODS
from hf_cot.plugins.task_protocols import BuildsInFolder
from hf_cot.store.runs import RECORD
from hf_cot.sweeps.datasets import command_and_settings
from hf_cot.sweeps.grid import Sweep
from hf_cot.sweeps.planned import PlannedRun, run_flags
from hf_cot.sweeps.stamp import Sources
from hf_cot.training.flags import typed_settings


def _builds(run: PlannedRun) -> list[tuple[str, dict[str, Any]]]:
    return [command_and_settings(data) for data in (run.data, *run.datasets.values()) if isinstance(data, dict)]


def _reads_further(run: PlannedRun, flags: dict[str, Any]) -> bool:
    """A run from elsewhere leads on to others. A plug-in's method, and a task that asks a model, may read anything."""
    return bool(
        any(flags.get(flag) and flag not in run.after for flag in run_flags())
        or (run.label and not run.labelled_by)
        or (run.evaluation and run.evaluation.get("server"))
        or flags.get("method") in METHODS.code_hashes
        or any(isinstance(builder(command), BuildsInFolder) for command, _ in _builds(run))
    )


def _places(run: PlannedRun, flags: dict[str, Any]) -> Iterator[str | None]:
    """The files, folders and Hub names that it has, but for a model on the Hub."""
    for command, given in _builds(run):
        listed = {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
        task = builder(command)  # which a sweep may also call by its name
        yield from source_names({"command": task.command or task.name, "settings": listed})
    yield from (named for named in run.datasets.values() if isinstance(named, str))
    yield None if run.rows_from else flags.get("dataset_name")
    yield flags.get("model_config")
    if (model := flags.get("model_name_or_path")) and not model_name(model):
        yield model


def _stands_alone(place: str) -> bool:
    """Whether it is on this machine, and no part of a run."""
    path = Path(place).expanduser()
    return os.path.exists(path) and not any(os.path.exists(folder / RECORD) for folder in (path, path.resolve().parent))


def sources_of(sweep: Sweep) -> Sources | None:
    """None if only a check of every run would show that some source has changed."""
    runs = [(run, typed_settings(run.train, "train")) for run in sweep.runs]
    if any(_reads_further(*each) for each in runs):
        return None
    paths = sorted({place for each in runs for place in _places(*each) if place})
    models = ((name, flags.get("model_revision")) for _, flags in runs if (name := flags.get("model_name_or_path")))
    return Sources(paths, list(dict.fromkeys(models)), sweep.analyses) if all(map(_stands_alone, paths)) else None

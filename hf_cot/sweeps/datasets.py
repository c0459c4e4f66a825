"""A sweep's `data` section: the settings that each kind of dataset takes, and building it."""

import gc
import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from hf_cot import api
from hf_cot.core.errors import HfCotError, require
from hf_cot.core.notices import notify
from hf_cot.data.building import Build
from hf_cot.data.folder import MANIFEST, AnotherDataset, read_manifest
from hf_cot.plugins.builds import build_settings, builder, demo_task
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.settings import typed_values
from hf_cot.store.migrations import was_built_otherwise
from hf_cot.sweeps.named import Mix, Named
from hf_cot.training.flags import typed_settings

# Each with the mark before its value in a dataset's name.
DATASET_FLAGS = {"dataset_name": "", "dataset_config": ":", "dataset_revision": "@"}


def model_of(values: dict[str, Any]) -> str:
    """The pretrained model of some typed flags, with its revision."""
    revision = values.get("model_revision")
    return values["model_name_or_path"] + ("" if revision in (None, "main") else f"@{revision}")


def dataset_of(flags: dict[str, Any]) -> str:
    """The dataset that some flags name, with its variant and its revision. Empty if they name none."""
    return "".join(f"{mark}{flags[name]}" for name, mark in DATASET_FLAGS.items() if flags.get(name))


def command_and_settings(data: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    command = data.get("command") or demo_task().name
    require(isinstance(command, str), "`data.command` takes one value. Fix it.")
    return command, {name: value for name, value in data.items() if name != "command"}


def typed_data(data: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """A task that asks a `model` what it knows gets the run's, unless the file names another."""
    command, given = command_and_settings(data)
    task, has_model = builder(command), flags.get("model_name_or_path")
    known = build_settings(task)
    from_scratch = task.can("symbols") or task.scratch_style or flags.get("chain_style")
    require(has_model or from_scratch, f"{command} data is text. Name a model in `train.model_name_or_path`.")
    if has_model and "model" in task.source_settings:
        values = typed_settings(flags, "train")
        of_run = {"model": model_of(values), "trust_remote_code": values.get("trust_remote_code")}
        given = {name: value for name, value in of_run.items() if name in known} | given
    return ({"command": command} if "command" in data else {}) | typed_values(known, given, command)


class Datasets:
    """Runs with the same data settings share one folder."""

    def __init__(self, parent: Path) -> None:
        self.parent = parent
        self.errors: dict[Path, HfCotError | None] = {}
        self.of_plugins: dict[str, tuple[str, dict[str, Any]]] = {}
        """By its folder's name, the command and the settings of each that a plug-in's task has built."""

    def folder(self, data: dict[str, Any]) -> Path:
        command, given = command_and_settings(data)
        build = Build.of(command, given)
        # A record has only the last part of a source's path.
        has_sources = any(given.get(name) for name in build.task.source_settings)
        identity = {name: data[name] for name in data.keys() - {"trust_remote_code"}} if has_sources else build.record
        folder = self.built(identity, has_sources, lambda folder: api.build(command, out=folder, **given))
        self.of_plugins |= {folder.name: (command, given)} if build.task.name in TASKS.code_hashes else {}
        return folder

    def named(self, name: str, datasets: Mapping[str, Named]) -> str:
        """The folder or the Hub name of one of the sweep's `datasets`."""
        if isinstance(own := datasets[name], str):
            return own
        if not isinstance(own, Mix):
            return str(self.folder(own))
        parts = {part: self.named(part, datasets) for part in own.parts}
        # The sweep's own folder may be spelt in another way next time.
        places = [
            [part, place if isinstance(datasets[part], str) else Path(place).name] for part, place in parts.items()
        ]
        identity = {"parts": places, "weights": own.weights}
        return str(self.built(identity, False, lambda folder: api.mix_chains(parts, own.weights, folder, False)))

    def built(self, identity: dict[str, Any], has_sources: bool, build: Callable[[Path], Any]) -> Path:
        """The folder of the dataset that has this identity. `build` writes it, once for each command."""
        folder = self.parent / hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
        if folder not in self.errors:
            # Built again even if it is there: that fixes a build that was killed, and shows a source that has changed.
            notify(f"{'Checking' if (folder / MANIFEST).exists() else 'Building'} the dataset {folder}.")
            self.errors[folder] = None
            try:
                build(folder)
                gc.collect()  # the runs need any memory that a model had
                torch.cuda.empty_cache()
            except HfCotError as error:
                if (folder / MANIFEST).exists() and was_built_otherwise(read_manifest(folder), has_sources):
                    notify(f"Warning: the sweep keeps the rows that it began with, though: {error}")
                elif isinstance(error, AnotherDataset):
                    self.errors[folder] = HfCotError(
                        f"The task or its source now gives another dataset than {folder}, which the sweep began on. "
                        "Restore it, or choose another --out. `hf-cot report` on the sweep's runs/ shows those so far."
                    )
                else:
                    self.errors[folder] = error
        if failure := self.errors[folder]:
            raise failure
        return folder

"""Where a run's rows came from, and getting the same rows back later."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json
from hf_cot.data.building import Build
from hf_cot.data.chains import ChainDataset
from hf_cot.data.credits import credits_of
from hf_cot.data.folder import MANIFEST, describe, locate_dataset, read_dataset
from hf_cot.data.noise import add_noise
from hf_cot.plugins.builds import build_command, builders, demo_task, source_names
from hf_cot.plugins.registry import TASKS


@dataclass(frozen=True)
class SourcedDataset:
    chains: ChainDataset
    source: dict[str, Any]
    """`name` as typed and `path` from the run folder, or `name`, `variant` and `revision` on the Hub; and the
    `fingerprint` before any noise that the recipe added."""

    def record(self) -> dict[str, Any]:
        return describe(self.chains) | {"source": self.source, "credits": credits_of(self.chains)}


def open_source(name: str | None, revision: str | None, run_folder: Path, variant: str | None = None) -> SourcedDataset:
    """With no name, the demo's graph."""
    source: dict[str, Any] = {"name": name, "path": None, "revision": None, "variant": None}
    if name is None:
        chains = Build.of(demo_task().name, demo_task().demo_settings or {}).chains()
    else:
        folder, on_hub = locate_dataset(name, revision, variant)
        chains = read_dataset(folder)
        if on_hub:
            source |= {"name": on_hub.repo, "revision": on_hub.revision, "variant": on_hub.variant}
        else:
            source["path"] = Path(os.path.relpath(folder.resolve(), run_folder.resolve())).as_posix()
    return SourcedDataset(chains, source | {"fingerprint": chains.fingerprint})


def _as_trained(chains: ChainDataset, recorded: dict[str, Any]) -> ChainDataset:
    noise = recorded["noise"]
    if not noise or chains.noise:
        return chains
    return add_noise(chains, noise["ratio"], noise["target"], noise["seed"], "carried" in noise)


def _is_generated(build: dict[str, Any]) -> bool:
    task = builders().get(build["command"])
    return bool(task and task.generated and not source_names(build))


def _from_hub(source: dict[str, Any], required: bool) -> ChainDataset | None:
    """A public run's dataset may be private, or gone. That does not matter if it can be rebuilt."""
    if not source["revision"]:
        return None
    try:
        return read_dataset(locate_dataset(source["name"], source["revision"], source["variant"])[0])
    except HfCotError:
        if required:
            raise
        return None


def recorded_dataset(recorded: dict[str, Any], run_folder: Path) -> ChainDataset:
    """The rows that a run was trained on: from beside the run, under the name typed, from the Hub, or rebuilt."""
    source, build = recorded["source"], recorded["build"]
    TASKS.get(recorded["task"])  # a missing plug-in is the cause to name
    places = [] if source["path"] is None else [run_folder / source["path"], Path(source["name"]).expanduser()]
    found = [
        folder
        for folder in places
        if (folder / MANIFEST).is_file() and read_json(folder / MANIFEST).get("fingerprint") == source["fingerprint"]
    ]
    fix = "Name a folder or Hub id that holds it with --dataset."
    rebuildable = _is_generated(build)
    if found:
        chains = read_dataset(found[0])
    elif chains_on_hub := _from_hub(source, required=not rebuildable):
        chains = chains_on_hub
    elif rebuildable:
        chains = Build.of(build["command"], build["settings"]).chains()
    else:
        raise HfCotError(f"The dataset of this run, {source['name']}, has been moved or changed. {fix}")
    chains = _as_trained(chains, recorded)
    require(
        chains.fingerprint == recorded["fingerprint"],
        f"The dataset of this run is gone, and rebuilding it gave other rows (its task or NumPy has changed). {fix}",
    )
    return chains


def other_dataset(name: str, recorded: dict[str, Any], run_folder: Path, style: str) -> ChainDataset:
    """A dataset to test a run on. On a graph it must be the run's own graph, with the same part held out."""
    chains = read_dataset(locate_dataset(name)[0])
    if chains.fingerprint in (recorded["fingerprint"], recorded["source"]["fingerprint"]):
        return _as_trained(chains, recorded)
    require(
        chains.task.name == recorded["task"],
        f"{name} holds the {chains.task.name} task, but the run's is {recorded['task']}. Name such a dataset.",
    )
    require(
        chains.graph_fingerprint == recorded["graph_fingerprint"],
        f"{name} has another graph, or another part of it held out, than the run was trained on, so its scores would "
        f"mean nothing. Start from the run's own: {build_command(recorded['build'], None)}",
    )
    # Its training sample, and what it left out as trained, are not this run's.
    splits = {split: rows for split, rows in chains.splits.items() if split != "train_sample"}
    task = chains.task.in_style(style)
    if not task.generated and task.symbols(splits["train"].slice(0, 1), style):
        splits["train"] = recorded_dataset(recorded, run_folder).splits["train"]  # which gave the run its vocabulary
    return replace(chains, splits=splits, counts={})

"""Where a run's rows came from, and getting the same rows back later."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json
from hf_cot.data.building import Build
from hf_cot.data.chains import ChainDataset
from hf_cot.data.credits import credits_of
from hf_cot.data.folder import MANIFEST, describe, locate_dataset, read_dataset
from hf_cot.data.mixing import mixed_dataset
from hf_cot.data.noise import add_noise
from hf_cot.plugins.builds import EDITED_FROM, builders, demo_task, origins, source_names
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


def as_trained(chains: ChainDataset, recorded: dict[str, Any]) -> ChainDataset:
    noise = recorded["noise"]
    if not noise or chains.noise:
        return chains
    return add_noise(chains, noise["ratio"], noise["target"], noise["seed"], "carried" in noise)


def _is_generated(build: dict[str, Any]) -> bool:
    if "parts" in build:
        return all(_is_generated(part["build"]) for part in origins(build))
    task = builders().get(build["command"])
    return bool(task and task.generated and not source_names(build) and EDITED_FROM not in build)


def _built_again(build: dict[str, Any]) -> ChainDataset:
    if "parts" not in build:
        return Build.of(build["command"], build["settings"]).chains()
    parts = {name: as_trained(_built_again(part["build"]), part) for name, part in build["parts"].items()}
    return mixed_dataset(parts, build["settings"]["weights"])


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
    for part in recorded.get("parts", {"": recorded}).values():
        TASKS.get(part["task"])  # a missing plug-in is the cause to name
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
        chains = _built_again(build)
    else:
        raise HfCotError(f"The dataset of this run, {source['name']}, has been moved or changed. {fix}")
    chains = as_trained(chains, recorded)
    require(
        chains.fingerprint == recorded["fingerprint"],
        f"The dataset of this run is gone, and rebuilding it gave other rows (its task or NumPy has changed). {fix}",
    )
    return chains

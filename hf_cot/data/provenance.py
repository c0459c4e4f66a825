"""Where a run's rows came from, and getting the same rows back later."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hf_cot.data.chains import ChainDataset
from hf_cot.data.composition import DEMO_SETTINGS, CompositionSettings, build_composition
from hf_cot.data.folder import MANIFEST, describe, locate_dataset, read_dataset
from hf_cot.data.noise import add_noise
from hf_cot.errors import HfCotError, require
from hf_cot.files import read_json


@dataclass(frozen=True)
class SourcedDataset:
    chains: ChainDataset
    source: dict[str, Any]
    """`name` as typed, `path` from the run folder or `revision` on the Hub, and the `fingerprint` before any noise
    that the recipe added."""

    def record(self) -> dict[str, Any]:
        return describe(self.chains) | {"source": self.source}


def open_source(name: str | None, revision: str | None, run_folder: Path) -> SourcedDataset:
    """With no name, the demo's graph."""
    path, commit = None, None
    if name is None:
        chains = build_composition(DEMO_SETTINGS)
    else:
        folder, commit = locate_dataset(name, revision)
        chains = read_dataset(folder)
        path = None if commit else Path(os.path.relpath(folder.resolve(), run_folder.resolve())).as_posix()
    return SourcedDataset(chains, {"name": name, "path": path, "revision": commit, "fingerprint": chains.fingerprint})


def _as_trained(chains: ChainDataset, recorded: dict[str, Any]) -> ChainDataset:
    noise = recorded["noise"]
    return add_noise(chains, noise["ratio"], noise["target"], noise["seed"]) if noise and not chains.noise else chains


def recorded_dataset(recorded: dict[str, Any], run_folder: Path) -> ChainDataset:
    """The rows that a run was trained on: from beside the run, under the name typed, rebuilt, or from the Hub."""
    source, build = recorded["source"], recorded["build"]
    places = [] if source["path"] is None else [run_folder / source["path"], Path(source["name"]).expanduser()]
    found = [
        folder
        for folder in places
        if (folder / MANIFEST).is_file() and read_json(folder / MANIFEST).get("fingerprint") == source["fingerprint"]
    ]
    mend = "Name a folder that holds it with --dataset."
    if found:
        chains = read_dataset(found[0])
    elif source["revision"]:
        chains = read_dataset(locate_dataset(source["name"], source["revision"])[0])
    elif build["command"] == "composition" and "triples" not in build["settings"]:
        settings: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in build["settings"].items()}
        chains = build_composition(CompositionSettings(**settings))
    else:
        raise HfCotError(f"The dataset of this run, {source['name']}, has been moved or changed. {mend}")
    chains = _as_trained(chains, recorded)
    require(
        chains.fingerprint == recorded["fingerprint"],
        f"The dataset of this run is gone, and rebuilding it gave other rows (another NumPy, perhaps). {mend}",
    )
    return chains


def other_dataset(name: str, recorded: dict[str, Any]) -> ChainDataset:
    """A dataset to test a run on. On a graph it must be the run's own graph, with the same part held out."""
    chains = read_dataset(locate_dataset(name)[0])
    if chains.fingerprint in (recorded["fingerprint"], recorded["source"]["fingerprint"]):
        return _as_trained(chains, recorded)
    require(
        chains.task.name == recorded["task"],
        f"{name} holds the {chains.task.name} task, but the run's is {recorded['task']}. Name such a dataset.",
    )
    own_graph = "triples" in recorded["build"]["settings"]
    graph_flags = "--triples, --multi-tail" if own_graph else "--entities, --relations, --out-degree"
    require(
        chains.graph_fingerprint == recorded["graph_fingerprint"],
        f"{name} has another graph, or another part of it held out, than the run was trained on, so its scores would "
        f"mean nothing. Build it with the run's {graph_flags}, --ood-fraction, --split-by and --seed.",
    )
    # Its training sample is not this run's.
    return replace(chains, splits={split: rows for split, rows in chains.splits.items() if split != "train_sample"})

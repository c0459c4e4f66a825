"""What a run's settings stand for before anything is trained: its rows, and its record."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hf_cot.data.noise import add_noise
from hf_cot.data.provenance import SourcedDataset, open_source
from hf_cot.runs import Run
from hf_cot.tasks import check_style
from hf_cot.training.checks import check_noise_is_seen

_LIBRARIES = ("hf_cot", "torch", "transformers", "trl", "peft", "accelerate", "numpy")


def dataset_for(settings: dict[str, Any], folder: Path) -> SourcedDataset:
    name, reasoning = settings["dataset_name"], settings["reasoning"]
    ratio, target = settings["noise_ratio"], settings["noise_target"]
    data = open_source(name, settings["dataset_revision"], folder)
    if noise := data.chains.noise:
        check_noise_is_seen(reasoning, noise["ratio"], noise["target"], f"The dataset {name}")
    return replace(data, chains=add_noise(data.chains, ratio, target, settings["noise_seed"]))


def planned_run(settings: dict[str, Any], folder: Path, data: SourcedDataset) -> Run:
    style = check_style(data.chains.task, settings["chain_style"] or data.chains.style)
    versions = {name: version(name) for name in _LIBRARIES}
    return Run(folder, settings | {"chain_style": style}, data.record(), versions=versions)

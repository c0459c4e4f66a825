"""Building a dataset into a folder, with every cheap check before the long work."""

from pathlib import Path
from typing import Any

from hf_cot.data.chains import ChainDataset
from hf_cot.data.composition import CompositionSettings, build_composition
from hf_cot.data.folder import building, check_same_build, write_dataset
from hf_cot.data.noise import add_noise, check_noise
from hf_cot.data.own_chains import ChainsSettings, build_chains
from hf_cot.data.own_graph import MultiTail, build_own_graph, plan_own_graph
from hf_cot.tasks.base import NoiseTarget


def make_composition(
    folder: Path,
    settings: CompositionSettings,
    noise_ratio: float = 0.0,
    noise_target: NoiseTarget = "steps",
    noise_seed: int = 0,
    overwrite: bool = False,
) -> ChainDataset:
    check_noise(noise_ratio, noise_target, noise_seed)
    with building(folder, settings.build, overwrite):
        data = add_noise(build_composition(settings), noise_ratio, noise_target, noise_seed)
        write_dataset(data, folder, overwrite)
    return data


def make_own_graph(
    folder: Path,
    source: str,
    multi_tail: MultiTail,
    given: dict[str, Any],
    noise_ratio: float = 0.0,
    noise_target: NoiseTarget = "steps",
    noise_seed: int = 0,
    overwrite: bool = False,
) -> ChainDataset:
    check_noise(noise_ratio, noise_target, noise_seed)
    with building(folder, None, overwrite):  # the settings are known only when the graph has been read
        plan = plan_own_graph(source, multi_tail, **given)
        check_same_build(folder, plan.build, overwrite)
        data = add_noise(build_own_graph(plan), noise_ratio, noise_target, noise_seed)
        write_dataset(data, folder, overwrite)
    return data


def make_chains(
    folder: Path, settings: ChainsSettings, noise_ratio: float = 0.0, noise_seed: int = 0, overwrite: bool = False
) -> ChainDataset:
    check_noise(noise_ratio, "steps", noise_seed)
    with building(folder, settings.build, overwrite):
        data = add_noise(build_chains(settings), noise_ratio, "steps", noise_seed)
        write_dataset(data, folder, overwrite)
    return data

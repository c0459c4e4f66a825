"""Building a dataset into a folder, with every cheap check before the long work."""

from pathlib import Path

from hf_cot.data.chains import ChainDataset
from hf_cot.data.composition import CompositionSettings, build_composition
from hf_cot.data.folder import check_output_folder, write_dataset
from hf_cot.data.noise import add_noise, check_noise
from hf_cot.data.own_chains import ChainsSettings, build_chains
from hf_cot.data.own_graph import OwnGraph, build_own_graph
from hf_cot.tasks.base import NoiseTarget


def make_composition(
    folder: Path,
    settings: CompositionSettings | OwnGraph,
    noise_ratio: float = 0.0,
    noise_target: NoiseTarget = "steps",
    noise_seed: int = 0,
    overwrite: bool = False,
) -> ChainDataset:
    check_noise(noise_ratio, noise_target, noise_seed)
    check_output_folder(folder, settings.build, overwrite)
    clean = build_own_graph(settings) if isinstance(settings, OwnGraph) else build_composition(settings)
    data = add_noise(clean, noise_ratio, noise_target, noise_seed)
    write_dataset(data, folder, overwrite)
    return data


def make_chains(
    folder: Path, settings: ChainsSettings, noise_ratio: float = 0.0, noise_seed: int = 0, overwrite: bool = False
) -> ChainDataset:
    check_noise(noise_ratio, "steps", noise_seed)
    check_output_folder(folder, settings.build, overwrite)
    data = add_noise(build_chains(settings), noise_ratio, "steps", noise_seed)
    write_dataset(data, folder, overwrite)
    return data

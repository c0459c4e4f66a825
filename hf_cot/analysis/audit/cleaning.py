"""Writing the dataset without its suspect rows, and a control without as many others."""

from pathlib import Path

import numpy as np

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.edits import edited_dataset
from hf_cot.data.folder import MANIFEST, describe, save_dataset
from hf_cot.store.folders import check_folder


def check_places(folders: list[Path], source: Path | None, overwrite: bool) -> None:
    """Before the long work. `source` is the folder of the dataset that is audited."""
    places = [folder.resolve() for folder in folders]
    require(len(set(places)) == len(places), "--cleaned and --control name one folder. Give each its own.")
    for folder, place in zip(folders, places, strict=True):
        check_folder(folder, "an hf_cot dataset", MANIFEST)
        require(place != (source and source.resolve()), f"{folder} is the dataset to audit. Choose another folder.")
        require(
            overwrite or not (folder / MANIFEST).exists(),
            f"{folder} holds a dataset. Choose another folder, or pass --overwrite to replace it.",
        )


def at_random(count: int, among: np.ndarray, seed: int) -> np.ndarray:
    """A choice of so many of the rows where `among` holds."""
    chosen = np.zeros_like(among)
    chosen[np.random.default_rng(seed).choice(np.flatnonzero(among), count, replace=False)] = True
    return chosen


def write_without(data: ChainDataset, dropped: np.ndarray, why: str, folder: Path, overwrite: bool) -> None:
    """The task and the tests stay. `why` ends the sentence with which its card says what was left out."""
    splits = data.splits | {"train": data.splits["train"].filter(~dropped)}
    edit = f"`hf-cot audit` then left out {dropped.sum():,} of {len(dropped):,} training rows, {why}."
    cleaned = edited_dataset(splits, [describe(data)], data.teacher_questions, edit)
    save_dataset(cleaned, folder, overwrite)

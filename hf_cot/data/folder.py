"""Dataset folders: a Hub dataset repo of Parquet files, with a card and a manifest."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.files import read_record, write_json, write_text
from hf_cot.core.hub.faults import hub_faults
from hf_cot.core.hub.names import VARIANTS, HubName, hub_name, variant_folder
from hf_cot.core.notices import notify, progress_bar
from hf_cot.data.card import CONFIG_FOLDERS, dataset_card
from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.data.sameness import NO_QUESTIONS
from hf_cot.data.sources import looks_like_hub_id
from hf_cot.plugins.formats import for_trl
from hf_cot.plugins.task import Reasoning
from hf_cot.store.folders import check_folder, claimed, replacing
from hf_cot.store.migrations import migrated_dataset

FORMAT_VERSION = 2
MANIFEST = "hf_cot_dataset.json"
TEACHER_QUESTIONS = "teacher_questions.npy"
_CARD = "README.md"
_CHAINS = CONFIG_FOLDERS["default"]


class AnotherDataset(HfCotError):
    """A folder holds other rows than those that were to be written to it."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"{folder} holds another dataset. Choose another folder, or pass --overwrite to replace it.")


def describe(data: ChainDataset) -> dict[str, Any]:
    """What identifies a dataset and rebuilds it. Runs record this too."""
    parts = {name: {"task": part.task.name, "style": part.style} for name, part in data.parts.items()}
    return {
        "task": data.task.name,
        "style": data.style,
        "build": data.build,
        "noise": data.noise,
        "splits": data.sizes,
        "fingerprint": data.fingerprint,
        "graph_fingerprint": data.graph_fingerprint,
        "counts": data.counts,
    } | ({"parts": parts} if parts else {})


def read_manifest(folder: Path) -> dict[str, Any]:
    return migrated_dataset(read_record(folder / MANIFEST, FORMAT_VERSION))


def parquet_files(splits: Iterable[str]) -> list[str]:
    return [f"{config}/{split}.parquet" for config in CONFIG_FOLDERS.values() for split in splits]


def check_same(folder: Path, build: dict[str, Any], fingerprint: str | None = None) -> None:
    """Refuse a folder that holds another dataset. A setting that is `...` is not known before the rows are."""
    if not (folder / MANIFEST).exists():
        return
    there = read_manifest(folder)
    earlier = there.get("build", {}).get("settings", {})
    settings = {key: earlier.get(key) if value is ... else value for key, value in build["settings"].items()}
    if there.get("build") != build | {"settings": settings} or fingerprint not in (None, there.get("fingerprint")):
        raise AnotherDataset(folder)


def _write_split(data: ChainDataset, split: str, folder: Path, advance: Callable[[int], Any]) -> None:
    table, task, style = data.splits[split], data.task, data.style
    pq.write_table(table, folder / _CHAINS / f"{split}.parquet", row_group_size=100_000)
    reasonings: tuple[Reasoning, ...] = ("cot", "direct")
    schema = pa.Table.from_pylist([for_trl("", "", style)]).schema
    with ExitStack() as stack:
        writers = {
            reasoning: stack.enter_context(pq.ParquetWriter(folder / reasoning / f"{split}.parquet", schema))
            for reasoning in reasonings
        }
        for rows in row_batches(table):
            for reasoning, writer in writers.items():
                written = [for_trl(*task.write(row, reasoning, style), style) for row in rows]
                writer.write_table(pa.Table.from_pylist(written, schema=schema))
            advance(len(rows))


def _keep_edited_card(folder: Path, new_card: str) -> None:
    text = (folder / _CARD).read_bytes()
    with suppress(HfCotError):  # of a damaged dataset, nobody can say what its card was
        if text == new_card.encode() or text == dataset_card(read_dataset(folder)).encode():
            return
    kept = next(path for number in count(1) if not (path := folder / f"README.earlier-{number}.md").exists())
    kept.write_bytes(text)
    notify(f"The earlier card may have been edited, so it is kept as {kept}.")


def write_dataset(data: ChainDataset, folder: Path, overwrite: bool = False) -> None:
    """Write every file aside first, then swap them in. Files that hf_cot did not write stay."""
    check_folder(folder, "an hf_cot dataset", MANIFEST)
    earlier_splits: Iterable[str] = data.splits  # if a damaged manifest cannot name its own
    if (folder / MANIFEST).exists():
        if not overwrite:
            check_same(folder, data.build, data.fingerprint)
        with suppress(HfCotError, KeyError):
            earlier_splits = read_manifest(folder)["splits"]
    # The same rows keep their card, which their owner may have added to.
    new_card = overwrite or not ((folder / _CARD).exists() and (folder / MANIFEST).exists())
    earlier = [*parquet_files(earlier_splits), TEACHER_QUESTIONS, *([_CARD] if new_card else []), MANIFEST]
    with replacing(folder, earlier, MANIFEST) as staged:
        for subfolder in CONFIG_FOLDERS.values():
            (staged / subfolder).mkdir()
        with progress_bar("Writing", sum(data.sizes.values()), "row") as bar:
            for split in data.splits:
                _write_split(data, split, staged, bar.update)
        manifest = {"format_version": FORMAT_VERSION, **describe(data)}
        if len(data.teacher_questions):
            np.save(staged / TEACHER_QUESTIONS, data.teacher_questions)
            manifest["has_teacher_questions"] = True
        write_json(staged / MANIFEST, manifest)
        if new_card:
            write_text(staged / _CARD, card := dataset_card(data))
            if (folder / _CARD).exists():
                _keep_edited_card(folder, card)


def claimed_for_dataset(folder: Path) -> AbstractContextManager[None]:
    """Under a launcher every rank runs the same script, so they take turns."""
    return claimed(folder, "an hf_cot dataset", MANIFEST, wait="RANK" in os.environ)


def save_dataset(data: ChainDataset, folder: Path, overwrite: bool = False) -> None:
    """`write_dataset`, for rows that are there already."""
    with claimed_for_dataset(folder):
        write_dataset(data, folder, overwrite)


def _hub_folder(name: HubName, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    with hub_faults(name):
        return Path(snapshot_download(name.repo, repo_type="dataset", revision=name.revision, allow_patterns=patterns))


def _lacks(name: str, variant: str | None, folder: Path) -> HfCotError:
    variants = sorted(path.parent.name for path in folder.glob(f"{VARIANTS}/*/{MANIFEST}"))
    if variants := ["default", *variants] if (folder / MANIFEST).is_file() else variants:
        lacking = f"no variant {variant}" if variant else "only named variants"
        return HfCotError(f"{name} has {lacking}. Choose one of {', '.join(variants)}, as in {name}:{variants[-1]}.")
    return HfCotError(f"{name} is not an hf_cot dataset. Convert it with one of the commands of `hf-cot data`.")


def locate_dataset(text: str, revision: str | None = None, variant: str | None = None) -> tuple[Path, HubName | None]:
    """The folder that holds a dataset and, if it was fetched from the Hub, its name there at the very commit."""
    name, folder = hub_name(text, revision, variant), Path(text).expanduser()
    if folder.exists():
        require(not revision, f"{text} is a folder, which has no revisions. Leave out --dataset_revision.")
        if variant and not (folder / variant_folder(variant) / MANIFEST).is_file():
            raise _lacks(text, variant, folder)
        return folder / variant_folder(variant), None
    if not (name and looks_like_hub_id(name.repo)):
        raise HfCotError(f"There is no dataset folder {text}. Build one with `hf-cot data`.")
    prefix = variant_folder(name.variant)
    folder = _hub_folder(name, [prefix + MANIFEST, prefix + TEACHER_QUESTIONS, f"{prefix}{_CHAINS}/*", "README.md"])
    if not (folder / prefix / MANIFEST).is_file():
        raise _lacks(name.repo, name.variant, _hub_folder(name, [f"*{MANIFEST}", "README.md"]))
    return folder / prefix, HubName(name.repo, name.variant if prefix else None, folder.name)


def read_dataset(folder: Path) -> ChainDataset:
    require(
        (folder / MANIFEST).is_file(),
        f"{folder} is not an hf_cot dataset: it has no {MANIFEST}. Build or convert one with `hf-cot data`.",
    )
    manifest = read_manifest(folder)
    fix = "Build it again with --overwrite."
    try:
        # pyarrow 24's `read_table` would make a column of a folder such as `seed=0`.
        splits = {split: pq.ParquetFile(folder / _CHAINS / f"{split}.parquet").read() for split in manifest["splits"]}
        seen = np.load(folder / TEACHER_QUESTIONS) if manifest.get("has_teacher_questions") else NO_QUESTIONS
    except (OSError, EOFError, ValueError, pa.ArrowException) as error:
        raise HfCotError(f"The dataset in {folder} has a missing or damaged file: {first_line(error)}. {fix}") from None
    data = ChainDataset(
        splits, manifest["build"], manifest["graph_fingerprint"], manifest["noise"], manifest["counts"], seen
    )
    require(
        data.fingerprint == manifest["fingerprint"],
        f"The rows in {folder} are not those that its {MANIFEST} describes. {fix}",
    )
    return data

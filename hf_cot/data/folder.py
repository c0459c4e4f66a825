"""Dataset folders: a Hub dataset repo of Parquet files, with a card and a manifest."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_cot.data.card import CONFIG_FOLDERS, dataset_card
from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.data.sources import hub_errors, looks_like_hub_id
from hf_cot.errors import HfCotError, first_line, require
from hf_cot.files import read_record, visible_entries, write_json, write_text
from hf_cot.tasks import Reasoning, for_trl

FORMAT_VERSION = 1
MANIFEST = "hf_cot_dataset.json"
_CHAINS = CONFIG_FOLDERS["default"]


def describe(data: ChainDataset) -> dict[str, Any]:
    """What identifies a dataset and rebuilds it. Runs record this too."""
    return {
        "task": data.task.name,
        "style": data.style,
        "build": data.build,
        "noise": data.noise,
        "splits": data.sizes,
        "fingerprint": data.fingerprint,
        "graph_fingerprint": data.graph_fingerprint,
    } | ({"counts": data.counts} if data.counts else {})


def check_output_folder(folder: Path, build: dict[str, Any], overwrite: bool) -> None:
    """Refuse, before any long work, a folder that holds something other than the dataset that `build` describes."""
    entries = visible_entries(folder)
    if not entries:
        return
    require(
        MANIFEST in entries,
        f"{folder} holds other work ({', '.join(entries[:3])}), not an hf_cot dataset. Choose a new or empty folder.",
    )
    if not overwrite:
        _require_same(folder, "build", build)


def _require_same(folder: Path, key: str, value: Any) -> None:
    require(
        read_record(folder / MANIFEST, FORMAT_VERSION).get(key) == value,
        f"{folder} holds another dataset. Choose another folder, or pass --overwrite to replace it.",
    )


def _write_split(data: ChainDataset, split: str, folder: Path) -> None:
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


def write_dataset(data: ChainDataset, folder: Path, overwrite: bool = False) -> None:
    """Write every file aside first, then swap them in. Files that hf_cot did not write stay."""
    check_output_folder(folder, data.build, overwrite)
    if (folder / MANIFEST).exists() and not overwrite:
        _require_same(folder, "fingerprint", data.fingerprint)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        staged = Path(name)
        for subfolder in CONFIG_FOLDERS.values():
            (staged / subfolder).mkdir()
        for split in data.splits:
            _write_split(data, split, staged)
        # The same rows keep their card, which their owner may have added to.
        if overwrite or not (folder / "README.md").exists():
            write_text(staged / "README.md", dataset_card(data))
        write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **describe(data)})
        for entry in sorted(staged.iterdir()):
            if entry.is_dir() and (folder / entry.name).exists():
                shutil.rmtree(folder / entry.name)
            entry.replace(folder / entry.name)


def locate_dataset(name: str, revision: str | None = None) -> tuple[Path, str | None]:
    """The folder that holds a dataset, and its commit if it was fetched from the Hub."""
    folder = Path(name).expanduser()
    if folder.exists():
        return folder, None
    mend = "Build one with `hf-cot data composition`, `hf-cot data math` or `hf-cot data chains`."
    require(looks_like_hub_id(name), f"There is no dataset folder {name}. {mend}")

    from huggingface_hub import snapshot_download

    with hub_errors(f"There is no dataset folder {name}", f"Check the name. {mend}"):
        patterns = [MANIFEST, f"{_CHAINS}/*"]
        folder = Path(snapshot_download(name, repo_type="dataset", revision=revision, allow_patterns=patterns))
    require(
        (folder / MANIFEST).is_file(),
        f"{name} on the Hub is not an hf_cot dataset. Convert it first, as in `hf-cot data math --train {name} ...`.",
    )
    return folder, folder.name


def read_dataset(folder: Path) -> ChainDataset:
    require(
        (folder / MANIFEST).is_file(),
        f"{folder} is not an hf_cot dataset: it has no {MANIFEST}. Build one with `hf-cot data composition`, "
        "or convert your files with `hf-cot data math` or `hf-cot data chains`.",
    )
    manifest = read_record(folder / MANIFEST, FORMAT_VERSION)
    mend = "Build it again with --overwrite."
    try:
        splits = {split: pq.read_table(folder / _CHAINS / f"{split}.parquet") for split in manifest["splits"]}
    except (OSError, pa.ArrowException) as error:
        raise HfCotError(
            f"The dataset in {folder} has a missing or damaged file: {first_line(error)}. {mend}"
        ) from None
    counts = manifest.get("counts", {})
    data = ChainDataset(splits, manifest["build"], manifest["graph_fingerprint"], manifest["noise"], counts)
    require(
        data.fingerprint == manifest["fingerprint"],
        f"The rows in {folder} are not those that its {MANIFEST} describes. {mend}",
    )
    return data

"""A run folder: the names of its files, and the record that says how it was made."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_cot.errors import HfCotError, require
from hf_cot.files import read_json, read_json_lines, read_record, write_json

FORMAT_VERSION = 1
RECORD = "hf_cot_run.json"
HISTORY = "history.jsonl"
EVAL_RESULTS = "eval_results.json"
TRAIN_RESULTS = "train_results.json"
PREDICTIONS = "predictions"
EVALUATIONS = "evaluations"
ANALYSES = "analyses"


def checkpoint_folders(folder: Path) -> dict[int, Path]:
    """By step, oldest first, whether complete or not."""
    names = (re.fullmatch(r"checkpoint-([0-9]+)", path.name) for path in folder.glob("checkpoint-*") if path.is_dir())
    return dict(sorted((int(name[1]), folder / name[0]) for name in names if name))


def split_names(metrics: dict[str, Any]) -> list[str]:
    """The splits in a flat `eval_<split>_<measure>` mapping, in its order."""
    return [key[len("eval_") : -len("_n")] for key in metrics if key.startswith("eval_") and key.endswith("_n")]


@dataclass
class Run:
    folder: Path
    settings: dict[str, Any]
    """Every flag's resolved value, and `world_size`."""

    dataset: dict[str, Any]
    """What `describe` says of the rows trained on, noise included, and under `source` where they came from."""

    finished: bool = False
    versions: dict[str, str] | None = None

    @classmethod
    def open(cls, folder: Path) -> "Run":
        require(folder.is_dir(), f"There is no run folder {folder}. Check the path, or train one with `hf-cot train`.")
        require((folder / RECORD).is_file(), f"{folder} is not an hf_cot run: it has no {RECORD}. Name a run's folder.")
        record = read_record(folder / RECORD, FORMAT_VERSION)
        try:
            return cls(folder, record["settings"], record["dataset"], record["finished"], record["versions"])
        except KeyError as error:
            raise HfCotError(f"{folder / RECORD} has lost its {error}. Restore it from a copy.") from None

    def save(self) -> None:
        record = {"finished": self.finished, "settings": self.settings, "dataset": self.dataset}
        write_json(self.folder / RECORD, {"format_version": FORMAT_VERSION, **record, "versions": self.versions})

    def history(self) -> list[dict[str, Any]]:
        return read_json_lines(self.folder / HISTORY)

    def eval_results(self) -> dict[str, Any]:
        return read_json(self.folder / EVAL_RESULTS)

    def train_results(self) -> dict[str, Any]:
        return read_json(self.folder / TRAIN_RESULTS)

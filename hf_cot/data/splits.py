"""A dataset as `datasets` holds it, for a notebook, and the way back from what a user has made of it."""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.data.chains import ChainDataset
from hf_cot.data.edits import edited_dataset
from hf_cot.data.folder import MANIFEST, check_same, describe, save_dataset
from hf_cot.data.sameness import NO_QUESTIONS, all_of
from hf_cot.data.shortcuts import Shortcuts, shortcut_scores
from hf_cot.plugins.builds import is_derived

# Starts the line of a split's description that says where it is from. `filter`, `map` and the others hand that on.
_MARK = "hf_cot dataset: "
# Starts the line with the hashes of the questions that its teachers were trained on.
_TEACHERS_MARK = "hf_cot teacher questions: "


def _description(chains: ChainDataset) -> str:
    seen = b64encode(chains.teacher_questions.tobytes()).decode()
    return _MARK + json.dumps(describe(chains)) + (f"\n{_TEACHERS_MARK}{seen}" if seen else "")


def _marked(given: Mapping[str, datasets.Dataset], mark: str) -> list[str]:
    """What the splits say of the datasets that they were taken from. Rows from `load_dataset` say nothing."""
    lines = (line for rows in given.values() for line in (rows.info.description or "").splitlines())
    return [line.removeprefix(mark) for line in dict.fromkeys(lines) if line.startswith(mark)]


def _table(split: str, rows: Any) -> pa.Table:
    require(isinstance(rows, datasets.Dataset), f"{split} is a {type(rows).__name__}. Give each split as a Dataset.")
    require(rows.format["type"] != "custom", f"{split} has a transform, which would not be saved. Use `map`.")
    return rows.with_format("arrow")[:]


def _checked(given: Mapping[str, Any]) -> ChainDataset:
    tables = {str(split): _table(split, rows) for split, rows in given.items()}
    seen = all_of(np.frombuffer(b64decode(text), NO_QUESTIONS.dtype) for text in _marked(given, _TEACHERS_MARK))
    chains = edited_dataset(tables, list(map(json.loads, _marked(given, _MARK))), seen)
    for note in chains.notes:
        notify(note)
    return chains


def chains_of(given: Mapping[str, Any]) -> ChainDataset:
    """The rows of a DatasetDict as they stand, checked."""
    return given.chains.as_built() if isinstance(given, Splits) else _checked(given)


def _usual_folder(chains: ChainDataset) -> Path:
    """Different edits or mixtures may give the same rows, and each has a record of its own."""
    mark = chains.fingerprint
    if is_derived(chains.build):
        mark = hashlib.sha256(json.dumps([mark, chains.build], sort_keys=True).encode()).hexdigest()
    return Path("data", f"{chains.task.name}-{mark[:8]}")


class Splits(datasets.DatasetDict):
    """A DatasetDict that knows its `folder`. Once a split is replaced or dropped, it is another dataset in another."""

    _chains: ChainDataset
    _folder: Path
    _given: dict[str, Any]

    @classmethod
    def of(cls, chains: ChainDataset, folder: Path | None = None, as_scored: bool = False) -> "Splits":
        """Rows that have no folder get one under `data/` when they are used."""
        tables = chains.splits | ({name: rows for name, (rows, _) in chains.sifted.items()} if as_scored else {})
        about, splits = _description(chains), cls()
        for name, rows in tables.items():
            mark = f"{chains.fingerprint}-{name[:30]}-{len(rows)}"
            splits[name] = datasets.Dataset(rows, datasets.DatasetInfo(description=about), fingerprint=mark)
        splits._stand_for(chains, folder)
        return splits

    def _stand_for(self, chains: ChainDataset, folder: Path | None = None) -> None:
        self._chains, self._given, self._folder = chains, dict(self), (folder or _usual_folder(chains)).absolute()

    def _follow_changes(self) -> None:
        same = (self[name] is rows and rows.format["type"] != "custom" for name, rows in self._given.items())
        if not (self.keys() == self._given.keys() and all(same)):
            chains = _checked(self)
            self._stand_for(chains, self._folder if chains.fingerprint == self._chains.fingerprint else None)

    @property
    def chains(self) -> ChainDataset:
        self._follow_changes()
        return self._chains

    @property
    def folder(self) -> Path:
        self._follow_changes()
        return self._folder

    @property
    def shortcuts(self) -> Shortcuts:
        """By split and rule, the accuracy of the commonest answer and of the task's cheap rules."""
        return shortcut_scores(self.chains)

    def __fspath__(self) -> str:
        """The folder, which holds these very rows."""
        if not (self.folder / MANIFEST).exists():
            save_dataset(self.chains.as_built(), self.folder)
            if is_derived(self.chains.build):
                notify(f"The rows are saved in {self.folder}. Keep it with the runs that use them.")
        check_same(self.folder, self.chains.build, self.chains.fingerprint)
        return str(self.folder)

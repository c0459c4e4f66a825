"""A dataset as `datasets` holds it, for a notebook."""

from functools import cached_property
from pathlib import Path
from typing import Any

import datasets

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.folder import MANIFEST, check_same, write_dataset
from hf_cot.data.shortcuts import Shortcuts, shortcut_scores


class Splits(datasets.DatasetDict):
    """A DatasetDict that knows its `folder`, and so can be trained and tested on."""

    chains: ChainDataset
    folder: Path
    _given: dict[str, Any]

    @classmethod
    def of(cls, chains: ChainDataset, folder: Path | None = None, as_scored: bool = False) -> "Splits":
        """Rows that have no folder get one under `data/` when they are used."""
        tables = chains.splits | ({name: rows for name, (rows, _) in chains.sifted.items()} if as_scored else {})
        marks = {name: f"{chains.fingerprint}-{name[:30]}-{len(rows)}" for name, rows in tables.items()}
        splits = cls({name: datasets.Dataset(rows, fingerprint=marks[name]) for name, rows in tables.items()})
        splits.chains, splits._given = chains, dict(splits)
        splits.folder = (folder or Path("data", f"{chains.task.name}-{chains.fingerprint[:8]}")).absolute()
        return splits

    @cached_property
    def shortcuts(self) -> Shortcuts:
        """By split and rule, the accuracy of the commonest answer and of the task's cheap rules."""
        return shortcut_scores(self.chains)

    def __fspath__(self) -> str:
        """The folder, which holds these very rows."""
        require(
            self.keys() == self._given.keys() and all(self[name] is rows for name, rows in self._given.items()),
            "This dataset was changed after it was built. Build the rows that you want, with a task of your own.",
        )
        if not (self.folder / MANIFEST).exists():
            write_dataset(self.chains, self.folder)
        check_same(self.folder, self.chains.build, self.chains.fingerprint)
        return str(self.folder)

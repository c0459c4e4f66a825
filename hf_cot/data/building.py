"""From a task and its settings to a dataset, with every cheap check before the long work."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any, Self

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.folder import check_same, claimed_for_dataset, write_dataset
from hf_cot.data.generated import generated_dataset
from hf_cot.data.noise import add_noise
from hf_cot.plugins.builds import Noise, build_settings, builder
from hf_cot.plugins.settings import settings_of, typed_values
from hf_cot.plugins.task import Task
from hf_cot.plugins.task_protocols import BuildsInFolder

# A test split this small has a 95% interval up to 0.2 wide.
_FEW_ROWS = 100
_SHOWN_ROWS = 5


@dataclass(frozen=True)
class Build:
    task: Task
    settings: Any
    common: dict[str, Any]
    """The seed and the style, where the task's Settings lack them."""
    noise: Noise

    @classmethod
    def of(cls, command: str, given: Mapping[str, Any]) -> Self:
        task = builder(command)
        known = build_settings(task)
        values = {name: setting.default for name, setting in known.items()} | typed_values(known, given, command)
        own, noise = (
            {name: values.pop(name) for name in settings_of(group) if name in values}
            for group in (task.Settings, Noise)
        )
        return cls(task, task.Settings(**own), values, Noise(**noise))

    @property
    def record(self) -> dict[str, Any]:
        return {
            "command": self.task.command or self.task.name,
            "settings": self.task.recorded(self.settings) | self.common,
        }

    def chains(self, folder: Path | None = None) -> ChainDataset:
        """A task that has its own tables, counts and notes gives a whole ChainDataset in place of rows."""
        task, noise, values = self.task, self.noise, vars(self.settings) | self.common
        rng = Random(values.get("seed", 0))
        if isinstance(task, BuildsInFolder):
            require(folder, f"The {task.name} task builds in a folder. Name one with `out`.")
            data = task.build_in(folder, self.settings, rng)
        else:
            data = task.build(self.settings, rng)
        if not isinstance(data, ChainDataset):
            data = generated_dataset(task, data, values.get("style", task.styles[0]))
        data = replace(data, build=data.build or self.record)
        return add_noise(data, noise.noise_ratio, noise.noise_target, noise.noise_seed, noise.noise_carried)

    def write(self, folder: Path, overwrite: bool = False) -> ChainDataset:
        with claimed_for_dataset(folder):
            if not overwrite:
                check_same(folder, self.record)
            write_dataset(data := self.chains(folder), folder, overwrite)
        return data


def notes_on(data: ChainDataset) -> Iterator[str]:
    """What whoever built it should know."""
    yield from data.notes
    for reason, count in Counter(row.reason for row in data.left_out).items():
        yield f"Warning: {count:,} rows were left out: {reason}."
        yield from [f"  {row.place}: {row.ending!r}" for row in data.left_out if row.reason == reason][:_SHOWN_ROWS]
        if count > _SHOWN_ROWS:
            yield f"  and {count - _SHOWN_ROWS:,} more, which --json lists."
    for split, size in data.sizes.items():
        if split.startswith("test") and size < _FEW_ROWS:
            yield f"Warning: {split} has only {size} rows, so its accuracy will be uncertain."

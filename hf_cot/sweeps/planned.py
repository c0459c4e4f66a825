"""A run for each cell of a grid and each seed, with its dataset and the runs that it waits for."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.plugins.builds import Noise
from hf_cot.plugins.registry import METHODS
from hf_cot.plugins.settings import settings_of
from hf_cot.sweeps.axes import ASKING_FLAGS, EVALUATE_ONLY, Axes, mapping_of, settings_in
from hf_cot.sweeps.datasets import typed_data
from hf_cot.sweeps.follow_ups import typed_evaluation, written_datasets
from hf_cot.sweeps.labels import Label, read_label
from hf_cot.sweeps.named import DATASET, LABEL, Named, check_name, read_named
from hf_cot.training.flags import override


@dataclass(frozen=True)
class PlannedRun:
    name: str
    cell: dict[str, str]
    """Its value on each axis of the grid that it is in."""

    data: dict[str, Any] | None
    """The settings of its dataset, typed. None if `train` names the dataset."""

    train: dict[str, Any]
    """The recipe's flags, as text."""

    after: "dict[str, PlannedRun]" = field(default_factory=dict)
    """The runs of the sweep that it starts from or learns from, by the flag that names each."""

    dataset: str | None = None
    datasets: dict[str, Named] = field(default_factory=dict)
    """The name of the one that it trains on, and all of the sweep's with the run's own `data` settings."""

    rows_from: "PlannedRun | None" = field(default=None, kw_only=True)
    """The run of the sweep whose folder holds its dataset."""

    label: Label | None = field(default=None, kw_only=True)
    labelled_by: "PlannedRun | None" = field(default=None, kw_only=True)
    """How a teacher writes the chains of its dataset, and that teacher if it is a run of the sweep."""

    evaluation: dict[str, Any] | None = field(default=None, kw_only=True)
    """If it trains nothing, its own settings of `evaluate`, typed."""

    @property
    def has_seed(self) -> bool:
        """Whether its scores depend on its seed."""
        return self.evaluation is None or bool(self.evaluation.get("shots") or self.after)

    @property
    def depth(self) -> int:
        """How many runs have to finish before it, one after another."""
        earlier = *self.after.values(), self.rows_from, self.labelled_by
        return max((1 + run.depth for run in earlier if run), default=0)


def _folder_name(cell: dict[str, str], seed: int) -> str:
    """It depends on the run's own values alone, so a grid can gain values and keep its finished runs."""
    name = "".join(f"{axis}={label}," for axis, label in sorted(cell.items()))
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]", "_", name)[:150]
    return f"{safe}{'' if safe == name else hashlib.sha256(name.encode()).hexdigest()[:8] + ','}seed={seed}"


def named_datasets(file: dict[str, Any]) -> dict[str, Named]:
    return read_named(mapping_of(file.get("datasets"), "datasets"))


def _own_datasets(named: dict[str, Named], shared: dict[str, Any], train: dict[str, Any]) -> dict[str, Named]:
    """Each that is built has its own settings over the run's `shared` ones, typed."""
    found = dict(named)
    for name, given in named.items():
        if isinstance(given, dict):
            try:
                found[name] = typed_data(shared | {key.replace("-", "_"): given[key] for key in given}, train)
            except HfCotError as error:
                raise HfCotError(f"`datasets.{name}`: {error}") from None
    return found


def planned_runs(file: dict[str, Any], axes: Axes, seeds: list[int]) -> Iterator[PlannedRun]:
    base = settings_in(file.get("data"), "data", "data.") | settings_in(file.get("train"), "train", "train.")
    named, written = named_datasets(file), written_datasets(file)
    for labels in product(*axes.values()):
        cell = dict(zip(axes, labels, strict=True))
        sections: dict[str, dict[str, Any]] = {"data": {}, "train": {}, LABEL: {}, "evaluate": {}}
        for settings in (base, *(axes[axis][label] for axis, label in cell.items())):
            for section, values in sections.items():
                sections[section] = override(values, {name: v for (at, name), v in settings.items() if at == section})
        data, train = sections["data"] if sections["data"] or "data" in file else None, sections["train"]
        chosen, datasets = None, {}
        if train.get("dataset_name") in written:
            data = None
        elif named:
            require(not train.get("dataset_name"), "Both `datasets` and `train.dataset_name` give a dataset. Keep one.")
            check_name(chosen := sections["data"].pop(DATASET, None), named, DATASET)
            data, datasets = None, _own_datasets(named, sections["data"], train)
        elif data is not None:
            require(not train.get("dataset_name"), "Both `data` and `train.dataset_name` give a dataset. Keep one.")
            data = typed_data(data, train)
        label, evaluation = read_label(sections[LABEL]), None
        if sections["evaluate"].pop(EVALUATE_ONLY, False):  # it waits for no teacher of the variants that train
            label, evaluation = None, typed_evaluation(sections["evaluate"])
            train = {flag: value for flag, value in train.items() if flag in ASKING_FLAGS}
        for seed in seeds:
            name, flags = _folder_name(cell, seed), train | {"seed": str(seed)}
            yield PlannedRun(name, cell, data, flags, {}, chosen, datasets, label=label, evaluation=evaluation)


def _without_noise(run: PlannedRun, source: PlannedRun, rows: str) -> PlannedRun:
    """For a run on `rows` that the source gives. What it has made of its noise is in those already."""
    noise = run.train.keys() & settings_of(Noise)
    require(
        all(run.train[name] == source.train.get(name) for name in noise),
        f"{rows} has the noise of its own run. Give the variant that trains on it no other.",
    )
    return replace(run, train={name: run.train[name] for name in run.train if name not in noise})


def run_flags() -> list[str]:
    """The training flags whose value is a run."""
    return ["init_from", *(flag for method in METHODS.all().values() for flag in method.run_settings())]


def linked_runs(runs: list[PlannedRun], written: list[str]) -> list[PlannedRun]:
    """A variant that a run names stands for its run with the same seed, and the same place on the grid."""
    linked = []
    by_variant: dict[tuple[str | None, str], list[PlannedRun]] = defaultdict(list)
    variants, flags = {run.cell.get("variant") for run in runs} - {None}, run_flags()

    def earlier(run: PlannedRun, key: str, name: str) -> PlannedRun:
        place = (run.cell | {"variant": name}).items()
        found = [other for other in by_variant[name, run.train["seed"]] if other.cell.items() <= place]
        require(
            found and name != run.cell["variant"],
            f"`{key}: {run.train.get(key, name)}` must name an earlier variant with one run for each of this one's.",
        )
        require(found[0].evaluation is None, f"`{key}: {name}` names a variant that trains nothing.")
        return found[0]

    for run in runs:
        named = {flag: name for flag in flags if isinstance(name := run.train.get(flag), str) and name in variants}
        run = replace(run, after={flag: earlier(run, flag, name) for flag, name in named.items()})
        if (rows := run.train.get("dataset_name", "")) in written:
            source = earlier(run, "dataset_name", rows.rpartition("/")[0])
            run = replace(_without_noise(run, source, rows), rows_from=source)
        if run.label and run.label.teacher in variants:
            require("server" not in run.label.given, "A server holds one model, and a variant has many. Take it out.")
            source = earlier(run, LABEL, teacher := run.label.teacher)
            run = replace(_without_noise(run, source, f"What {teacher} labels"), labelled_by=source)
        linked.append(run)
        by_variant[run.cell.get("variant"), run.train["seed"]].append(run)
    return linked

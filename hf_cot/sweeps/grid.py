"""A sweep file as a list of runs."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.yaml_files import read_yaml
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.plugins.builds import Noise, build_settings, builders
from hf_cot.plugins.registry import ANALYSES
from hf_cot.plugins.settings import Setting, as_record, check_names, make_settings, settings_of
from hf_cot.sweeps.baseline import read_baseline
from hf_cot.sweeps.datasets import typed_data
from hf_cot.sweeps.named import DATASET, Named, check_name, read_named, tested_names
from hf_cot.sweeps.slurm import SlurmSettings, read_slurm
from hf_cot.training.flags import FLAGS, RENAMED, flag_names, override, typed_settings

MAX_RUNS = 10_000
SECTIONS = {
    "title": "The report's title.",
    "out": "The folder. `--out` overrides it, and the default is `outputs/` and the file's name.",
    "data": "`command`, the word after `hf-cot data`, and its flags. The default command builds a random graph. Leave "
    "the section out to use `train.dataset_name`, or the demo's graph. Data that needs a model takes the run's.",
    "datasets": "Several datasets by name. Each has settings as in `data`, which holds those that all share; or is a "
    "folder or Hub id; or mixes others, as in `{mix: [NAME, NAME]}` or, with weights, `{mix: {NAME: 3, NAME: 1}}`. "
    "The sweep trains on each, unless `dataset` in `data`, the grid or a variant says on which.",
    "test_on": "The names of the `datasets` that every run is tested on. Default: all that are no mixtures.",
    "train": "The training flags.",
    "grid": "A list of values for each setting that varies. Every combination is run.",
    "variants": "One more axis, for settings that change together. A variant may have a `grid` of its own, and its "
    "`init_from` may name an earlier variant. Its `dataset_name` may be VARIANT/FOLDER, for a dataset that one of the "
    "`analyses` writes for that variant's run.",
    "seeds": "Training seeds. The data and the noise keep theirs, unless the grid varies `data.seed` or `noise_seed`.",
    "baseline": "The arm that the report sets the others against: a variant's name, or values of the grid as in "
    "`{reasoning: direct}`. On the axes that it does not name, an arm's baseline has the arm's values.",
    "analyses": "What follows each run: names, each alone or with settings, as in `[NAME, {NAME: {examples: 50}}]`. "
    "An analysis passes over the runs that it does not apply to.",
    "evaluate": "The settings of a further evaluation of each run, as in `{samples: 128, max_samples: 100}`.",
    "hops_at_once": "Also ask each run in parts of these lengths, as in `[1, 2]`. A direct run takes only the 1.",
    "untuned": "With `true`, also score each pretrained model before tuning, with the CoT prompt.",
    "slurm": "What each run asks of the cluster, with `--executor slurm`: the keys below, and any other "
    'option of `sbatch` by its long name, as in `{gres: "gpu:a100:2", wckey: lab, exclusive: true}`.',
}
_UNTUNED = Setting("untuned", bool, (), None, False, SECTIONS["untuned"])
_SET_BY_THE_SWEEP = {"output_dir": "--out", "seed": "`seeds`", "overwrite": "a new --out", "json": "--json"}

# ("data" or "train", name) -> the value as the file has it
Settings = dict[tuple[str, str], Any]
# axis -> label -> what that choice sets
Axes = dict[str, dict[str, Settings]]


@dataclass(frozen=True)
class PlannedRun:
    name: str
    cell: dict[str, str]
    """Its value on each axis of the grid that it is in."""

    data: dict[str, Any] | None
    """The settings of its dataset, typed. None if `train` names the dataset."""

    train: dict[str, Any]
    """The recipe's flags, as text."""

    after: "PlannedRun | None" = None
    """The run of the sweep that it starts from."""

    dataset: str | None = None
    datasets: dict[str, Named] = field(default_factory=dict)
    """The name of the one that it trains on, and all of the sweep's with the run's own `data` settings."""

    rows_from: "PlannedRun | None" = field(default=None, kw_only=True)
    """The run of the sweep whose folder holds its dataset."""

    @property
    def depth(self) -> int:
        """How many runs have to finish before it, one after another."""
        return max((1 + earlier.depth for earlier in (self.after, self.rows_from) if earlier), default=0)


@dataclass(frozen=True)
class Sweep:
    title: str | None
    out: str | None
    axes: list[str]
    seeds: list[int]
    runs: list[PlannedRun]
    baseline: dict[str, str]
    """Its value on each axis that names it. Empty if there is none."""
    analyses: list[tuple[str, dict[str, Any]]]
    """Each with its settings."""
    evaluate: dict[str, Any]
    """The settings of a further evaluation of each run, if there is one."""
    hops_at_once: list[int]
    untuned: bool
    slurm: SlurmSettings
    test_on: list[str]


def _setting(key: str, value: Any) -> Settings:
    """A bare name is the recipe's flag if there is one, else the data's, and else a method's."""
    section, _, name = str(key).replace("-", "_").rpartition(".")
    section = section or ("data" if name == DATASET else "")
    if not section and name not in (*FLAGS, *RENAMED):
        of_data = ["command", *(setting for task in builders().values() for setting in build_settings(task))]
        check_names([name], [*flag_names(), *of_data], "training or data")
        section = "data" if name in of_data else "train"
    section = section or "train"
    require(section in ("data", "train"), f"`{key}` is in no section. Write `data.{name}` or `train.{name}`.")
    # Noise is the same whichever adds it. The recipe always does, so that its settings are never apart.
    section = "train" if name in settings_of(Noise) else section
    if section == "train":
        require(name not in _SET_BY_THE_SWEEP, f"A sweep sets `{name}` itself. Use {_SET_BY_THE_SWEEP.get(name)}.")
        pushes = typed_settings({name: value}, "train").get("push_to_hub")
        require(not pushes, "Each run of a sweep needs a repo of its own. Push them afterwards with `hf-cot push`.")
    return {(section, name): value}


def _mapping(value: Any, what: str) -> dict[str, Any]:
    require(isinstance(value, dict | None), f"`{what}` must hold `key: value` lines. Check their indentation.")
    return value or {}


def _settings(mapping: Any, what: str, prefix: str = "") -> Settings:
    return {
        key: value
        for name, given in _mapping(mapping, what).items()
        for key, value in _setting(f"{prefix}{name}", given).items()
    }


def _label(value: Any) -> str:
    if isinstance(value, dict):
        return "+".join(f"{key}:{item}" for key, item in value.items())
    return "+".join(value) if isinstance(value, list) else "default" if value is None else value


def _axes(grid: Any, what: str) -> Axes:
    axes: Axes = {}
    for key, values in _mapping(grid, what).items():
        require(isinstance(values, list) and values, f"`{what}.{key}` must be a list of values, as in [2, 4, 8].")
        axes[key] = {_label(value): _setting(key, value) for value in values}
        require(len(axes[key]) == len(values), f"`{what}.{key}` names a value twice. Name each once.")
    return axes


def _grids(file: dict[str, Any]) -> list[Axes]:
    """One for each variant, since a variant may have a grid of its own."""
    shared, grids = _axes(file.get("grid"), "grid"), []
    for name, given in _mapping(file.get("variants"), "variants").items():
        settings = dict(_mapping(given, f"variants.{name}"))
        own = _axes(settings.pop("grid", None), f"variants.{name}.grid")
        for key in own.keys() & shared.keys():
            raise HfCotError(f"`{key}` is varied in two places. Keep one.")
        grids.append({"variant": {str(name): _settings(settings, f"variants.{name}")}} | shared | own)
    for axes in grids or [shared]:
        varied = [key for choices in axes.values() for key in {key for chosen in choices.values() for key in chosen}]
        for section, name in varied:
            require(varied.count((section, name)) == 1, f"`{section}.{name}` is varied in two places. Keep one.")
    return grids or [shared]


def _folder_name(cell: dict[str, str], seed: int) -> str:
    """It depends on the run's own values alone, so a grid can gain values and keep its finished runs."""
    name = "".join(f"{axis}={label}," for axis, label in sorted(cell.items()))
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]", "_", name)[:150]
    return f"{safe}{'' if safe == name else hashlib.sha256(name.encode()).hexdigest()[:8] + ','}seed={seed}"


def _numbers(file: dict[str, Any], key: str, default: list[str], least: int) -> list[int]:
    given = file.get(key, default)
    valid = isinstance(given, list) and all(isinstance(text, str) and text.isdecimal() for text in given)
    numbers = [int(text) for text in given] if valid else []
    require(
        given == default or (numbers and len(numbers) == len(set(numbers)) and min(numbers) >= least),
        f"`{key}` must list distinct numbers, as in [{least}, {least + 1}, {least + 2}].",
    )
    return numbers


def _with_dataset_axis(file: dict[str, Any], axes: Axes) -> Axes:
    """Runs that do not say which of the `datasets` they train on are made for each."""
    chosen = (settings for choices in axes.values() for settings in choices.values())
    if not file.get("datasets") or any(
        ("data", DATASET) in settings for settings in (_settings(file.get("data"), "data", "data."), *chosen)
    ):
        return axes
    return _axes({DATASET: list(file["datasets"])}, "datasets") | axes


def _named(file: dict[str, Any]) -> dict[str, Named]:
    return read_named(_mapping(file.get("datasets"), "datasets"))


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


def _runs(file: dict[str, Any], axes: Axes, seeds: list[int]) -> Iterator[PlannedRun]:
    base = _settings(file.get("data"), "data", "data.") | _settings(file.get("train"), "train", "train.")
    named, written = _named(file), _written_datasets(file)
    for labels in product(*axes.values()):
        cell = dict(zip(axes, labels, strict=True))
        sections: dict[str, dict[str, Any]] = {"data": {}, "train": {}}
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
        for seed in seeds:
            yield PlannedRun(_folder_name(cell, seed), cell, data, train | {"seed": str(seed)}, None, chosen, datasets)


def _written_datasets(file: dict[str, Any]) -> list[str]:
    """VARIANT/FOLDER, for each folder that an analysis is to write."""
    analyses = _analyses(file.get("analyses") or [])
    folders = [given[key] for name, given in analyses for key in ANALYSES.get(name).output_settings if given[key]]
    for folder in folders:
        require(
            re.fullmatch(r"\w[\w.-]*", folder) and folders.count(folder) == 1,
            f"An analysis writes {folder} inside the folder of each run. Give each a plain name of its own.",
        )
    return [f"{variant}/{folder}" for variant in _mapping(file.get("variants"), "variants") for folder in folders]


def _on_rows_of(run: PlannedRun, source: PlannedRun) -> PlannedRun:
    """The noise of the source is in those rows already."""
    noise = run.train.keys() & settings_of(Noise)
    require(
        all(run.train[name] == source.train.get(name) for name in noise),
        f"{run.train['dataset_name']} has the noise of its own run. Give the variant that trains on it no other.",
    )
    return replace(run, rows_from=source, train={name: run.train[name] for name in run.train if name not in noise})


def _linked(runs: list[PlannedRun], written: list[str]) -> list[PlannedRun]:
    """A variant that a run names stands for its run with the same seed, and the same place on the grid."""
    linked = []
    by_variant: dict[tuple[str | None, str], list[PlannedRun]] = defaultdict(list)
    variants = {run.cell.get("variant") for run in runs} - {None}

    def earlier(run: PlannedRun, flag: str, name: str) -> PlannedRun:
        place = (run.cell | {"variant": name}).items()
        found = [other for other in by_variant[name, run.train["seed"]] if other.cell.items() <= place]
        require(
            found and name != run.cell["variant"],
            f"`{flag}: {run.train[flag]}` must name an earlier variant that has one run for each of this one's.",
        )
        return found[0]

    for run in runs:
        if isinstance(name := run.train.get("init_from"), str) and name in variants:
            run = replace(run, after=earlier(run, "init_from", name))
        if run.train.get("dataset_name") in written:
            run = _on_rows_of(run, earlier(run, "dataset_name", run.train["dataset_name"].rpartition("/")[0]))
        linked.append(run)
        by_variant[run.cell.get("variant"), run.train["seed"]].append(run)
    return linked


def _follow_up(given: Any, place: str) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in _mapping(given, place).items()}
    require("server" not in values, "A server holds one model, and a sweep trains many. Take `server` out.")
    return values


def _evaluation(given: Any) -> dict[str, Any]:
    values = _follow_up(given, "evaluate")
    typed = as_record(make_settings(EvaluationSettings, values, "evaluate"))
    return {name: typed[name] for name in values}


def _analyses(given: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    require(isinstance(given, list | dict), "`analyses` must be a list, as in [NAME, {NAME: {examples: 50}}].")
    for item in given if isinstance(given, list) else [given]:
        for name, settings in (item if isinstance(item, dict) else {str(item): None}).items():
            values = _follow_up(settings, f"analyses.{name}")
            yield name, as_record(make_settings(ANALYSES.get(name).Settings, values, name))


def _baseline(given: Any, grids: list[Axes]) -> dict[str, str]:
    places = [dict(zip(axes, labels, strict=True)) for axes in grids for labels in product(*axes.values())]
    return read_baseline({str(key): _label(given[key]) for key in given} if isinstance(given, dict) else given, places)


def _expand(file: dict[str, Any]) -> Sweep:
    for key in file:
        require(key in SECTIONS, f"Unknown section `{key}`. A sweep has {', '.join(SECTIONS)}.")
    for key in ("title", "out"):
        require(isinstance(file.get(key), str | None), f"`{key}` takes one line of text. Put it in quotes.")
    seeds, test_on = _numbers(file, "seeds", ["0"], 0), tested_names(file, _named(file))
    grids = [_with_dataset_axis(file, axes) for axes in _grids(file)]
    count = len(seeds) * sum(math.prod(map(len, axes.values())) for axes in grids)
    require(count <= MAX_RUNS, f"The grid has {count:,} runs, past the limit of {MAX_RUNS:,}. Split it.")
    return Sweep(
        title=file.get("title"),
        out=file.get("out"),
        axes=list(dict.fromkeys(axis for axes in grids for axis in axes)),
        seeds=seeds,
        baseline=_baseline(file.get("baseline"), grids),
        runs=_linked([run for axes in grids for run in _runs(file, axes, seeds)], _written_datasets(file)),
        analyses=list(_analyses(file.get("analyses") or [])),
        evaluate=_evaluation(file.get("evaluate")),
        hops_at_once=_numbers(file, "hops_at_once", [], 1),
        untuned=_UNTUNED.typed(file.get("untuned", False)),
        slurm=read_slurm(_mapping(file.get("slurm"), "slurm")),
        test_on=test_on,
    )


def read_sweep(path: Path) -> Sweep:
    file = read_yaml(path)
    require(file, f"{path} is empty. A sweep has {', '.join(SECTIONS)}.")
    try:
        return _expand(file)
    except HfCotError as error:
        raise HfCotError(f"{path}: {error}") from None

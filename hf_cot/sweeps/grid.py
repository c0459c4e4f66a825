"""A sweep file as a list of runs."""

import math
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.yaml_files import read_yaml
from hf_cot.plugins.settings import Setting
from hf_cot.sweeps.axes import Axes, label_of, mapping_of, read_grids, with_dataset_axis
from hf_cot.sweeps.baseline import read_baseline
from hf_cot.sweeps.follow_ups import read_analyses, read_evaluation, written_datasets
from hf_cot.sweeps.named import tested_names
from hf_cot.sweeps.planned import PlannedRun, linked_runs, named_datasets, planned_runs
from hf_cot.sweeps.slurm import SlurmSettings, read_slurm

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
    "`analyses` writes for that variant's run. With `evaluate_only: true` it trains nothing: its model, or the run "
    "of its `init_from`, is only evaluated. It may then have `shots`, and other settings as `evaluate.NAME`. "
    "With `label: VARIANT`, or `label: {teacher: VARIANT, samples: 4}`, it trains on the chains that the run of that "
    "variant [writes for its dataset](teachers.md#in-a-sweep). A method's `teacher` may name an earlier variant too.",
    "seeds": "Training seeds. The data and the noise keep theirs, unless the grid varies `data.seed` or `noise_seed`.",
    "baseline": "The arm that the report sets the others against: a variant's name, or values of the grid as in "
    "`{reasoning: direct}`. On the axes that it does not name, an arm's baseline has the arm's values.",
    "analyses": "What follows each run: names, each alone or with settings, as in `[NAME, {NAME: {examples: 50}}]`. "
    "An analysis passes over the runs that it does not apply to.",
    "evaluate": "The settings of a further evaluation of each arm, as in `{samples: 128, max_samples: 100}`.",
    "hops_at_once": "Also ask each run in parts of these lengths, as in `[1, 2]`. A direct run takes only the 1.",
    "untuned": "With `true`, also score each pretrained model before tuning, with the CoT prompt.",
    "slurm": "What each run asks of the cluster, with `--executor slurm`: the keys below, and any other "
    'option of `sbatch` by its long name, as in `{gres: "gpu:a100:2", wckey: lab, exclusive: true}`.',
}
_UNTUNED = Setting("untuned", bool, (), None, False, SECTIONS["untuned"])


@dataclass(frozen=True)
class Sweep:
    title: str | None
    axes: list[str]
    seeds: list[int]
    runs: list[PlannedRun]
    """With those of the arms that train nothing."""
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


def _numbers(file: dict[str, Any], key: str, default: list[str], least: int) -> list[int]:
    given = file.get(key, default)
    valid = isinstance(given, list) and all(isinstance(text, str) and text.isdecimal() for text in given)
    numbers = [int(text) for text in given] if valid else []
    require(
        given == default or (numbers and len(numbers) == len(set(numbers)) and min(numbers) >= least),
        f"`{key}` must list distinct numbers, as in [{least}, {least + 1}, {least + 2}].",
    )
    return numbers


def _baseline(given: Any, grids: list[Axes]) -> dict[str, str]:
    places = [dict(zip(axes, labels, strict=True)) for axes in grids for labels in product(*axes.values())]
    return read_baseline(
        {str(key): label_of(given[key]) for key in given} if isinstance(given, dict) else given, places
    )


def _check_served(runs: list[PlannedRun]) -> None:
    """`server_model` is taken on trust, so its scores would be given to each model that is asked under that name."""
    asked: dict[tuple[str, str], list[Any]] = {}
    for run in runs:
        if run.evaluation and (served := run.evaluation.get("server_model")):
            model = [run.after, *map(run.train.get, ("model_name_or_path", "model_revision", "init_from"))]
            require(
                asked.setdefault((run.evaluation["server"], served), model) == model,
                f"A server holds one model as {served}, and the sweep would take it for several. Ask them locally, or "
                "give each a variant and an `evaluate.server_model` of its own.",
            )


def _needed_runs(runs: list[PlannedRun], first_seed: int) -> list[PlannedRun]:
    """An arm that trains nothing has one run, unless the seed chooses its shots or the run that it asks."""
    for run in runs:
        require(
            run.evaluation is None or run.train.get("model_name_or_path") or run.train.get("init_from"),
            f"`variants.{run.cell.get('variant')}` has no model to evaluate. Give `model_name_or_path` or `init_from`.",
        )
    needed = (run for run in runs if run.has_seed or run.train["seed"] == str(first_seed))
    return [run if run.has_seed else replace(run, name=run.name.rpartition(",")[0]) for run in needed]


def _expand(file: dict[str, Any]) -> Sweep:
    for key in file:
        require(key in SECTIONS, f"Unknown section `{key}`. A sweep has {', '.join(SECTIONS)}.")
    for key in ("title", "out"):
        require(isinstance(file.get(key), str | None), f"`{key}` takes one line of text. Put it in quotes.")
    seeds, test_on = _numbers(file, "seeds", ["0"], 0), tested_names(file, named_datasets(file))
    grids = [with_dataset_axis(file, axes) for axes in read_grids(file)]
    count = len(seeds) * sum(math.prod(map(len, axes.values())) for axes in grids)
    require(count <= MAX_RUNS, f"The grid has {count:,} runs, past the limit of {MAX_RUNS:,}. Split it.")
    runs = linked_runs([run for axes in grids for run in planned_runs(file, axes, seeds)], written_datasets(file))
    _check_served(runs)
    return Sweep(
        title=file.get("title"),
        axes=list(dict.fromkeys(axis for axes in grids for axis in axes)),
        seeds=seeds,
        baseline=_baseline(file.get("baseline"), grids),
        runs=_needed_runs(runs, seeds[0]),
        analyses=list(read_analyses(file.get("analyses") or [])),
        evaluate=read_evaluation(file.get("evaluate")),
        hops_at_once=_numbers(file, "hops_at_once", [], 1),
        untuned=_UNTUNED.typed(file.get("untuned", False)),
        slurm=read_slurm(mapping_of(file.get("slurm"), "slurm")),
        test_on=test_on,
    )


def read_sweep(path: Path) -> Sweep:
    return sweep_of(read_yaml(path), path)


def sweep_of(file: dict[str, Any], path: Path) -> Sweep:
    """`file` is what has been read from the path."""
    require(file, f"{path} is empty. A sweep has {', '.join(SECTIONS)}.")
    try:
        return _expand(file)
    except HfCotError as error:
        raise HfCotError(f"{path}: {error}") from None

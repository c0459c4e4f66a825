"""One side of a comparison: what its names stand for, and whether those are the seeds of one setting."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from hf_cot.core.blocks import Record
from hf_cot.core.errors import HfCotError, require
from hf_cot.evaluation.comparisons.origins import DATASET, earlier_runs
from hf_cot.evaluation.comparisons.outputs import Outputs, is_saved, open_outputs, share_task
from hf_cot.plugins.arguments import RULES
from hf_cot.plugins.builds import TEACHERS
from hf_cot.plugins.rebuilding import is_only_labelled
from hf_cot.store.fairness import like_runs
from hf_cot.store.layout import CHECKPOINT_RECORD, SWEEP_RECORD, SWEEP_RUNS
from hf_cot.store.pull import locate_run
from hf_cot.store.runs import RunRecord

# What the seeds of one arm are told apart by.
_SEEDS = ("seed", "data_seed", "noise_seed", "init_weights")
# These say where a run's inputs lay and what it ran on. The dataset's fingerprint and the earlier run stand for them.
_NO_PART_OF_AN_ARM = ("dataset_name", "dataset_config", "dataset_revision", "left_to_default", "world_size")
# These say which weights and samples an evaluation is of.
_OF_ONE_EVALUATION = (
    *("run_id", "model", "step", "of_checkpoint", "seed", "sources"),
    *("dataset", "dataset_fingerprint", "dataset_source"),
)
_MOST_NAMED = 3


@dataclass
class Arm:
    name: str
    seeds: list[Outputs]


def _in_folder(folder: Path) -> list[Path]:
    if is_saved(folder):
        return [folder]
    require(
        not (folder / CHECKPOINT_RECORD).exists(),
        f"{folder} is a checkpoint, which has no predictions. Run `hf-cot evaluate` on it, and compare that.",
    )
    inside = sorted(filter(is_saved, (folder / SWEEP_RUNS if (folder / SWEEP_RECORD).exists() else folder).glob("*")))
    require(inside, f"{folder} is no run or evaluation, and no folder of them. Name one of those, or a file.")
    return inside


def _paths(name: str) -> list[Path]:
    """A name is a path, a pattern with `*`, or a run on the Hub."""
    path = Path(name).expanduser()
    if not path.exists() and any(mark in name for mark in "*?["):
        found = sorted(map(Path, glob.glob(str(path))))
    else:
        found = [locate_run(name, results_only=True)]
    require(found and found[0].exists(), f"There is no run, evaluation or file {name}. Check the path.")
    return [each for path in found for each in (_in_folder(path) if path.is_dir() else [path])]


def _teaching(record: Record) -> Record:
    """How a teacher was made and asked, whatever the seeds."""
    teacher = record["run"]["arm"] if record["run"] else record["weights"]
    return record["settings"] | {"seed": None, "teacher": teacher, "code": record["code"]}


def training_of(run: RunRecord, later: Sequence[str] = ()) -> Record:
    """What makes it one arm and not another."""
    left = {*_SEEDS, *_NO_PART_OF_AN_ARM, *(name for name, rules in RULES.items() if not rules.changes_result)}
    left |= {name for name in run.settings["left_to_default"] if name in RULES and RULES[name].varies}
    settings = {name: value for name, value in run.settings.items() if name not in left}
    settings |= {"init_from": bool(run.settings["init_from"]), DATASET: run.dataset["source"]["fingerprint"]}
    for name, (earlier, part) in earlier_runs(run, later).items():  # each seed may be made from a seed of its own
        settings[name] = part, training_of(earlier, (*later, run.id))
    if is_only_labelled(build := run.dataset["build"]):
        settings[DATASET] = build[TEACHERS][0]["questions_of"], list(map(_teaching, build[TEACHERS]))
    return settings


def _making(outputs: Outputs) -> Record:
    run, settings = outputs.run, outputs.settings
    tested = settings.get("dataset_fingerprint")
    is_own = run and (not tested or run.dataset["fingerprint"].startswith(tested))
    is_final = not settings or (not settings.get("of_checkpoint") and (not run or settings["step"] == run.final_step))
    making = {"the step": "final" if is_final else settings["step"], "the tests": "own" if is_own else tested}
    scoring = {f"the evaluation's {name}": settings[name] for name in settings if name not in _OF_ONE_EVALUATION}
    return (training_of(run) if run else {}) | making | scoring


def _differing(makings: list[Record]) -> list[str]:
    """A setting that only some have comes from another version of a library, or goes with another setting."""

    def differs(values: list[Any]) -> bool:
        return any(value != values[0] for value in values)

    return [name for name in makings[0] if differs([each.get(name, makings[0][name]) for each in makings])]


def _check_one_arm(arm: Arm) -> None:
    runs = [each.run for each in arm.seeds if each.run]
    apart = _differing(list(map(_making, arm.seeds))) or (list(like_runs(runs)) if len(like_runs(runs)) > 1 else [])
    if apart:
        raise HfCotError(
            f"{arm.name} holds several arms, which differ in {', '.join(apart[:_MOST_NAMED])}. A side is the seeds of "
            "one: list them, or give a pattern in quotes, as in 'runs/reasoning=cot,*'."
        )
    # Several models with several choices of examples each would not be independent.
    if len({each.model for each in arm.seeds}) == 1 and len({each.shot_seed for each in arm.seeds}) == len(arm.seeds):
        return
    for one, other in combinations(arm.seeds, 2):
        pair = f"{one.place} and {other.place}"
        require(one.model != other.model, f"{pair} are the same run, which would count as two seeds. Name it once.")
        if one.run and other.run and all(one.run.settings.get(name) == other.run.settings.get(name) for name in _SEEDS):
            raise HfCotError(f"{pair} have the same settings and seed, so they are not two seeds. Name one of them.")


def _open_arm(names: Sequence[str], columns: Mapping[str, str]) -> Arm:
    title = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
    arm = Arm(title, [open_outputs(path, columns) for name in names for path in _paths(name)])
    if len(arm.seeds) > 1:
        _check_one_arm(arm)
    return arm


def open_arms(first: Sequence[str], second: Sequence[str], columns: Mapping[str, str]) -> tuple[Arm, Arm]:
    """`columns` are those of the files among them."""
    arms = _open_arm(first, columns), _open_arm(second, columns)
    share_task([seed for arm in arms for seed in arm.seeds])
    return arms

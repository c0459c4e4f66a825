"""The settings with which a dataset is built, and what can be told from the record of them."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hf_cot.core.errors import require
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.settings import SEED_RULES, Setting, setting, settings_of
from hf_cot.plugins.task import NoiseTarget, Task
from hf_cot.plugins.task_protocols import BuildsInFolder, CarriesNoise, Noisy

# The command of a mixture, whose build has its `parts`.
MIX = "mix"
# The key under which the build of an edited dataset lists those that its rows came from.
EDITED_FROM = "edited_from"
# Beside it, a sentence for each edit, unless all were made in Python.
EDITS = "edits"
# Beside those, the record of each teacher that wrote its chains in turn. That counts as an edit.
TEACHERS = "teachers"


@dataclass(frozen=True, kw_only=True)
class Noise:
    noise_ratio: float = setting(0.0, at_least=0, at_most=1)
    """The chance that a training chain is corrupted or, in maths and text, a step."""
    noise_target: NoiseTarget = "steps"
    """What noise corrupts."""
    noise_seed: int = setting(0, at_least=0)
    """The seed of the noise alone."""
    noise_carried: bool = False
    """Carry a wrong bridge on to the later chains of its first hop, and into test_id. It corrupts that test."""

    def __post_init__(self) -> None:
        require(
            not (self.noise_carried and self.noise_target == "answer"),
            "Carried noise carries a wrong step on, and noise in the answer has none. Put it in steps or both.",
        )


def noise_settings(noise: Mapping[str, Any] | None) -> dict[str, Any]:
    """The settings that gave a dataset's record of its noise. Only carried noise has the key `carried`."""
    return {f"noise_{key}": noise[key] for key in ("ratio", "target", "seed", "carried") if noise and key in noise}


def builders() -> dict[str, Task]:
    """The tasks that can build a dataset, by the word after `hf-cot data`."""
    return {
        task.command or name: task
        for name, task in TASKS.all().items()
        if task.can("build") or isinstance(task, BuildsInFolder)
    }


def builder(name: str) -> Task:
    if task := builders().get(name) or TASKS.all().get(name):
        return task
    raise TASKS.unknown(name, list(builders()))


def demo_task() -> Task:
    return next(task for task in TASKS.all().values() if task.demo_settings and task.__module__.startswith("hf_cot."))


def build_settings(task: Task) -> dict[str, Setting]:
    """The task's own, a seed and a style unless it declares those itself, and noise."""
    own, common = settings_of(task.Settings), []
    if task.generated:
        common.append(Setting("seed", int, (), None, 0, "Another seed draws other rows.", SEED_RULES))
    if task.generated and len(task.styles) > 1:
        common.append(Setting("style", str, task.styles, None, task.styles[0], "How a chain is written."))
    has = {"noise_carried": isinstance(task, CarriesNoise)}
    noise = {name: each for name, each in settings_of(Noise).items() if has.get(name, isinstance(task, Noisy))}
    return own | {each.name: each for each in common if each.name not in own} | noise


def is_derived(build: Mapping[str, Any]) -> bool:
    """Whether it is of an edited or a mixed dataset, whose settings do not say what its rows are."""
    return "parts" in build or EDITED_FROM in build


def origins(build: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The records of the datasets that it mixes, or that it was edited from."""
    return [*build.get("parts", {}).values(), *build.get(EDITED_FROM, ())]


def teachers_of(build: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The records of the teachers that wrote its chains, or those of any of its parts."""
    return [*(each for origin in origins(build) for each in teachers_of(origin["build"])), *build.get(TEACHERS, ())]


def source_names(build: Mapping[str, Any]) -> list[str]:
    """The files, folders and Hub ids that a build read. Further tests are written NAME=SOURCE."""
    task = builders().get(build["command"])
    given = (build["settings"].get(key) or [] for key in (task.source_settings if task else ()))
    names = (name for value in given for name in (value if isinstance(value, list) else [value]))
    inherited = (name for origin in origins(build) for name in source_names(origin["build"]))
    return list(dict.fromkeys([*(re.sub(r"^\w+=", "", name) for name in names), *inherited]))


def build_command(build: dict[str, Any], noise: dict[str, Any] | None, out: str = "DIR") -> str:
    settings = build["settings"] | noise_settings(noise)
    if settings.get("noise_target") == "steps":
        del settings["noise_target"]
    words = ["hf-cot", "data", build["command"], "--out", out]
    for key, values in settings.items():
        for value in values if isinstance(values, list) else [values]:
            flag = f"--{key.replace('_', '-')}"
            if value is not None:
                words += [flag if value else f"--no-{flag[2:]}"] if isinstance(value, bool) else [flag, str(value)]
    return shlex.join(words)

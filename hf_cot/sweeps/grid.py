"""A sweep file as a list of runs. docs/sweeps.md gives the format."""

import difflib
import hashlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from hf_cot.errors import HfCotError, require
from hf_cot.training.flags import FIELDS, override, typed_settings
from hf_cot.yaml_files import read_yaml

MAX_RUNS = 10_000
_SECTIONS = ("data", "train", "grid", "variants", "seeds")
_DATA_TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("entities", "relations", "out_degree", "hops", "test_hops", "seed"), int),
    **dict.fromkeys(("ood_fraction", "ratio"), float),
    "split_by": str,
}
_DATA_LISTS = ("ratio", "hops", "test_hops")
_SET_BY_THE_SWEEP = {"output_dir": "--out", "seed": "`seeds`", "overwrite": "a new --out", "json": "--json"}

# ("data" or "train", name) -> the value as the file has it
Settings = dict[tuple[str, str], Any]


@dataclass(frozen=True)
class PlannedRun:
    name: str
    cell: dict[str, str]
    """Its value on each axis of the grid."""

    data: dict[str, Any] | None
    """The settings of its composition dataset, typed. None if `train` names the dataset."""

    train: dict[str, Any]
    """The recipe's flags, as text."""


@dataclass(frozen=True)
class Sweep:
    axes: list[str]
    seeds: list[int]
    runs: list[PlannedRun]


def _data_value(name: str, value: Any) -> Any:
    try:
        if name in _DATA_LISTS:
            return tuple(map(_DATA_TYPES[name], value if isinstance(value, list) else [value]))
        return _DATA_TYPES[name](value)
    except (TypeError, ValueError):
        raise HfCotError(f"`data.{name}` must be a number, without separators. Mend it.") from None


def _setting(key: str, value: Any) -> Settings:
    """A bare name is the recipe's flag if there is one, and else the data's."""
    section, _, name = str(key).replace("-", "_").rpartition(".")
    section = section or ("data" if name in _DATA_TYPES and name not in FIELDS else "train")
    require(section in ("data", "train"), f"`{key}` is in no section. Write `data.{name}` or `train.{name}`.")
    # Noise is the same whichever adds it. The recipe always does, so that its three settings are never apart.
    section = "train" if name.startswith("noise_") else section
    if section == "train":
        require(name not in _SET_BY_THE_SWEEP, f"A sweep sets `{name}` itself. Use {_SET_BY_THE_SWEEP.get(name)}.")
        pushes = typed_settings({name: value}, "train").get("push_to_hub")
        require(not pushes, "Each run of a sweep needs a repo of its own. Push them afterwards with `hf-cot push`.")
        return {(section, name): value}
    close = difflib.get_close_matches(name, _DATA_TYPES, n=1) or [f"one of {', '.join(_DATA_TYPES)}"]
    require(name in _DATA_TYPES, f"Unknown key `data.{name}`. Did you mean {close[0]}?")
    return {(section, name): _data_value(name, value)}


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


def _axes(file: dict[str, Any]) -> dict[str, dict[str, Settings]]:
    """axis -> label -> what that choice sets."""
    axes: dict[str, dict[str, Settings]] = {}
    if variants := _mapping(file.get("variants"), "variants"):
        axes["variant"] = {str(name): _settings(settings, f"variants.{name}") for name, settings in variants.items()}
    for key, values in _mapping(file.get("grid"), "grid").items():
        require(isinstance(values, list) and values, f"`grid.{key}` must be a list of values, as in [2, 4, 8].")
        choices = [(_setting(key, value), value) for value in values]
        axes[key] = {_label(value): settings for settings, value in choices}
        require(len(axes[key]) == len(values), f"`grid.{key}` names a value twice. Name each once.")
    varied = [key for choices in axes.values() for key in {key for settings in choices.values() for key in settings}]
    for section, name in varied:
        require(varied.count((section, name)) == 1, f"`{section}.{name}` is varied in two places. Keep one.")
    return axes


def _folder_name(cell: dict[str, str], seed: int) -> str:
    """It depends on the run's own values alone, so a grid can gain values and keep its finished runs."""
    name = "".join(f"{axis}={label}," for axis, label in sorted(cell.items()))
    safe = re.sub(r"[^A-Za-z0-9_.,=+-]", "_", name)[:150]
    return f"{safe}{'' if safe == name else hashlib.sha256(name.encode()).hexdigest()[:8] + ','}seed={seed}"


def _expand(file: dict[str, Any]) -> Sweep:
    for key in file:
        require(key in _SECTIONS, f"Unknown section `{key}`. A sweep has {', '.join(_SECTIONS)}.")
    given = file.get("seeds", ["0"])
    valid = isinstance(given, list) and all(isinstance(seed, str) and seed.isdecimal() for seed in given)
    require(
        valid and 0 < len(given) == len(set(map(int, given))), "`seeds` must list distinct numbers, as in [0, 1, 2]."
    )
    seeds = [int(seed) for seed in given]
    base = _settings(file.get("data"), "data", "data.") | _settings(file.get("train"), "train", "train.")
    axes = _axes(file)
    count = len(seeds) * math.prod(map(len, axes.values()))
    require(count <= MAX_RUNS, f"The grid has {count:,} runs, past the limit of {MAX_RUNS:,}. Split it.")

    runs = []
    for labels in product(*axes.values()):
        cell = dict(zip(axes, labels, strict=True))
        sections: dict[str, dict[str, Any]] = {"data": {}, "train": {}}
        for settings in (base, *(axes[axis][label] for axis, label in cell.items())):
            for section, values in sections.items():
                sections[section] = override(values, {name: v for (at, name), v in settings.items() if at == section})
        data = sections["data"] if sections["data"] or "data" in file else None
        named = sections["train"].get("dataset_name")
        require(data is None or not named, "Both `data` and `train.dataset_name` give a dataset. Keep one.")
        runs += [
            PlannedRun(_folder_name(cell, seed), cell, data, sections["train"] | {"seed": str(seed)}) for seed in seeds
        ]
    return Sweep(list(axes), seeds, runs)


def read_sweep(path: Path) -> Sweep:
    file = read_yaml(path)
    require(file, f"{path} is empty. A sweep has {', '.join(_SECTIONS)}.")
    try:
        return _expand(file)
    except HfCotError as error:
        raise HfCotError(f"{path}: {error}") from None

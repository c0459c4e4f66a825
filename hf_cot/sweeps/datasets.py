"""A sweep's `data` section: the settings that each kind of dataset takes, and building it."""

import difflib
import gc
import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from hf_cot.data.composition import CompositionSettings
from hf_cot.data.folder import MANIFEST
from hf_cot.data.jobs import make_composition
from hf_cot.data.math import make_math
from hf_cot.errors import HfCotError, require
from hf_cot.evaluation.probe import BATCH_SIZE, make_twohop
from hf_cot.files import read_json
from hf_cot.notices import notify
from hf_cot.runs import row_version
from hf_cot.training.flags import typed_settings

_GRAPH_KEYS: dict[str, type] = {
    **dict.fromkeys(("entities", "relations", "out_degree", "hops", "test_hops", "seed"), int),
    **dict.fromkeys(("ood_fraction", "ratio"), float),
    **dict.fromkeys(("split_by", "style", "names"), str),
}
_KEYS: dict[str, dict[str, type]] = {
    "composition": _GRAPH_KEYS,
    "math": {"train": str, "test": str, "limit": int},
    "twohop": {"queries": str, "limit": int},
}
_TYPES: dict[str, type] = {"command": str} | {key: kind for keys in _KEYS.values() for key, kind in keys.items()}
DATA_KEYS = frozenset(_TYPES)
_NEEDED = ("train", "test", "queries")
_LISTS = ("ratio", "hops", "test_hops")


def typed_value(name: str, value: Any) -> Any:
    close = difflib.get_close_matches(name, _TYPES, n=1) or [f"one of {', '.join(_TYPES)}"]
    require(name in _TYPES, f"Unknown key `data.{name}`. Did you mean {close[0]}?")
    require(_TYPES[name] is not str or isinstance(value, str), f"`data.{name}` takes one value. Mend it.")
    try:
        if name in _LISTS:
            return tuple(map(_TYPES[name], value if isinstance(value, list) else [value]))
        return _TYPES[name](value)
    except (TypeError, ValueError):
        raise HfCotError(f"`data.{name}` must be a number, without separators. Mend it.") from None


def check_keys(data: dict[str, Any], model: str | None) -> None:
    command = data.get("command", "composition")
    require(command in _KEYS, f"`data.command` is {command}. Choose from {', '.join(_KEYS)}.")
    for key in data.keys() - {"command", *_KEYS[command]}:
        raise HfCotError(f"`data.{key}` is no setting of {command} data. Remove it, or set `data.command`.")
    for key in _KEYS[command].keys() & set(_NEEDED):
        require(data.get(key), f"{command} data needs `data.{key}`: a file, a folder or a Hub id.")
    require(data.get("limit", 1) > 0, "`data.limit` must be 1 or more.")
    require(command == "composition" or model, f"{command} data is text. Name a model in `train.model_name_or_path`.")


def model_of(values: dict[str, Any]) -> str:
    """The pretrained model of some typed flags, with its revision."""
    revision = values.get("model_revision")
    return values["model_name_or_path"] + ("" if revision in (None, "main") else f"@{revision}")


def _probed(folder: Path, **settings: Any) -> None:
    make_twohop(folder, batch_size=BATCH_SIZE, **settings)
    gc.collect()  # the runs need the memory that the model had
    torch.cuda.empty_cache()


def _is_from_first_release(folder: Path) -> bool:
    """It read some answers otherwise, and its runs must go on with the rows that they began with."""
    return (folder / MANIFEST).exists() and row_version(read_json(folder / MANIFEST)) == 1


class Datasets:
    """Runs with the same data settings share one folder."""

    def __init__(self, parent: Path) -> None:
        self.parent = parent
        self.errors: dict[Path, HfCotError | None] = {}

    def folder(self, data: dict[str, Any], flags: dict[str, Any]) -> Path:
        command, given = data.get("command", "composition"), {k: v for k, v in data.items() if k != "command"}
        make: Callable[[Path], object]
        if command == "composition":
            settings = CompositionSettings(**given)
            identity, make = settings.build, partial(make_composition, settings=settings)
        elif command == "math":
            identity, make = data, partial(make_math, **given)
        else:  # its subsets depend on what the model knows
            values = typed_settings(flags, "train")
            model, trust = model_of(values), values.get("trust_remote_code", False)
            identity = data | {"model": model}
            make = partial(
                _probed, source=given["queries"], model=model, limit=given.get("limit"), trust_remote_code=trust
            )
        folder = self.parent / hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
        if folder not in self.errors:
            # Built again even if it is there: that mends a build that was killed, and shows a source that has changed.
            notify(f"{'Checking' if (folder / MANIFEST).exists() else 'Building'} the dataset {folder}.")
            self.errors[folder] = None
            try:
                make(folder)
            except HfCotError as error:
                if _is_from_first_release(folder):
                    notify(f"Warning: the sweep keeps the rows that an earlier release built, though: {error}")
                else:
                    self.errors[folder] = error
        if failure := self.errors[folder]:
            raise failure
        return folder

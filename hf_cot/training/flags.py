"""Reading the recipe's flags and YAML into the values that the user gave, checked for name and type."""

import argparse
import difflib
import json
import os
from dataclasses import fields
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from trl import ModelConfig, SFTConfig, TrlParser

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.settings import UnknownSetting
from hf_cot.core.yaml_files import read_yaml
from hf_cot.training.arguments import PRETRAINED_DEFAULTS, SCRATCH_DEFAULTS, ChainArguments, ScratchArguments

GROUPS = (ChainArguments, ScratchArguments, ModelConfig, SFTConfig)
FIELDS = {field.name: field for group in GROUPS for field in fields(group) if field.init}

RENAMED = {
    "warmup_ratio": "warmup_steps (a value below 1 is a share of the steps)",
    "max_seq_length": "max_length",
    "group_by_length": "train_sampling_strategy",
    "evaluation_strategy": "eval_strategy",
    "overwrite_output_dir": "overwrite",
    "dataset": "dataset_name",
    "model": "model_name_or_path",
    "out": "output_dir",
}


class _Parser(TrlParser):
    """Reports only the flags that were given, since their defaults depend on the mode."""

    def __init__(self) -> None:
        scratch, pretrained = (
            ", ".join(f"{key} {value}" for key, value in defaults.items())
            for defaults in (SCRATCH_DEFAULTS, PRETRAINED_DEFAULTS)
        )
        super().__init__(
            GROUPS,
            prog="hf-cot train",
            add_help=False,
            allow_abbrev=False,
            usage="%(prog)s [--config FILE.yaml] [flags]",
            description="Train with or without chains of thought. A flag overrides the YAML file. "
            f"Defaults from scratch: {scratch}. Defaults with --model_name_or_path: {pretrained}.",
        )
        self.add_argument("--help-all", "--help_all", action="help", help="Show this.")
        self.add_argument("--config", help="A YAML file whose keys are these flags.")
        for action in self._actions:
            if action.dest in ChainArguments.__annotations__ | ScratchArguments.__annotations__ and action.default:
                tuned = PRETRAINED_DEFAULTS.get(action.dest)
                other = f", or {tuned} with --model_name_or_path" if tuned else ""
                action.help = f"{action.help} Default: {action.default}{other}."
            if action.dest in FIELDS and FIELDS[action.dest].type == bool | None:
                action.nargs, action.const = "?", True
            if action.type is dict:
                action.type = json.loads
            action.default = argparse.SUPPRESS

    def error(self, message: str) -> NoReturn:
        raise HfCotError(f"{message[0].upper()}{message[1:]}. See --help-all.")

    def given(self, words: list[str]) -> dict[str, Any]:
        values, rest = self.parse_known_args(words)
        if rest:
            require(rest[0].startswith("-"), f"{rest[0]!r} belongs to no flag. Write each setting as --name value.")
            raise _unknown(rest[0].lstrip("-").partition("=")[0], "flag")
        return vars(values)


_parser = cache(_Parser)


def _unknown(key: str, kind: str) -> HfCotError:
    name = key.replace("-", "_").lower()
    close = (
        [RENAMED[name]]
        if name in RENAMED
        else difflib.get_close_matches(name, [*FIELDS, "config", *(("data", "out") if kind == "keyword" else ())], n=1)
    )
    return UnknownSetting(
        f"Unknown {kind} `{key}`. " + (f"Did you mean {close[0]}?" if close else "See `hf-cot train --help-all`.")
    )


def _flag_words(name: str, value: Any) -> list[str]:
    """A YAML setting as it would be typed on the command line. A null leaves the default."""
    if isinstance(value, list):
        require(all(isinstance(item, str) for item in value), f"`{name}` takes no nested list. Flatten it.")
        return [f"--{name}", *value]
    if isinstance(value, dict):
        flat = all(isinstance(item, str | None) for item in value.values())
        require(flat, f"`{name}` takes no nested settings. Flatten them, or give JSON in quotes.")
        return [f"--{name}={json.dumps(value)}"]
    return [] if value is None else [f"--{name}={value}"]


def typed_settings(settings: dict[str, Any], place: str) -> dict[str, Any]:
    """Read YAML values exactly as the same flags would be read."""
    values: dict[str, Any] = {}
    for key, value in settings.items():
        name = str(key).replace("-", "_")
        try:
            if name not in FIELDS:
                raise _unknown(str(key), "key")
            require(name not in values, f"`{name}` is set twice. Keep one.")
            optional = FIELDS[name].default is None
            require(value is not None or optional, f"`{name}` has no value. Give one, or remove the line.")
            values |= _parser().given(_flag_words(name, value))
        except HfCotError as error:
            raise HfCotError(f"{place}: {error}") from None
    return values


def _as_typed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_typed, value))
    if isinstance(value, os.PathLike):
        return str(Path(value).expanduser().absolute())
    return json.dumps(value) if isinstance(value, dict) else str(value.value if isinstance(value, Enum) else value)


def keyword_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Python values, read as the same flags would be. None leaves the default."""
    for name in keywords.keys() - FIELDS.keys():
        raise _unknown(name, "keyword")
    return typed_settings({name: _as_typed(value) for name, value in keywords.items() if value is not None}, "train")


def over_file(config: str | os.PathLike[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    if config is None:
        return flags
    path = Path(config).expanduser()
    return override(typed_settings(read_yaml(path), str(path)), flags)


def given_settings(words: list[str]) -> dict[str, Any]:
    flags = _parser().given(words)
    return over_file(flags.pop("config", None), flags)


def override(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Trainer lets `max_steps` beat `num_train_epochs`, so epochs that are asked for later must displace it."""
    by_epochs = "num_train_epochs" in changes
    return {key: value for key, value in settings.items() if not (by_epochs and key == "max_steps")} | changes

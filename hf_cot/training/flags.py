"""Reading the recipe's flags and YAML into the values that the user gave, checked for name and type."""

import argparse
import difflib
import json
import os
from dataclasses import MISSING, fields
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from trl import ModelConfig, SFTConfig, TrlParser

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.registry import METHODS
from hf_cot.core.settings import UnknownSetting, settings_of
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


def method_flags() -> dict[str, str]:
    """The help of every method's settings. Methods may share a name, so each is read as text until one is chosen."""
    flags: dict[str, str] = {}
    for method in METHODS.all().values():
        for name, setting in settings_of(method.Settings).items():
            require(name not in FIELDS, f"The recipe has a --{name} of its own. Rename that of {method.name}.")
            choices = f" One of {', '.join(map(str, setting.choices))}." if setting.choices else ""
            default = "" if setting.default in (None, MISSING) else f" Default: {setting.default}."
            flags[name] = f"{flags.get(name, '')} For {method.name}: {setting.help}{choices}{default}".lstrip()
    return flags


def flag_names() -> list[str]:
    return [*FIELDS, *method_flags()]


class _Words(argparse.Action):
    """One word or a list of them. A flag alone is true."""

    def __call__(self, parser: Any, namespace: Any, words: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, words if words[1:] else words[0] if words else "true")


class _SetOnce(argparse.Namespace):
    """argparse would keep the last value of a repeated flag, and drop the others without a word."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_other = name in self and getattr(self, name) != value
        require(not is_other, f"--{name} is given twice, and only one value could be used. Give it once.")
        super().__setattr__(name, value)


class _Parser(TrlParser):
    """Reports only the flags that were given, since their defaults depend on the mode."""

    def __init__(self, of_methods: tuple[tuple[str, str], ...]) -> None:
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
        group = self.add_argument_group("methods", f"--method is one of {', '.join(METHODS.all())}.")
        for name, help in of_methods:
            spellings = dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}"))
            group.add_argument(*spellings, nargs="*", action=_Words, help=help.replace("%", "%%"), metavar="VALUE")
        for action in self._actions:
            if action.dest in ChainArguments.__annotations__ | ScratchArguments.__annotations__ and action.default:
                tuned = PRETRAINED_DEFAULTS.get(action.dest)
                other = f", or {tuned} with --model_name_or_path" if tuned else ""
                action.help = f"{action.help} Default: {action.default}{other}."
            if action.dest in FIELDS and FIELDS[action.dest].type == bool | None:
                action.nargs, action.const = "?", True
            if action.dest == "hub_private_repo":
                action.help = "A new repo is private. With false it is public, and any run may go to a public one."
            if action.type is dict:
                action.type = json.loads
            action.default = argparse.SUPPRESS

    def error(self, message: str) -> NoReturn:
        raise HfCotError(f"{message[0].upper()}{message[1:]}. See --help-all.")

    def given(self, words: list[str]) -> dict[str, Any]:
        values, rest = self.parse_known_args(words, _SetOnce())
        if rest:
            require(rest[0].startswith("-"), f"{rest[0]!r} belongs to no flag. Write each setting as --name value.")
            raise _unknown(rest[0].lstrip("-").partition("=")[0], "flag")
        return vars(values)


_parser_for = cache(_Parser)


def _parser() -> _Parser:
    """A method may be registered at any time."""
    return _parser_for(tuple(method_flags().items()))


def _unknown(key: str, kind: str) -> HfCotError:
    name = key.replace("-", "_").lower()
    close = (
        [RENAMED[name]]
        if name in RENAMED
        else difflib.get_close_matches(
            name, [*flag_names(), "config", *(("data", "out") if kind == "keyword" else ())], n=1
        )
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
    known, parser = flag_names(), _parser()
    for key, value in settings.items():
        name = str(key).replace("-", "_")
        try:
            if name not in known:
                raise _unknown(str(key), "key")
            require(name not in values, f"`{name}` is set twice. Keep one.")
            optional = name not in FIELDS or FIELDS[name].default is None
            require(value is not None or optional, f"`{name}` has no value. Give one, or remove the line.")
            values |= parser.given(_flag_words(name, value))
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
    for name in keywords.keys() - flag_names():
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
    """A length that is asked for later displaces an earlier one, whether each is in steps or in epochs."""
    displaced = {"max_steps"} if "num_train_epochs" in changes else set()
    displaced |= {"num_train_epochs"} if str(changes.get("max_steps", -1)) != "-1" else set()
    return {key: value for key, value in settings.items() if key not in displaced} | changes

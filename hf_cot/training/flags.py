"""Reading flags, YAML and keywords into the values that the user gave, checked for name, type and range."""

import argparse
import difflib
import json
import os
from collections.abc import Iterator
from dataclasses import MISSING, fields
from enum import Enum, EnumType
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NoReturn, Union, get_args, get_origin, get_type_hints

from trl import ModelConfig, SFTConfig

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.yaml_files import read_yaml
from hf_cot.plugins.arguments import PRETRAINED_DEFAULTS, RULES, SCRATCH_DEFAULTS, ChainArguments, ScratchArguments
from hf_cot.plugins.library_flags import Flag
from hf_cot.plugins.registry import METHODS
from hf_cot.plugins.settings import Setting, UnknownSetting, default_of, settings_of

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


def _as_text(value: Any) -> Any:
    """A Python value as it would be typed."""
    if isinstance(value, list | tuple):
        return list(map(_as_text, value))
    if isinstance(value, os.PathLike):
        return str(Path(value).expanduser().absolute())
    return json.dumps(value) if isinstance(value, dict) else str(value.value if isinstance(value, Enum) else value)


def _library_settings(group: type) -> Iterator[Setting]:
    """Each field has the one type that transformers' own parser reads it as."""
    hints = get_type_hints(group)
    for field in (field for field in fields(group) if field.init):
        hint, rules = hints[field.name], RULES.get(field.name, Flag())
        if get_origin(hint) in (Union, UnionType):
            others = [option for option in get_args(hint) if option not in (str, NoneType)]
            hint = str if {str, NoneType} <= set(get_args(hint)) else others[0]
        container = list if get_origin(hint) is list else None
        item = get_args(hint)[0] if container else get_origin(hint) or hint
        choices = list(map(_as_text, item)) if isinstance(item, EnumType) else field.metadata.get("choices", ())
        choices = () if rules.method_chooses else choices
        kind = item if item in (int, float, bool, dict) else str
        help = rules.help or field.metadata.get("help", "").replace("%%", "%")
        yield Setting(field.name, kind, tuple(filter(None, choices)), container, default_of(field), help, rules)


_OWN = settings_of(ChainArguments) | settings_of(ScratchArguments)
FLAGS = _OWN | {setting.name: setting for group in (ModelConfig, SFTConfig) for setting in _library_settings(group)}


def method_flags() -> dict[str, str]:
    """The help of every method's settings. Methods may share a name, so each is read as text until one is chosen."""
    flags: dict[str, str] = {}
    for method in METHODS.all().values():
        for name, setting in settings_of(method.Settings).items():
            require(name not in FLAGS, f"The recipe has a --{name} of its own. Rename that of {method.name}.")
            choices = f" One of {', '.join(map(str, setting.choices))}." if setting.choices else ""
            default = "" if setting.default in (None, MISSING) else f" Default: {setting.default}."
            flags[name] = f"{flags.get(name, '')} For {method.name}: {setting.help}{choices}{default}".lstrip()
    return flags


def _refused_flags() -> dict[str, str]:
    """They are known, so that whoever gives one is told why it cannot be used."""
    methods = METHODS.all().values()
    taken = {name for method in methods for name in settings_of(method.Settings)}
    return {name: why for method in methods for name, why in method.refused_flags.items() if name not in taken}


def flag_names() -> list[str]:
    return [*FLAGS, *method_flags(), *_refused_flags()]


class _SetOnce(argparse.Namespace):
    """argparse would keep the last value of a repeated flag, and drop the others without a word."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_other = name in self and getattr(self, name) != value
        require(not is_other, f"--{name} is given twice, and only one value could be used. Give it once.")
        super().__setattr__(name, value)


def _add(group: Any, name: str, help: str, **options: Any) -> None:
    spellings = dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}"))
    group.add_argument(*spellings, help=help.replace("%", "%%"), default=argparse.SUPPRESS, **options)


class _Parser(argparse.ArgumentParser):
    """Gives the words of the flags that were typed, and no defaults, since those depend on the mode."""

    def __init__(self) -> None:
        scratch, pretrained = (
            ", ".join(f"{key} {value}" for key, value in defaults.items())
            for defaults in (SCRATCH_DEFAULTS, PRETRAINED_DEFAULTS)
        )
        super().__init__(
            prog="hf-cot train",
            add_help=False,
            allow_abbrev=False,
            usage="%(prog)s [--config FILE.yaml] [flags]",
            description="Train with or without chains of thought. A flag overrides the YAML file. "
            f"Defaults from scratch: {scratch}. Defaults with --model_name_or_path: {pretrained}.",
        )
        _add(self, "help_all", "Show this.", action="help")
        _add(self, "config", "A YAML file whose keys are these flags.")
        for name, setting in FLAGS.items():
            tuned = f", or {PRETRAINED_DEFAULTS[name]} with --model_name_or_path" if name in PRETRAINED_DEFAULTS else ""
            help = setting.help + (f" Default: {setting.default}{tuned}." if name in _OWN and setting.default else "")
            if setting.kind is bool:
                _add(self, name, help, nargs="?", const="true")
            else:
                choices = f"{{{','.join(setting.choices)}}}" if setting.choices else None
                _add(self, name, help, nargs="+" if setting.container else None, metavar=choices)
            if setting.default is True:
                _add(self, f"no_{name}", f"The same as --{name} false.", dest=name, action="store_const", const="false")
        group = self.add_argument_group("methods", f"--method is one of {', '.join(METHODS.all())}.")
        for name, help in method_flags().items():
            _add(group, name, help, nargs="*", metavar="VALUE")
        for name in _refused_flags():
            _add(group, name, argparse.SUPPRESS, nargs="*")

    def error(self, message: str) -> NoReturn:
        raise HfCotError(f"{message[0].upper()}{message[1:]}. See --help-all.")


def _unknown(key: str, kind: str) -> HfCotError:
    name = key.replace("-", "_").lower()
    known = [*flag_names(), "config", *(("data", "out") if kind == "keyword" else ())]
    close = [RENAMED[name]] if name in RENAMED else difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {close[0]}?" if close else "See `hf-cot train --help-all`."
    return UnknownSetting(f"Unknown {kind} `{key}`. {advice}")


def _typed(name: str, value: Any) -> Any:
    """From a flag's words, or its value in a YAML file. A method's setting stays text."""
    if why := _refused_flags().get(name):
        raise HfCotError(f"--{name} is not supported: {why}. Leave it out.")
    if isinstance(value, list):
        require(all(isinstance(item, str) for item in value), f"`{name}` takes no nested list. Flatten it.")
        require(value or name not in FLAGS, f"`{name}` is an empty list. Give a value, or leave it out.")
        value = value[0] if len(value) == 1 else value
    elif isinstance(value, dict):
        flat = all(isinstance(item, str | None) for item in value.values())
        require(flat, f"`{name}` takes no nested settings. Flatten them, or give JSON in quotes.")
        value = json.dumps(value)
    return FLAGS[name].typed(value, flag=name) if name in FLAGS else value


def typed_settings(settings: dict[str, Any], place: str) -> dict[str, Any]:
    """A YAML file's values, read as the same flags would be. A null leaves an optional flag unset."""
    values, known = {}, flag_names()
    try:
        for key, value in settings.items():
            if (name := str(key).replace("-", "_")) not in known:
                raise _unknown(str(key), "key")
            if value is not None:
                values[name] = _typed(name, value)
            elif name in FLAGS:
                require(FLAGS[name].default is None, f"`{name}` has no value. Give one, or remove the line.")
    except HfCotError as error:
        raise HfCotError(f"{place}: {error}") from None
    return values


def keyword_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Python values, read as the same flags would be. None leaves the default."""
    for name in keywords.keys() - flag_names():
        raise _unknown(name, "keyword")
    return {name: _typed(name, _as_text(value)) for name, value in keywords.items() if value is not None}


def over_file(config: str | os.PathLike[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    if config is None:
        return flags
    path = Path(config).expanduser()
    return override(typed_settings(read_yaml(path), str(path)), flags)


def given_settings(words: list[str]) -> dict[str, Any]:
    found, rest = _Parser().parse_known_args(words, _SetOnce())
    if rest:
        require(rest[0].startswith("-"), f"{rest[0]!r} belongs to no flag. Write each setting as --name value.")
        raise _unknown(rest[0].lstrip("-").partition("=")[0], "flag")
    # A method's flag with no word after it is true.
    flags = {name: _typed(name, "true" if value == [] else value) for name, value in vars(found).items()}
    return over_file(flags.pop("config", None), flags)


def override(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A length that is asked for later displaces an earlier one, whether each is in steps or in epochs."""
    displaced = {"max_steps"} if "num_train_epochs" in changes else set()
    displaced |= {"num_train_epochs"} if str(changes.get("max_steps", -1)) != "-1" else set()
    return {key: value for key, value in settings.items() if key not in displaced} | changes

"""Settings that are declared once, in a dataclass, and give a command's flags, a sweep's keys and Python's keywords."""

import ast
import difflib
import inspect
import numbers
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields
from functools import cache, wraps
from itertools import pairwise
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from hf_cot.core.errors import HfCotError, require

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_KINDS: dict[type, str] = {int: "a whole number", float: "a number", bool: "true or false", str: "one text"}
_NUMBERS: dict[type, Any] = {int: numbers.Integral, float: numbers.Real}
_MOST_LISTED = 30
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


class UnknownSetting(HfCotError, TypeError):
    """Python raises a TypeError for an unknown keyword, and callers may count on that."""


class Setting(NamedTuple):
    name: str
    kind: type
    """int, float, bool or str."""
    choices: tuple[Any, ...]
    container: type | None
    """tuple or list, for a setting whose flag repeats."""
    default: Any
    """MISSING if the setting must be given."""
    help: str

    def typed(self, value: Any) -> Any:
        """From a Python value, or from its text in a file."""
        if value is None or not self.container:
            return value if value is None else self._one(value)
        several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        return self.container(map(self._one, value if several else [value]))

    def _one(self, value: Any) -> Any:
        found = os.fspath(value) if isinstance(value, os.PathLike) else value
        with suppress(ValueError, KeyError):
            if isinstance(found, str):
                found = _TRUTH[found.lower()] if self.kind is bool else self.kind(found)
            elif isinstance(found, _NUMBERS.get(self.kind, ())):
                found = found if isinstance(found, bool) else self.kind(found)
        wanted = f"one of {', '.join(map(str, self.choices))}" if self.choices else _KINDS[self.kind]
        fits = type(found) is self.kind and (not self.choices or found in self.choices)
        require(fits, f"`{self.name}` must be {wanted}, and is {value!r:.60}.")
        return found


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known."""
    known = list(known)
    close = difflib.get_close_matches(name.lower().replace("-", "_"), known, n=1)
    choice = f"Choose from {', '.join(known) or 'none'}." if len(known) <= _MOST_LISTED else "See --help."
    return f"Did you mean {close[0]}?" if close else choice


def check_names(given: Iterable[str], known: Iterable[str], owner: str) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            raise UnknownSetting(f"`{name}` is no setting of {owner}. {nearest(name, known)}")


def suggests_keywords(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """A misspelt keyword gets the nearest right one."""

    @wraps(function)
    def checked(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        check_names(kwargs, inspect.signature(function).parameters, function.__name__)
        return function(*args, **kwargs)

    return checked


def field_docstrings(declared: type) -> dict[str, str]:
    """The text under each field. A class that was typed at a prompt has no source, and so no help."""
    found = {}
    for owner in reversed(declared.__mro__):
        with suppress(OSError, TypeError, SyntaxError):
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
            for above, below in pairwise(definition.body):
                match above, below:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found


def _setting(name: str, hint: Any, default: Any, help: str) -> Setting:
    if get_origin(hint) in (Union, UnionType) and len(others := set(get_args(hint)) - {NoneType}) == 1:
        hint = others.pop()
    container = get_origin(hint) if get_origin(hint) in (tuple, list) else None
    item = get_args(hint)[0] if container else hint
    choices = get_args(item) if get_origin(item) is Literal else ()
    kind = type(choices[0]) if choices else item
    require(
        kind in _KINDS and not (container and kind is bool),
        f"The setting `{name}` has the type {hint}. Use int, float, bool, str or a Literal, or a tuple of one of them.",
    )
    return Setting(name, kind, choices, container, default, help)


@cache
def settings_of(declared: type) -> dict[str, Setting]:
    hints, texts, found = get_type_hints(declared), field_docstrings(declared), {}
    for field in (field for field in fields(declared) if field.init):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        help = field.metadata.get("help") or texts.get(field.name, "")
        found[field.name] = _setting(field.name, hints[field.name], default, help)
    return found


def typed_values(known: Mapping[str, Setting], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The settings that were given, checked. None stands for the default."""
    check_names(given, known, owner)
    values = {name: known[name].typed(value) for name, value in given.items() if value is not None}
    if isinstance(values.get("seed"), int):  # NumPy refuses a negative seed, and Python takes -1 for 1
        check_at_least(0, seed=values["seed"])
    for name, setting in known.items():
        require(name in values or setting.default is not MISSING, f"{owner} needs `{name}`. {setting.help}")
    return values


def make_settings(declared: type[_Result], given: Mapping[str, Any], owner: str) -> _Result:
    known: Any = declared
    return declared(**typed_values(settings_of(known), given, owner))


def as_record(settings: Any) -> dict[str, Any]:
    """As JSON gives them back."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings) if field.init}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def check_at_least(least: int, **values: float | None) -> None:
    for name, value in values.items():
        flag = name.replace("_", "-")
        require(value is None or value >= least, f"--{flag} is {value}. Choose {least} or more.")

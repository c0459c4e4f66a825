"""Settings that are declared once, in a dataclass, and give a command's flags, a sweep's keys and Python's keywords."""

import ast
import difflib
import inspect
import json
import math
import numbers
import operator
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields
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
_TRUTH = dict.fromkeys(("true", "yes", "t", "y", "1"), True) | dict.fromkeys(("false", "no", "f", "n", "0"), False)
_READERS: dict[type, Callable[[str], Any]] = {bool: lambda text: _TRUTH[text.lower()], dict: json.loads}


class UnknownSetting(HfCotError, TypeError):
    """Python raises a TypeError for an unknown keyword, and callers may count on that."""


@dataclass(frozen=True)
class Rules:
    """What a setting declares beside its type, its default and its help. `setting` says what each means."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    limit: int | None = None
    changes_result: bool = True
    recorded: bool = True
    names_run: bool = False

    def check(self, flag: str, value: Any) -> None:
        bounds = (
            (self.at_least, operator.ge, "{} or more"),
            (self.above, operator.gt, "above {}"),
            (self.at_most, operator.le, "at most {}"),
            (self.below, operator.lt, "below {}"),
        )
        declared = [(holds(value, bound), words.format(bound)) for bound, holds, words in bounds if bound is not None]
        fits = all(holds for holds, _ in declared) and (not declared or value != math.inf or value == self.at_most)
        require(fits, f"--{flag} is {value}. Choose {' and '.join(words for _, words in declared)}.")
        if self.limit is not None:
            require(value <= self.limit, f"--{flag} is {value:,}, past the limit of {self.limit:,}. Lower it.")


SEED_RULES = Rules(at_least=0)  # NumPy refuses a negative seed, and Python takes -1 for 1


def setting(default: Any = ..., **rules: Any) -> Any:
    """A field of a `Settings` dataclass, with rules that hold wherever its value comes from.

    `at_least`, `above`, `at_most` and `below` give the range of a number, or of each in a tuple. A number with a range
    must be finite, unless `at_most` is `math.inf`. `limit` is the most that the code can cope with. A method's setting
    with `changes_result=False` changes no weight and no score, so a run may resume with another value of it.
    One with `recorded=False` says how the command was typed, as an address does, and is in no record or card.
    One with `names_run=True` names a run or another model that the method learns from. The run records a hash of its
    weights, and is not scored on the questions that it was trained on. Without a default, the setting must be given.
    """
    return field(default=MISSING if default is ... else default, metadata={"rules": Rules(**rules)})


class Setting(NamedTuple):
    name: str
    kind: type
    """int, float, bool or str. A library's flag may also be a dict, written as JSON."""
    choices: tuple[Any, ...]
    container: type | None
    """tuple or list, for a setting whose flag repeats."""
    default: Any
    """MISSING if the setting must be given."""
    help: str
    rules: Rules = Rules()

    def typed(self, value: Any, flag: str | None = None) -> Any:
        """From a Python value, or from its text on the command line or in a file. Errors spell it as `flag`."""
        several = self.container and isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        items = [self._one(item) for item in (value if several else [value])]
        for item in (item for item in items if item != self.default):
            self.rules.check(flag or self.name.replace("_", "-"), item)
        return self.container(items) if self.container else items[0]

    def _one(self, value: Any) -> Any:
        found = os.fspath(value) if isinstance(value, os.PathLike) else value
        with suppress(ValueError, KeyError):
            if isinstance(found, str):
                found = _READERS.get(self.kind, self.kind)(found)
            elif isinstance(found, _NUMBERS.get(self.kind, ())):
                found = found if isinstance(found, bool) else self.kind(found)
        wanted = f"one of {', '.join(map(str, self.choices))}" if self.choices else _KINDS.get(self.kind, "JSON")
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


@cache
def _own_docstrings(owner: type) -> dict[str, str]:
    """Finding a class's source parses its whole file, and many classes share a base."""
    found = {}
    with suppress(OSError, TypeError, SyntaxError):
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
        for above, below in pairwise(definition.body):
            match above, below:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def field_docstrings(declared: type) -> dict[str, str]:
    """The text under each field. A class that was typed at a prompt has no source, and so no help."""
    owners = filter(inspect.get_annotations, reversed(declared.__mro__))
    return {name: text for owner in owners for name, text in _own_docstrings(owner).items()}


def default_of(declared: Field[Any]) -> Any:
    return declared.default if declared.default_factory is MISSING else declared.default_factory()


def _setting(declared: Field[Any], hint: Any, docstring: str) -> Setting:
    name, help = declared.name, declared.metadata.get("help") or docstring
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
    rules = declared.metadata.get("rules", SEED_RULES if name == "seed" and kind is int else Rules())
    return Setting(name, kind, choices, container, default_of(declared), help, rules)


@cache
def settings_of(declared: type) -> dict[str, Setting]:
    hints, texts = get_type_hints(declared), field_docstrings(declared)
    given = [each for each in fields(declared) if each.init]
    given.sort(key=lambda each: each.kw_only is True and each.default is not MISSING)  # shared options come last
    return {each.name: _setting(each, hints[each.name], texts.get(each.name, "")) for each in given}


def typed_values(known: Mapping[str, Setting], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The settings that were given, checked. None stands for the default."""
    check_names(given, known, owner)
    values = {name: known[name].typed(value) for name, value in given.items() if value is not None}
    for name, each in known.items():
        require(name in values or each.default is not MISSING, f"{owner} needs `{name}`. {each.help}")
    return values


def make_settings(declared: type[_Result], given: Mapping[str, Any], owner: str) -> _Result:
    known: Any = declared
    return declared(**typed_values(settings_of(known), given, owner))


def as_record(settings: Any) -> dict[str, Any]:
    """As JSON gives them back."""
    values = {each.name: getattr(settings, each.name) for each in fields(settings) if each.init}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def check_at_least(least: int, **values: float | None) -> None:
    """For the arguments of a function. A setting declares its range on its field."""
    for name, value in values.items():
        if value is not None:
            Rules(at_least=least).check(name.replace("_", "-"), value)

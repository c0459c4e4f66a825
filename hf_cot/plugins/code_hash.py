"""A hash of what a plug-in does: its class, and all of the user's own code and constants that this reaches.

It is taken from the code that runs, since a file may be edited while Python holds its earlier text. Comments,
docstrings, paths and the file's other plug-ins are not in it. Libraries count by name alone.
"""

import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from importlib.util import find_spec
from numbers import Number
from operator import attrgetter, itemgetter
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

# These may be installed from a checkout, where they would pass for the user's own code.
_LIBRARIES = {"hf_cot", "torch", "transformers", "trl", "peft", "accelerate", "datasets", *sys.stdlib_module_names}
# Where decorators, methods, `partial`, `Template` and `singledispatch` keep what they stand for.
_WRAPPED = ("__wrapped__", "__func__", "fget", "func", "args", "keywords", "__self__", "template", "registry")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _nested(constant) if isinstance(constant, CodeType) else ()


class CodeHash:
    """Lists, dicts and other objects count as they were when first seen, so that a cache changes nothing."""

    def __init__(self, plugin: object) -> None:
        self.plugin, self.package = plugin, type(plugin).__module__.partition(".")[0]
        self.first_seen: dict[int, tuple[object, list[Any]]] = {}
        self.met: dict[int, tuple[object, int]] = {}
        self.assigned: set[str] = set()
        self.attributes = dict(vars(plugin))
        self.may_import = False  # the plug-in's own module is still being imported
        self.now()
        self.may_import = True

    def now(self) -> str:
        """What the code itself assigns is state, and no part of it. The first pass finds those names."""
        kind = type(self.plugin)
        cached = {name for name, _ in inspect.getmembers(kind, inspect.ismethoddescriptor)}
        for _ in range(2):
            self.met, state = {id(self.plugin): (self.plugin, 0)}, self.assigned | cached
            given = {name: value for name, value in vars(self.plugin).items() if name not in state}
            found = self._of((kind, *sorted((self.attributes | given).items(), key=itemgetter(0))))
        return found[:8]

    def _is_own(self, module_name: str | None) -> bool:
        package = (module_name or "__main__").partition(".")[0]
        if package in _LIBRARIES or package == self.package:
            return package == self.package
        if package in sys.modules:
            file = getattr(sys.modules[package], "__file__", None)
        else:
            file = (spec := find_spec(package)) and spec.origin
        return {"site-packages", "dist-packages"}.isdisjoint(Path(file or "").parts)

    def _of(self, value: Any) -> str:
        if value is None or isinstance(value, Number | str | bytes | range | Enum | itemgetter | attrgetter):
            return _digest(value, self._of_kind(value))
        if isinstance(value, re.Pattern):
            return _digest(value.pattern, value.flags)
        if isinstance(value, tuple):
            return _digest(self._of_kind(value), *map(self._of, value))
        if isinstance(value, ModuleType):  # what is used of it counts with the function that uses it
            return _digest("module" if self._is_own(value.__name__) else value.__name__)
        if id(value) in self.met:
            return _digest(self.met[id(value)][1])
        self.met[id(value)] = value, len(self.met)
        if isinstance(value, CodeType):
            return _digest(*((step.opname, self._of(step.argval)) for step in dis.get_instructions(value)))
        if isinstance(value, FunctionType) and self._is_own(value.__globals__.get("__name__")):
            return self._of(tuple(self._function_parts(value)))
        if isinstance(value, type):
            return self._of_class(value)
        if id(value) not in self.first_seen:
            self.first_seen[id(value)] = value, self._contents(value)
        return self._of(tuple(self.first_seen[id(value)][1]))

    def _of_kind(self, value: Any) -> str | None:
        """A user's Enum or NamedTuple may have methods."""
        return self._of(type(value)) if self._is_own(type(value).__module__) else None

    def _of_class(self, kind: type) -> str:
        if not self._is_own(kind.__module__):
            return _digest(kind.__name__)
        own = [item for item in vars(kind).items() if not item[0].startswith("__") or inspect.isfunction(item[1])]
        return self._of((kind.__bases__, *sorted(own, key=lambda item: item[0])))

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, dict | MappingProxyType | list):
            return list(value if isinstance(value, list) else value.items())
        kind = type(value)
        if self._is_own(kind.__module__) or kind is SimpleNamespace:
            slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
            return [kind, *slots, *getattr(value, "__dict__", {}).items()]
        if hasattr(kind, "tolist"):
            return [_digest(value.tolist())]
        inner = (name for name in _WRAPPED if inspect.getattr_static(value, name, None) is not None)
        return [kind, value.__name__ if inspect.isroutine(value) and hasattr(value, "__name__") else None] + [
            getattr(value, name) for name in inner
        ]

    def _function_parts(self, function: FunctionType) -> Iterator[Any]:
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        named = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        stores = ("STORE_GLOBAL",) if function.__name__ == "__init__" else ("STORE_GLOBAL", "STORE_ATTR")
        self.assigned |= {step.argval for step in steps if step.opname in stores}
        reached = [function.__globals__.get(name) for name in named if name[:2] != "__" and name not in self.assigned]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is not yet filled
                reached.append(cell.cell_contents)
        reached += self._imported(function, steps)
        attributes = dict.fromkeys(name for code in _nested(function.__code__) for name in code.co_names)
        opened = set()
        for value in reached:  # it grows by what the function takes from the user's modules
            if isinstance(value, ModuleType) and self._is_own(value.__name__) and value not in opened:
                opened.add(value)
                reached += [vars(value)[name] for name in attributes if name in vars(value) and name[:2] != "__"]
            yield value

    def _imported(self, function: FunctionType, steps: list[dis.Instruction]) -> Iterator[ModuleType]:
        """The user's modules that the function imports when it runs."""
        steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if self.may_import and step.opname == "IMPORT_NAME" and (level.argval or self._is_own(step.argval)):
                with suppress(ImportError):
                    yield __import__(step.argval, function.__globals__, None, names.argval or (), level.argval)

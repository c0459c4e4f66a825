"""Names that are imported when they are first used."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def names_from(*modules: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which looks a name up in the first of these modules that has it."""

    def find(name: str) -> Any:
        for module in map(import_module, () if name.startswith("__") else modules):
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"There is no {name!r} in {' or '.join(modules)}.")

    return find

"""Tasks, methods and analyses by name: the built-in ones, and those of plug-ins."""

import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache, partial
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any, Generic, TypeVar

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.plugins.analysis import Analysis
from hf_cot.plugins.code_hash import CodeHash
from hf_cot.plugins.method import Method
from hf_cot.plugins.plugin import Plugin
from hf_cot.plugins.settings import nearest, settings_of
from hf_cot.plugins.task import Task

VARIABLE, GROUP = "HF_COT_PLUGINS", "hf_cot.plugins"
_Kind = TypeVar("_Kind", bound=Plugin)
_loaded: set[object] = set()


def _import_file(name: str) -> None:
    path = Path(name).expanduser().resolve()
    require(path.is_file() and path.suffix == ".py", "there is no such Python file")
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module))
    if any(Path(file).resolve() == path for file in files if file and os.path.basename(file) == path.name):
        return  # it is the script that runs, or the script has imported it
    spec: Any = util.spec_from_file_location(f"hf_cot_plugin_{len(_loaded)}", path)
    sys.modules[spec.name] = module = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise


def _import_entry_point(point: metadata.EntryPoint) -> None:
    """It names a module that registers, or a function that does, or a task, a method or an analysis."""
    found = point.load()
    found = found() if callable(found) else found
    registries: tuple[Registry[Any], ...] = TASKS, METHODS, ANALYSES
    for registry in registries:
        if isinstance(found, registry.base):
            registry.add(found)


@cache
def _entry_points() -> metadata.EntryPoints:
    return metadata.entry_points(group=GROUP)


def _load(key: object, label: str, load: Callable[[], None]) -> None:
    if key in _loaded:
        return
    _loaded.add(key)  # first, since a plug-in may itself ask for a task
    try:
        load()
    except (Exception, SystemExit) as error:
        _loaded.discard(key)
        cause = str(error) if isinstance(error, HfCotError) else f"{first_line(error)}, a {type(error).__name__}"
        raise HfCotError(f"The plug-in {label} failed to load ({cause}). Fix or remove it.") from error


def plugin_files() -> list[str]:
    return list(filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)))


def load_plugins() -> None:
    for point in _entry_points():
        _load(point, f"{point.name} = {point.value}", partial(_import_entry_point, point))
    for name in plugin_files():
        _load(name, f"{name} in {VARIABLE}", partial(_import_file, name))


def _is_same_class(first: type, second: type) -> bool:
    """A notebook cell that is run again defines a class anew, and so does a file that is loaded under two names."""
    places = (getattr(sys.modules.get(each.__module__), "__file__", None) for each in (first, second))
    files = {Path(place).resolve() if place else None for place in places}
    same_place = first.__module__ == second.__module__ or (len(files) == 1 and None not in files)
    return same_place and first.__qualname__ == second.__qualname__


class Registry(Generic[_Kind]):
    def __init__(self, base: type, package: str, reserved: str) -> None:
        """`reserved` has the names that the commands take for themselves, which no setting may have."""
        self.base, self.package, self.reserved = base, package, reserved.split()
        self.kind = base.__name__.lower()
        self.known: dict[str, _Kind] = {}
        self.code_hashes: dict[str, CodeHash] = {}
        self.has_built_in = False

    def load_built_in(self) -> None:
        if not self.has_built_in:
            self.has_built_in = True
            for found in pkgutil.iter_modules(import_module(self.package).__path__):
                import_module(f"{self.package}.{found.name}")

    def add(self, item: _Kind) -> str:
        kind, name = self.kind, getattr(item, "name", None)
        require(
            isinstance(item, self.base),
            f"register_{kind} takes an instance of a {self.base.__name__} subclass, as in register_{kind}(Mine()).",
        )
        require(isinstance(name, str) and re.fullmatch(r"\w[^/\\]*", name), f"Give {type(item).__name__} a `name`.")
        require(is_dataclass(item.Settings), f"The Settings of {name} are no dataclass. Put @dataclass above them.")
        for setting in settings_of(item.Settings):
            require(setting not in self.reserved, f"hf_cot has a `{setting}` of its own. Rename that of {name}.")
        if not (is_built_in := type(item).__module__.startswith(f"{self.package}.")):
            self.load_built_in()
        taken_by = self.known.get(item.name, item)
        require(_is_same_class(type(taken_by), type(item)), f"A {kind} named {name!r} exists already. Rename yours.")
        self.known[item.name] = item
        if not is_built_in:
            self.code_hashes[item.name] = CodeHash(item)
        return item.name

    def code(self, name: str) -> str | None:
        """The hash of a plug-in's code, as it is in this process. What is built in has none."""
        self.get(name)
        return self.code_hashes[name].now() if name in self.code_hashes else None

    def all(self) -> dict[str, _Kind]:
        self.load_built_in()
        load_plugins()
        return dict(sorted(self.known.items()))

    def unknown(self, name: str, known: list[str]) -> HfCotError:
        return HfCotError(
            f"Unknown {self.kind} {name!r}. {nearest(name, known)} If it is a plug-in, install its package, "
            f"name its file in {VARIABLE}, or call register_{self.kind}."
        )

    def get(self, name: str) -> _Kind:
        """It is called for each row that is scored, so it does not sort them all."""
        self.load_built_in()
        load_plugins()
        if name not in self.known:
            raise self.unknown(name, sorted(self.known))
        return self.known[name]


TASKS: Registry[Task] = Registry(
    Task, "hf_cot.tasks", "command out overwrite json help noise_ratio noise_target noise_seed noise_carried"
)
METHODS: Registry[Method] = Registry(Method, "hf_cot.methods", "config data out help writes world_size")
ANALYSES: Registry[Analysis] = Registry(
    Analysis, "hf_cot.analysis", "run runs analysis code dataset out all_checkpoints trust_remote_code json help"
)


def register_task(task: Task) -> None:
    """Let every command and function build, train on, score and analyse the rows of `task.name`."""
    TASKS.add(task)


def register_method(method: Method) -> None:
    """Make it a choice for `--method`, and its settings flags of the recipe, keywords of `train` and keys of sweeps."""
    METHODS.add(method)


def register_analysis(analysis: Analysis) -> None:
    """Make it a command, a choice in `analyze` and in sweeps, and a section of reports."""
    ANALYSES.add(analysis)

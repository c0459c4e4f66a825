"""How a finished sweep knows, without the slow imports, that checking its runs again would find nothing.

A sweep that ends with nothing left to do saves a digest of all that its checks and its report were made from. The stamp
can only say that none of that has changed. If any has, or if it cannot tell, every run is checked.
"""

import hashlib
import json
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR
from typing import Any, NamedTuple

import hf_cot
from hf_cot.core.errors import HfCotError
from hf_cot.core.files import read_json, write_json
from hf_cot.plugins import registry
from hf_cot.plugins.settings import make_settings
from hf_cot.store.folders import LOCK
from hf_cot.store.layout import REPORT, SWEEP_DATA, SWEEP_RECORD

STAMP = ".hf_cot_finished.json"


class Sources(NamedTuple):
    """What a sweep's checks read outside its folder."""

    paths: list[str]
    models: list[tuple[str, str | None]]
    """Each with its revision."""
    analyses: list[tuple[str, dict[str, Any]]]
    """Each with its settings, whose record may hold the hash of a file."""


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _entries(path: str, skipped: Collection[str], seen: set[tuple[int, int]]) -> Iterator[tuple[Any, ...]]:
    """Links are followed. What is missing or may not be read has only its name."""
    yield (path,)
    with suppress(OSError):
        found = os.stat(path)
        if not S_ISDIR(found.st_mode):
            yield found.st_size, found.st_mtime_ns, found.st_ctime_ns  # no program can set the last one back
        elif (folder := (found.st_dev, found.st_ino)) not in seen:
            seen.add(folder)
            for name in sorted(set(os.listdir(path)) - {*skipped, "__pycache__"}):
                yield from _entries(os.path.join(path, name), (), seen)


def _state(path: str | Path, skipped: Collection[str] = ()) -> str:
    """It changes when anything in a file or a folder is written, added or removed, but for the names `skipped`."""
    return _digest(list(_entries(os.path.realpath(os.path.expanduser(path)), skipped, set())))


def _code() -> list[Any]:
    """That of hf_cot and of the plug-ins, and the version of each installed package."""
    registry.load_plugins()
    kinds = registry.TASKS, registry.METHODS, registry.ANALYSES
    plugins = [{name: code.now() for name, code in kind.code_hashes.items()} for kind in kinds]
    files = [*hf_cot.__path__, *registry.plugin_files()]
    packages = sorted(path.name for folder in sys.path for path in Path(folder).glob("*.dist-info"))
    return [plugins, list(map(_state, files)), packages, sys.version]


def _outside(sources: Sources) -> list[Any]:
    found: list[Any] = list(map(_state, sources.paths))
    for name, given in sources.analyses:
        analysis = registry.ANALYSES.get(name)
        found.append(analysis.recorded(make_settings(analysis.Settings, given, name)))
    if sources.models:
        from hf_cot.models.identity import model_identity

        found += [model_identity(*model) for model in sources.models]
    return found


def _check_builds(builds: dict[str, Any], parent: Path) -> None:
    """A plug-in's task may read anything, so only building its rows again shows that they are the same."""
    from hf_cot.data.building import Build
    from hf_cot.data.folder import check_same

    for name, (command, given) in builds.items():
        data = Build.of(command, given).chains()
        check_same(parent / name, data.build, data.fingerprint)


class Stamp:
    """Each input is noted before the sweep reads it, so what changes while the sweep runs counts as changed."""

    def __init__(self, file: dict[str, Any], out: Path, executor: str) -> None:
        self.out = out
        self._asked = repr(file), executor, _code()
        self._noted: dict[str, Any] = {}

    def _inputs(self, sources: Sources) -> str:
        return _digest([self._asked, _outside(sources)])

    def _folder(self) -> str:
        return _state(self.out, (REPORT, STAMP, LOCK))

    def results(self) -> str:
        """The state of what the sweep's jobs write, their logs included."""
        return _state(self.out, (REPORT, STAMP, LOCK, SWEEP_DATA, SWEEP_RECORD))

    def finished_runs(self) -> list[str]:
        """Empty unless an earlier command has finished the sweep and its report, and nothing has changed since."""
        with suppress(HfCotError, OSError, LookupError, TypeError):  # a check of every run says what is wrong
            saved = read_json(self.out / STAMP)
            is_untouched = (saved["folder"], saved["report"]) == (self._folder(), _state(self.out / REPORT))
            if is_untouched and saved["inputs"] == self._inputs(Sources(*saved["sources"])):
                _check_builds(saved["builds"], self.out / SWEEP_DATA)
                return list(saved["runs"])
        return []

    @property
    def has_inputs(self) -> bool:
        return "inputs" in self._noted

    def note_inputs(self, sources: Sources | None) -> None:
        """None stands for sources in which a stamp could not see a change."""
        with suppress(HfCotError, OSError):
            self._noted = {"sources": sources, "inputs": self._inputs(sources)} if sources else {}

    def note_finished(self, runs: list[str], builds: dict[str, Any]) -> None:
        """`builds` has the command and the settings of each dataset that a plug-in has built, by its folder's name."""
        self._noted |= {"runs": runs, "builds": builds, "folder": self._folder()}

    def save(self) -> None:
        """Call it once the report is written. It saves nothing for a sweep that has not finished."""
        if "folder" in self._noted:
            write_json(self.out / STAMP, self._noted | {"report": _state(self.out / REPORT)})

"""Where a run's analyses are kept. One replaces only an earlier one with the same settings on the same dataset."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hf_cot.core.blocks import Label, Record
from hf_cot.core.errors import HfCotError
from hf_cot.core.files import read_record
from hf_cot.plugins import registry
from hf_cot.plugins.analysis import HEADER, Analysis
from hf_cot.plugins.settings import make_settings, settings_of
from hf_cot.store.layout import ANALYSES
from hf_cot.store.migrations import migrated_about, migrated_analysis
from hf_cot.store.runs import RECORD, RunRecord
from hf_cot.store.sources import SOURCE_NAMES, changed_code

FORMAT_VERSION = 2


def _saved_record(path: Path) -> Record | None:
    """None unless the file is a result of the analysis that it is named after."""
    record = read_record(path, FORMAT_VERSION) if path.is_file() else {}
    if record.keys() >= set(HEADER[:-1]) and (analysis := registry.ANALYSES.all().get(path.stem)):
        record = migrated_analysis(record, analysis)
    about = record.get("analysis")
    is_result = isinstance(about, dict) and about.get("name") == path.stem
    return record | {"analysis": migrated_about(record["analysis"], path.parent)} if is_result else None


def saved_settings(record: Record) -> Record:
    return record["analysis"]["settings"]


def saved_in(folder: Path, strict: bool = True) -> dict[str, Record]:
    """By name, the results in a folder, even those of a plug-in that is not loaded. Other JSON files are passed over.

    A damaged result is an error or, unless `strict`, empty.
    """
    found: dict[str, Record] = {}
    known = registry.ANALYSES.all()
    for path in sorted(folder.glob("*.json")):
        try:
            if record := _saved_record(path):
                found[path.stem] = record
        except HfCotError:
            if path.stem in known and strict:
                raise
            found |= {path.stem: {}} if path.stem in known else {}
    return found


def saved_results(run: RunRecord) -> Iterator[tuple[Path, Record, bool]]:
    """Every result of a run, with its folder and whether it is of the final model."""
    for folder in run.later_results(ANALYSES):
        for record in saved_in(folder).values():
            yield folder, record, run.is_final(record["step"], record["analysis"]["of_checkpoint"])


class LoneResult(NamedTuple):
    """A result in no run's folder: that of a model that is no run, or one that was given a folder of its own."""

    folder: Path
    record: Record

    def label(self) -> Label:
        return Label(self.folder.resolve().name, {})


def lone_results(folder: Path) -> dict[str, list[LoneResult]]:
    """By the analysis's name, those in a folder, in the folders in it, and in those of its `analyses`."""
    found: dict[str, list[LoneResult]] = {}
    for place in (folder, *sorted(folder.glob("[!.]*")), *sorted(folder.glob(f"{ANALYSES}/*"))):
        for name, record in saved_in(place).items() if place.is_dir() and not (place / RECORD).exists() else ():
            found.setdefault(name, []).append(LoneResult(place, record))
    return dict(sorted(found.items()))


def identity(analysis: Analysis, settings: object, run: RunRecord, tested: Iterable[str] = ()) -> Record:
    """What tells one result from another: the settings, a plug-in's `code`, and any that the run did not have."""
    code = registry.ANALYSES.code(analysis.name)
    return analysis.recorded(settings) | ({"code": code} if code else {}) | changed_code(run, tested)


def saved_result(run: RunRecord, analysis: Analysis, given: Record, rows: str | None = None) -> Record | None:
    """With these settings, on the run's own rows or on those with the fingerprint `rows`.

    A setting that a result does not record is taken for the default.
    """
    rows = rows or run.dataset["fingerprint"]
    wanted = identity(analysis, make_settings(analysis.Settings, given, analysis.name), run)
    defaults = {name: setting.default for name, setting in settings_of(analysis.Settings).items()}
    defaults = json.loads(json.dumps(defaults, default=repr))  # as a record holds them
    unchanged = dict.fromkeys(SOURCE_NAMES)
    wanted, defaults = unchanged | wanted, unchanged | defaults
    for _, record, is_final in saved_results(run):
        is_own = record["analysis"]["name"] == analysis.name and record["dataset"] == rows
        if is_final and is_own and wanted.items() <= (defaults | saved_settings(record)).items():
            return record
    return None


def figure_files(names: list[str]) -> list[str]:
    return [f"{name}.{kind}" for name in names for kind in ("png", "pdf")]


def analysis_files(name: str, record: Record | None) -> list[str]:
    """The figures that a saved analysis drew, any table of its own, and last its record."""
    about = record["analysis"] if record else {"figures": []}
    return [*figure_files(about["figures"]), *([f"{name}.csv"] if about.get("has_table") else []), f"{name}.json"]


def place_for(usual: Path, name: str, record: Record) -> Path:
    """The usual folder for the first result, and one named by its settings for a result that would replace another."""
    digest = hashlib.sha256(json.dumps(saved_settings(record), sort_keys=True).encode()).hexdigest()[:8]
    apart, earlier = usual.with_name(f"{usual.name}-{digest}"), _saved_record(usual / f"{name}.json")
    is_taken = earlier and saved_settings(earlier) != saved_settings(record)
    return apart if is_taken or (apart / f"{name}.json").exists() else usual


def files_to_replace(folder: Path, name: str) -> list[str]:
    """Those of the folder's earlier result of an analysis."""
    earlier = None
    with suppress(HfCotError):
        earlier = _saved_record(folder / f"{name}.json")
    return analysis_files(name, earlier)

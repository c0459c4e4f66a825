"""Where a run's analyses are kept. One replaces only an earlier one with the same settings on the same dataset."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from hf_cot.core import registry
from hf_cot.core.analysis import HEADER, Analysis
from hf_cot.core.blocks import Record
from hf_cot.core.errors import HfCotError
from hf_cot.core.files import read_record
from hf_cot.core.runs import ANALYSES, RunRecord
from hf_cot.core.settings import make_settings
from hf_cot.core.sources import changed_code

FORMAT_VERSION = 1


def saved_record(path: Path) -> Record | None:
    return read_record(path, FORMAT_VERSION) if path.is_file() else None


def saved_settings(record: Record) -> Record:
    """A result of the first release has no `analysis`, and may have its settings at the top."""
    return record.get("analysis", record).get("settings", {})


def saved_in(folder: Path, strict: bool = True) -> dict[str, Record]:
    """By name, the results in a folder, even those of a plug-in that is not loaded. Other JSON files are passed over.

    A damaged result is an error or, unless `strict`, empty.
    """
    found: dict[str, Record] = {}
    known = registry.ANALYSES.all()
    for path in sorted(folder.glob("*.json")):
        try:
            record = read_record(path, FORMAT_VERSION)
        except HfCotError:
            if path.stem in known and strict:
                raise
            found |= {path.stem: {}} if path.stem in known else {}
            continue
        named = record.get("analysis", {"name": path.stem} if path.stem in known else {})
        if record.keys() >= set(HEADER[:-1]) and isinstance(named, dict) and named.get("name") == path.stem:
            found[path.stem] = record
    return found


def identity(analysis: Analysis, settings: object, run: RunRecord) -> Record:
    """What tells one result from another: the settings, a plug-in's `code`, and any that the run did not have."""
    code = registry.ANALYSES.code(analysis.name)
    return analysis.recorded(settings) | ({"code": code} if code else {}) | changed_code(run)


def saved_result(run: RunRecord, analysis: Analysis, given: Record) -> Record | None:
    """With these settings, on the run's own rows. What the first release did not record is taken for the default."""
    wanted = identity(analysis, make_settings(analysis.Settings, given, analysis.name), run)
    for folder, step in run.later_results(ANALYSES):
        record = saved_in(folder).get(analysis.name)
        if record and step is None and record["dataset"] == run.dataset["fingerprint"]:
            defaults = {} if "analysis" in record else analysis.recorded(analysis.Settings())
            if wanted.items() <= (defaults | saved_settings(record)).items():
                return record
    return None


def saved_rows(name: str, record: Record) -> list[Record]:
    return record["analysis"]["rows"] if "analysis" in record else registry.ANALYSES.get(name).rows(record)


def figure_files(names: list[str]) -> list[str]:
    return [f"{name}.{kind}" for name in names for kind in ("png", "pdf")]


def analysis_files(name: str, record: Record | None) -> list[str]:
    """The figures that a saved analysis drew, and last its record."""
    if not record:
        return [f"{name}.json"]
    drawn = record["analysis"]["figures"] if "analysis" in record else registry.ANALYSES.get(name).figures(record)
    return [*figure_files(list(drawn)), f"{name}.json"]


def place_for(usual: Path, name: str, record: Record) -> Path:
    """The usual folder for the first result, and one named by its settings for a result that would replace another."""
    digest = hashlib.sha256(json.dumps(saved_settings(record), sort_keys=True).encode()).hexdigest()[:8]
    apart, earlier = usual.with_name(f"{usual.name}-{digest}"), saved_record(usual / f"{name}.json")
    if earlier is None or (apart / f"{name}.json").exists():
        return apart if (apart / f"{name}.json").exists() else usual
    if "analysis" in earlier:
        return usual if saved_settings(earlier) == saved_settings(record) else apart
    return usual if earlier.items() <= record.items() else apart  # with no settings, only the very same replaces it


def files_to_replace(folder: Path, name: str) -> list[str]:
    """Those of the folder's earlier result of an analysis."""
    earlier = None
    with suppress(HfCotError):
        earlier = saved_record(folder / f"{name}.json")
    return analysis_files(name, earlier)

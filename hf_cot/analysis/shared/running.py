"""Running any analysis on a run or on some of its checkpoints, and saving what it gives."""

import json
from pathlib import Path
from typing import Any

from hf_cot.analysis.shared.results import AnalysisResult, figure_of
from hf_cot.core.analysis import HEADER, Analysis
from hf_cot.core.blocks import Record
from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.folders import claimed_if_named
from hf_cot.core.notices import is_first_rank
from hf_cot.core.runs import ANALYSES
from hf_cot.core.saved_analyses import FORMAT_VERSION, place_for, saving
from hf_cot.evaluation.any_model import AnyModel
from hf_cot.evaluation.run import Run
from hf_cot.figures.saving import save_figure
from hf_cot.models.saved import open_weights


def _as_saved(name: str, value: Any) -> Any:
    """Arrays and tensors become lists."""
    try:
        return json.loads(json.dumps(value, default=lambda array: array.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise HfCotError(f"The result of {name} cannot be saved as JSON ({first_line(error)}). Fix it.") from None


def _record(analysis: Analysis, run: Run, settings: Any) -> Record:
    name, fingerprint = analysis.name, run.chains.fingerprint
    about: Record = {"name": name, "settings": analysis.recorded(settings)}
    found = analysis.compute(run, settings)
    require(
        isinstance(found, dict) and found.keys().isdisjoint(HEADER),
        f"The `compute` of {name} must give a dict, with none of the keys {', '.join(HEADER)}.",
    )
    header = FORMAT_VERSION, run.step, run.record.writes, fingerprint
    record = _as_saved(name, dict(zip(HEADER, header, strict=False)) | found)
    rows = list(analysis.rows(record))
    are_tidy = all(isinstance(row, dict) and row.keys() >= {"measure", "value"} for row in rows)
    require(are_tidy, f"Each of the `rows` of {name} must be a dict with `measure` and `value`.")
    about |= {"rows": [{"split": None} | row for row in rows], "figures": list(analysis.figures(record))}
    return record | {"analysis": _as_saved(name, about)}


def _save(analysis: Analysis, record: Record, folder: Path) -> list[Path]:
    with saving(folder, analysis.name, record | {"analysis": record["analysis"] | {"figures": []}}):
        pass  # first alone, so that a fault in drawing does not lose it
    with saving(folder, analysis.name, record) as staged:
        figures = analysis.figures(record).items()
        pictures = [save_figure(figure_of(analysis, record, **options), staged, name) for name, options in figures]
    return [*(folder / path.name for path in pictures), folder / f"{analysis.name}.json"]


def run_analysis(
    analysis: Analysis, settings: Any, weights: list[Path], tests: str | None, out: Path | None, trust: bool
) -> AnalysisResult:
    owners = list(map(open_weights, weights))
    same = len({(owner.id, owner.results_folder.resolve()) for owner in owners}) == 1
    require(same, "These folders belong to different runs. Give one run, or checkpoints of one.")
    analysis.check(owners[0])
    parent, by_step, files, ending = owners[0].results_folder / ANALYSES, {}, [], ""
    with claimed_if_named(out):
        for owner, path in zip(owners, weights, strict=True):
            run, name = Run(path, trust, tests), owner.name_of(path)
            record = by_step[run.step] = _record(analysis, run, settings)
            if out:
                folder = out / name if len(weights) > 1 else out
            else:
                other = "" if record["dataset"] == owner.dataset["fingerprint"] else f"-{record['dataset'][:8]}"
                folder = place_for(parent / f"{name}{other}", analysis.name, record)
                ending = ending if folder.name == name else f"-{folder.name[-8:]}"  # for the figures of all steps
            files = _save(analysis, record, folder) if is_first_rank() else []
        records = [record for _, record in sorted(by_step.items())]
        for name, make in analysis.over_training(records).items() if records[1:] and files else ():
            files.append(save_figure(make(), out or parent, name + ending))
    return AnalysisResult(analysis, records, files)


def run_on_any_model(analysis: Analysis, settings: Any, model: AnyModel, out: Path | None) -> AnalysisResult:
    analysis.check(model.record)
    with claimed_if_named(out):
        record = _record(analysis, model, settings)
        files = (
            _save(analysis, record, out or place_for(model.folder, analysis.name, record)) if is_first_rank() else []
        )
    return AnalysisResult(analysis, [record], files)

"""A study's numbers as tidy rows."""

from collections.abc import Iterator

from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.core.hub.local_paths import source_labels
from hf_cot.evaluation.scores import history_rows
from hf_cot.plugins.settings import nearest
from hf_cot.store.evaluations import Evaluated
from hf_cot.store.runs import RunRecord
from hf_cot.store.study import Study, run_label


def _about_runs(study: Study) -> Iterator[tuple[RunRecord, Record]]:
    """A run is named by as much of its path as tells it from the others."""
    names = source_labels([str(run.folder) for _, run in study.runs()])
    for cell, run in study.runs():
        yield run, {"run": run.pulled_from or names[str(run.folder)], **run_label(cell, run).columns}


def _rows_of(each: Evaluated, further: Evaluated | None = None) -> list[Record]:
    """Those of an evaluation, or of a `further` one of its arm. Only a run, or an arm of a sweep, has final scores."""
    is_final = bool(each.run_name) or ("model" not in each.settings and not each.settings.get("of_checkpoint"))
    about, scored = {"run": each.run_name or str(each.label), **each.label.columns}, further or each
    about |= {} if each.is_untuned else {"evaluation": scored.folder.resolve().name}
    return [about | {"step": each.settings["step"], "final": is_final} | row for row in scored.scores.tidy()]


def score_results(study: Study) -> list[Record]:
    rows = [about | row for run, about in _about_runs(study) for row in history_rows(run)]
    return rows + [row for each in study.evaluations for row in _rows_of(each)]


def evaluation_results(study: Study) -> list[Record]:
    """`evaluation` is the name of the folder, which gives the weights, the dataset's fingerprint and the limits."""
    rows = []
    for run, about in _about_runs(study):
        for saved in run.later_evaluations():
            place = {"evaluation": saved.folder.name, "step": saved.settings["step"], "final": saved.is_final}
            place |= {"tested_on": study.dataset_names.get(saved.dataset)} if study.dataset_names else {}
            rows += [about | place | row for row in saved.scores.tidy()]
    rows += [row for each in study.evaluations for further in each.further for row in _rows_of(each, further)]
    alone = (each for each in study.evaluations if not (each.is_untuned or each.run_name))
    return rows + [row for each in alone for row in _rows_of(each)]


def analysis_results(study: Study, name: str) -> list[Record]:
    names = study.analyses | study.lone_results
    require(name in names, f"No result of {name!r} is saved there. {nearest(name, names)}")
    results, about_runs = [], {run.folder: about for run, about in _about_runs(study)}
    for saved in study.analyses.get(name, ()):
        about = about_runs[saved.run.folder] | saved.columns | {"step": saved.record["step"]}
        results.append((about | {"final": "step" not in saved.about}, saved.record))
    for lone in study.lone_results.get(name, ()):
        results.append(({"run": str(lone.label()), "step": lone.record["step"]}, lone.record))
    return [
        about | {f"{name}.{key}" if key in about else key: value for key, value in row.items()}
        for about, record in results
        for row in record["analysis"]["rows"]
    ]

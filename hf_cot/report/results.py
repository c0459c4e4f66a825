"""A study's numbers as tidy rows."""

from collections.abc import Iterator

from hf_cot.core.blocks import Record, Rows
from hf_cot.core.errors import require
from hf_cot.core.files import read_json
from hf_cot.core.hub.local_paths import source_labels
from hf_cot.core.runs import EVAL_RESULTS, EVALUATIONS, TRAIN_RESULTS, RunRecord, all_split_names
from hf_cot.core.saved_analyses import saved_rows
from hf_cot.core.settings import nearest
from hf_cot.core.study import Study, run_label, untuned_label
from hf_cot.evaluation.scores import history_rows, score_rows, split_and_measure


def _about_runs(study: Study) -> Iterator[tuple[RunRecord, Record]]:
    """A run is named by as much of its path as tells it from the others."""
    names = source_labels([str(run.folder) for _, run in study.runs()])
    for cell, run in study.runs():
        yield run, {"run": run.pulled_from or names[str(run.folder)], **run_label(cell, run).columns}


def score_results(study: Study) -> list[Record]:
    rows = [about | row for run, about in _about_runs(study) for row in history_rows(run)]
    for entry in study.untuned:
        about = {"run": untuned_label(entry), "step": 0, "final": False}
        rows += [about | row for row in score_rows(entry["results"])]
    return rows


def evaluation_results(study: Study) -> list[Record]:
    """`evaluation` is the name of the folder, which gives the weights, the dataset's fingerprint and the limits."""
    rows = []
    for run, about in _about_runs(study):
        for folder, step in run.later_results(EVALUATIONS):
            scores = read_json(folder / EVAL_RESULTS) if (folder / EVAL_RESULTS).is_file() else {}
            end = run.train_results()["train_steps"] if step is None and (run.folder / TRAIN_RESULTS).exists() else step
            place = {"evaluation": folder.name, "step": end, "final": step is None}
            rows += [about | place | row for row in score_rows(scores)]
    return rows


def analysis_results(study: Study, name: str) -> list[Record]:
    require(name in study.analyses, f"No result of {name!r} is saved there. {nearest(name, study.analyses)}")
    rows, about_runs = [], {run.folder: about for run, about in _about_runs(study)}
    for saved in study.analyses[name]:
        about = about_runs[saved.run.folder] | saved.columns | {"step": saved.record["step"]}
        about["final"] = "step" not in saved.about
        for row in saved_rows(name, saved.record):
            rows.append(about | {f"{name}.{key}" if key in about else key: value for key, value in row.items()})
    return rows


def keyed_rows(label: str, step: int | None, scores: Record) -> Rows:
    """Run, step, the score's whole key, value, split and the interval's ends, as text."""
    rows, splits = [], all_split_names(scores)
    for key, value in scores.items():
        split = split_and_measure(key, splits)[0] if key.startswith("eval_") else "train"
        ends = (str(scores.get(f"{key}_{end}", "")) for end in ("low", "high"))
        rows.append([label, "" if step is None else str(step), key, repr(value), split, *ends])
    return rows

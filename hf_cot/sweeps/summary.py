"""A sweep's record: which runs have finished, and their means."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_cot.core.blocks import Rows, distinct
from hf_cot.core.notices import notify
from hf_cot.data.noise import carried_note
from hf_cot.evaluation.scores import score_notes
from hf_cot.store.fairness import like_runs
from hf_cot.store.layout import SWEEP_FORMAT_VERSION, SWEEP_RUNS
from hf_cot.store.runs import EXTENDED, RunRecord, saved_scores
from hf_cot.store.scores import NOISY_LABELS, NOT_SCORED, RARE_COUNTS, ScoreSheet, over_seeds, score_key
from hf_cot.store.study import APART, cell_label

if TYPE_CHECKING:  # they import torch, which a finished sweep does without
    from hf_cot.sweeps.grid import Sweep
    from hf_cot.sweeps.planned import PlannedRun


def evaluation_entry(plan: PlannedRun, folders: list[Path], out: Path) -> dict[str, Any]:
    """One seed of an arm that trains nothing, from the folder of its own evaluation and of any further one."""
    own, *further = (folder.relative_to(out).as_posix() for folder in folders)
    seed = int(plan.train["seed"]) if plan.has_seed else None
    return {"run": plan.name, "seed": seed, "folder": own, "further": further}


def _sheets(cell: dict[str, Any], out: Path) -> list[ScoreSheet]:
    of_runs = [RunRecord.open(out / SWEEP_RUNS / name).scores() for name in cell["runs"]]
    return of_runs + [saved_scores(out / each["folder"]) for each in cell.get("evaluations", ())]


def _with_means(cell: dict[str, Any], out: Path) -> dict[str, Any]:
    sheets, values = _sheets(cell, out), {}
    for part, measure in dict.fromkeys((row.part, row.measure) for sheet in sheets for row in sheet.rows):
        found = [sheet.get(part, measure) for sheet in sheets]
        is_count = measure in (*RARE_COUNTS, *NOT_SCORED, NOISY_LABELS)  # which is left out where it is 0
        values[score_key(part, measure)] = [score.value if score else 0 for score in found if score or is_count]
    return cell | {
        "mean": {key: statistics.fmean(seeds) for key, seeds in values.items()},
        "std": {key: statistics.stdev(seeds) if len(seeds) > 1 else None for key, seeds in values.items()},
    }


def _cells(
    plans: list[PlannedRun], out: Path, finished: Collection[str], evaluated: dict[str, dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Those of the seeds of one setting. There are several if its runs were not made alike."""
    cell = {"settings": plans[0].cell, APART: "", "runs": [], "extended": []}
    if plans[0].evaluation is not None:
        found = [evaluated[plan.name] for plan in plans if plan.name in evaluated]
        yield cell | {"evaluations": found, "planned": len(plans), "init_from": plans[0].train.get("init_from")}
        return
    runs = [RunRecord.open(out / SWEEP_RUNS / plan.name) for plan in plans if plan.name in finished]
    for apart, like in (like_runs(runs) or {"": []}).items():
        extended = [run.folder.name for run in like if run.extended_from]
        yield cell | {APART: apart, "runs": [run.folder.name for run in like], "extended": extended}


def summarise(
    sweep: Sweep,
    out: Path,
    finished: Collection[str],
    evaluated: dict[str, dict[str, Any]],
    failed: dict[str, str],
    untuned: list[dict[str, Any]],
) -> dict[str, Any]:
    """`finished` names the runs that are trained, and `evaluated` has the entry of each other one that is scored."""
    settings = (list(plans) for _, plans in groupby(sweep.runs, key=lambda plan: plan.cell))
    cells = [_with_means(cell, out) for plans in settings for cell in _cells(plans, out, finished, evaluated)]
    return {
        "format_version": SWEEP_FORMAT_VERSION,
        "title": sweep.title,
        "grid": sweep.axes,
        "seeds": sweep.seeds,
        "baseline": sweep.baseline,
        "cells": cells,
        "untuned": untuned,
        "failed": [{"run": name, "error": error} for name, error in failed.items()],
    }


def warn_of_extended(summary: dict[str, Any]) -> None:
    for name in (name for cell in summary["cells"] for name in cell["extended"]):
        notify(f"Warning, {name}: {EXTENDED}")


def sweep_notes(summary: dict[str, Any], out: Path) -> list[str]:
    """What to know of carried noise, and of the outputs of models that were only evaluated."""
    runs = (RunRecord.open(out / SWEEP_RUNS / name) for cell in summary["cells"] for name in cell["runs"])
    notes = distinct(carried_note(run.dataset["noise"]) for run in runs if run.has_carried_noise)
    folders = [(f"{before['model']}, untuned", before["folder"]) for before in summary["untuned"]]
    for cell in summary["cells"]:
        for each in cell.get("evaluations", ()):
            seed = {} if each["seed"] is None else {"seed": each["seed"]}
            folders.append((cell_label(cell["settings"] | seed), each["folder"]))
    return notes + [f"{label}, {note}" for label, folder in folders for note in score_notes(saved_scores(out / folder))]


def sweep_table(summary: dict[str, Any], out: Path) -> Rows:
    cells, axes = summary["cells"], summary["grid"]
    seeds = [_sheets(cell, out) for cell in cells]
    parts = distinct(part for sheets in seeds for sheet in sheets for part in sheet.main_parts)
    rows = [[*axes, "runs", *parts]]
    for before in summary["untuned"]:
        sheets = [saved_scores(out / before["folder"])]
        rows.append([f"{before['model']}, untuned", *[""] * len(axes), *(over_seeds(sheets, part) for part in parts)])
    for cell, sheets in zip(cells, seeds, strict=True):
        planned = cell.get("planned", len(summary["seeds"]))
        runs = f"{len(sheets)}/{planned}" + (f", {cell[APART]}" if cell[APART] else "")
        place = (cell["settings"].get(axis, "") for axis in axes)
        rows.append([*place, runs, *(over_seeds(sheets, part) for part in parts)])
    return rows

"""A sweep's record: which runs have finished, and their means."""

import statistics
from collections.abc import Collection
from itertools import groupby
from pathlib import Path
from typing import Any

from hf_cot.core.blocks import Rows
from hf_cot.core.fairness import like_runs
from hf_cot.core.runs import NOT_SCORED, RARE_COUNTS, SWEEP_FORMAT_VERSION, SWEEP_RUNS, RunRecord, main_splits
from hf_cot.core.study import APART
from hf_cot.sweeps.grid import Sweep


def _cell(settings: dict[str, str], apart: str, runs: list[RunRecord]) -> dict[str, Any]:
    results = [run.eval_results() for run in runs]
    # The mean of the runs' intervals is no interval.
    keys = [key for result in results for key in result if not key.endswith(("_low", "_high"))]
    counts = (*RARE_COUNTS, *NOT_SCORED)  # which are left out where they are 0
    values = {key: [each.get(key, 0) for each in results if key in each or key.endswith(counts)] for key in keys}
    return {
        "settings": settings,
        APART: apart,
        "runs": [run.folder.name for run in runs],
        "extended": [run.folder.name for run in runs if run.extended_from],
        "mean": {key: statistics.fmean(seeds) for key, seeds in values.items()},
        "std": {key: statistics.stdev(seeds) if len(seeds) > 1 else None for key, seeds in values.items()},
    }


def summarise(
    sweep: Sweep, out: Path, finished: Collection[str], failed: dict[str, str], untuned: list[dict[str, Any]]
) -> dict[str, Any]:
    cells = []
    for settings, plans in groupby(sweep.runs, key=lambda plan: plan.cell):
        runs = [RunRecord.open(out / SWEEP_RUNS / plan.name) for plan in plans if plan.name in finished]
        cells += [_cell(settings, apart, like) for apart, like in (like_runs(runs) or {"": []}).items()]
    return {
        "format_version": SWEEP_FORMAT_VERSION,
        "title": sweep.title,
        "grid": sweep.axes,
        "seeds": sweep.seeds,
        "cells": cells,
        "untuned": untuned,
        "failed": [{"run": name, "error": error} for name, error in failed.items()],
    }


def sweep_table(summary: dict[str, Any]) -> Rows:
    cells = summary["cells"]
    splits = list(dict.fromkeys(split for cell in cells for split in main_splits(cell["mean"])))
    rows = [[*summary["grid"], "runs", *splits]]
    for before in summary["untuned"]:
        accuracies = (before["results"].get(f"eval_{split}_accuracy") for split in splits)
        labels = [f"{before['model']}, untuned", *[""] * len(summary["grid"])]
        rows.append([*labels, *("" if value is None else f"{value:.3f}" for value in accuracies)])
    for cell in cells:
        row = [
            *(cell["settings"].get(key, "") for key in summary["grid"]),
            f"{len(cell['runs'])}/{len(summary['seeds'])}" + (f", {cell[APART]}" if cell.get(APART) else ""),
        ]
        for split in splits:
            mean, spread = (cell[part].get(f"eval_{split}_accuracy") for part in ("mean", "std"))
            row.append("" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}"))
        rows.append(row)
    return rows

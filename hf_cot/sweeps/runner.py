"""A sweep from start to end: its datasets, its runs, and their means."""

import hashlib
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from hf_cot.data.composition import CompositionSettings
from hf_cot.data.folder import MANIFEST
from hf_cot.data.jobs import make_composition
from hf_cot.errors import HfCotError, require
from hf_cot.files import locked, read_record, visible_entries, write_json
from hf_cot.runs import EXTENDED, RECORD, Run
from hf_cot.sweeps.grid import PlannedRun, Sweep, read_sweep
from hf_cot.sweeps.processes import Job, run_jobs, slots
from hf_cot.training.config import recorded_settings, resolve
from hf_cot.training.flags import flag_words, typed_settings
from hf_cot.training.folder import earlier_start, is_done
from hf_cot.training.plan import dataset_for, planned_run
from hf_cot.training.progress import notify

FORMAT_VERSION = 1
SUMMARY = "hf_cot_sweep.json"


def _dataset(given: dict[str, Any], parent: Path, built: set[Path]) -> Path:
    """Runs with the same data settings share one folder."""
    settings = CompositionSettings(**given)
    folder = parent / hashlib.sha256(json.dumps(settings.build, sort_keys=True).encode()).hexdigest()[:12]
    if folder not in built:
        # Built again even if it is there: that is quick, and mends a build that was killed.
        notify(f"{'Checking' if (folder / MANIFEST).exists() else 'Building'} the dataset {folder}.")
        make_composition(folder, settings)
        built.add(folder)
    return folder


def _job(plan: PlannedRun, out: Path, built: set[Path]) -> Job | None:
    """None if the run has finished already, with these very settings and rows."""
    folder = out / "runs" / plan.name
    flags = plan.train | {"output_dir": str(folder)}
    if plan.data is not None:
        flags["dataset_name"] = str(_dataset(plan.data, out / "data", built))
    settings = recorded_settings(resolve(typed_settings(flags, "train")), world_size=1)
    if (folder / RECORD).exists():
        run = planned_run(settings, folder, dataset_for(settings, folder))
        if is_done(earlier_start(run, overwrite=False), run):
            return None
    words = [word for name, value in flags.items() for word in flag_words(name, value)]
    return Job(plan.name, [sys.executable, "-m", "hf_cot", "train", *words], out / "logs" / f"{plan.name}.log")


def _failure(job: Job, status: int) -> str:
    if status < 0:
        return f"It was killed by signal {-status}. If memory ran out, lower --jobs."
    lines = job.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return lines[-1].removeprefix("Error: ") if lines else f"It ended with status {status}."


def _summary(sweep: Sweep, out: Path, finished: set[str], failed: dict[str, str]) -> dict[str, Any]:
    cells = []
    for start in range(0, len(sweep.runs), len(sweep.seeds)):
        plans = sweep.runs[start : start + len(sweep.seeds)]
        names = [plan.name for plan in plans if plan.name in finished]
        runs = [Run.open(out / "runs" / name) for name in names]
        results = [run.eval_results() for run in runs]
        # The mean of the runs' intervals is no interval.
        keys = [key for key in (results[0] if results else ()) if not key.endswith(("_low", "_high"))]
        values = {key: [result[key] for result in results] for key in keys}
        cells.append(
            {
                "settings": plans[0].cell,
                "runs": names,
                "extended": [run.folder.name for run in runs if run.extended_from],
                "mean": {key: statistics.fmean(seeds) for key, seeds in values.items()},
                "std": {key: statistics.stdev(seeds) if len(seeds) > 1 else None for key, seeds in values.items()},
            }
        )
    failures = [{"run": name, "error": error} for name, error in failed.items()]
    return {
        "format_version": FORMAT_VERSION,
        "grid": sweep.axes,
        "seeds": sweep.seeds,
        "cells": cells,
        "failed": failures,
    }


def run_sweep(file: Path, out: Path, jobs: int | None = None) -> dict[str, Any]:
    sweep, entries = read_sweep(file), visible_entries(out)
    require(
        not entries or SUMMARY in entries,
        f"{out} holds other work ({', '.join(entries[:3])}), not a sweep. Choose a new or empty folder for --out.",
    )
    finished: set[str] = set()
    failed: dict[str, str] = {}

    def report(name: str, error: str | None = None, outcome: str = "finished") -> None:
        failed.update({name: error}) if error else finished.add(name)
        notify(f"[{len(finished) + len(failed)}/{len(sweep.runs)}] {name} {f'failed: {error}' if error else outcome}")

    with locked(out):
        if entries:
            read_record(out / SUMMARY, FORMAT_VERSION)
        else:
            write_json(out / SUMMARY, _summary(sweep, out, finished, failed))
        (out / "logs").mkdir(exist_ok=True)
        pending, built = [], set[Path]()
        for plan in sweep.runs:
            try:
                job = _job(plan, out, built)
                pending.append(job) if job else report(plan.name, outcome="had finished already")
            except HfCotError as error:
                report(plan.name, str(error))
        places = slots(jobs, len(sweep.runs))
        if pending:
            notify(f"Starting {len(pending)} runs, {len(places)} at a time. Their progress is in {out / 'logs'}.")
        for job, status in run_jobs(pending, places):
            report(job.name, _failure(job, status) if status else None)
        summary = _summary(sweep, out, finished, failed)
        write_json(out / SUMMARY, summary)
    for name in (name for cell in summary["cells"] for name in cell["extended"]):
        notify(f"Warning, {name}: {EXTENDED}")
    return summary

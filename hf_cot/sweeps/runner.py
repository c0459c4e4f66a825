"""A sweep from start to end: its datasets, its runs, and its record."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json, read_record, write_json
from hf_cot.core.folders import claimed
from hf_cot.core.notices import notify
from hf_cot.core.runs import EVAL_RESULTS, EVAL_SETTINGS, EXTENDED, SWEEP_FORMAT_VERSION, SWEEP_RECORD, SWEEP_RUNS
from hf_cot.sweeps.calls import run_calls, untuned_calls
from hf_cot.sweeps.cluster import Cluster
from hf_cot.sweeps.datasets import Datasets
from hf_cot.sweeps.grid import PlannedRun, Sweep
from hf_cot.sweeps.processes import Call, Job, run_jobs, slots
from hf_cot.sweeps.summary import summarise


def _failure(job: Job, status: int | None) -> str:
    if status is None:
        return "The cluster ended it, or it was cancelled. Run the same command to resume."
    if status < 0:
        return f"It was killed by signal {-status}. If memory ran out, lower --jobs."
    lines = job.log.read_text(encoding="utf-8", errors="replace").rpartition(">>> hf_cot.")[2].strip().splitlines()
    lines = [line for line in lines if line.startswith("Error: ")] or lines  # a launcher prints more after it
    return lines[-1].removeprefix("Error: ") if lines else f"It ended with status {status}."


class _Progress:
    """What has ended so far. It is saved as it grows, so that a sweep can be reported on while it runs."""

    def __init__(self, sweep: Sweep, out: Path) -> None:
        self.sweep, self.out = sweep, out
        self.finished: set[str] = set()
        self.failed: dict[str, str] = {}
        self.untuned: dict[str, Path] = {}

    def end(self, name: str, error: str | None = None, outcome: str = "finished") -> None:
        self.failed.update({name: error}) if error else self.finished.add(name)
        count = f"{len(self.finished) + len(self.failed)}/{len(self.sweep.runs) + len(self.untuned)}"
        notify(f"[{count}] {name} {f'failed: {error}' if error else outcome}")

    def save(self) -> dict[str, Any]:
        untuned = [
            {
                "model": read_json(folder / EVAL_SETTINGS)["model"],
                "folder": folder.relative_to(self.out).as_posix(),
                "results": read_json(folder / EVAL_RESULTS),
            }
            for name, folder in self.untuned.items()
            if name in self.finished
        ]
        summary = summarise(self.sweep, self.out, self.finished, self.failed, untuned)
        write_json(self.out / SWEEP_RECORD, summary)
        return summary


def _pending(progress: _Progress, plans: list[PlannedRun], datasets: Datasets, ranks: int) -> list[Job]:
    sweep, out, jobs = progress.sweep, progress.out, []

    def add(name: str, calls: list[Call]) -> None:
        if calls:
            jobs.append(Job(name, calls, out / "logs" / f"{name}.log"))
        else:
            progress.end(name, outcome="had finished already")

    for plan in plans:
        try:
            flags = dict(plan.train)
            if plan.after:
                require(plan.after.name in progress.finished, f"It starts from {plan.after.name}, which failed.")
                flags["init_from"] = str((out / SWEEP_RUNS / plan.after.name).absolute())
            if plan.data is not None:
                flags["dataset_name"] = str(datasets.folder(plan.data))
            calls = run_calls(sweep, flags, out / SWEEP_RUNS / plan.name, ranks)
            if sweep.untuned:
                folder, scoring = untuned_calls(flags, out / "untuned")
                if (name := f"untuned-{folder.name}") not in progress.untuned:
                    progress.untuned[name] = folder
                    add(name, scoring)
            add(plan.name, calls)
        except HfCotError as error:
            progress.end(plan.name, str(error))
    return jobs


def _ends(pending: list[Job], runs: int, jobs: int | None, cluster: Cluster | None) -> Iterator[tuple[Job, int | None]]:
    places = slots(jobs, runs)
    how = "They stay in the queue if you stop this command" if cluster else f"At most {len(places)} go at a time"
    notify(f"Starting {len(pending)} runs. {how}. Their progress is in {pending[0].log.parent}.")
    return cluster.run_jobs(pending) if cluster else run_jobs(pending, places)


def run_sweep(sweep: Sweep, out: Path, jobs: int | None = None, executor: str = "local") -> dict[str, Any]:
    progress = _Progress(sweep, out)
    cluster = None if executor == "local" else Cluster(executor, sweep.slurm, jobs)
    ranks = max(1, sweep.slurm.gpus) if cluster else 1
    with claimed(out, "a sweep", SWEEP_RECORD):
        read_record(out / SWEEP_RECORD, SWEEP_FORMAT_VERSION) if (out / SWEEP_RECORD).exists() else progress.save()
        (out / "logs").mkdir(exist_ok=True)
        datasets = Datasets(out / "data")
        for depth in sorted({plan.depth for plan in sweep.runs}):
            pending = _pending(progress, [plan for plan in sweep.runs if plan.depth == depth], datasets, ranks)
            runs, summary = len(sweep.runs) + len(progress.untuned), progress.save()
            for job, status in _ends(pending, runs, jobs, cluster) if pending else ():
                progress.end(job.name, None if status == 0 else _failure(job, status))
                summary = progress.save()
    for name in (name for cell in summary["cells"] for name in cell["extended"]):
        notify(f"Warning, {name}: {EXTENDED}")
    return summary

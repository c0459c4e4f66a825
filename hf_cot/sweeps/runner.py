"""A sweep from start to end: its datasets, its runs, and its record."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json, read_record, write_json
from hf_cot.core.notices import notify
from hf_cot.store.folders import claimed
from hf_cot.store.layout import EVAL_RESULTS, EVAL_SETTINGS, SWEEP_DATA, SWEEP_FORMAT_VERSION, SWEEP_RECORD, SWEEP_RUNS
from hf_cot.store.runs import saved_scores
from hf_cot.sweeps.baseline import check_shared_questions
from hf_cot.sweeps.calls import run_calls
from hf_cot.sweeps.cluster import Cluster
from hf_cot.sweeps.datasets import Datasets
from hf_cot.sweeps.evaluated import PlannedEvaluation, arm_evaluations, untuned_evaluation
from hf_cot.sweeps.grid import Sweep
from hf_cot.sweeps.labels import on_labelled_rows
from hf_cot.sweeps.places import run_jobs
from hf_cot.sweeps.planned import PlannedRun
from hf_cot.sweeps.processes import Call, Job, slots
from hf_cot.sweeps.sharing import found_no_room, runs_per_gpu, shared_gpus
from hf_cot.sweeps.sources import sources_of
from hf_cot.sweeps.stamp import Stamp
from hf_cot.sweeps.summary import evaluation_entry, summarise
from hf_cot.sweeps.transfer import Transfer


def _failure(job: Job, status: int | None) -> str:
    if status is None:
        return "The cluster ended it, or it was cancelled. Run the same command to resume."
    if status < 0:
        return f"It was killed by signal {-status}. If memory ran out, lower --jobs."
    lines = job.last_output().strip().splitlines()
    lines = [line for line in lines if line.startswith("Error: ")] or lines  # a launcher prints more after it
    return lines[-1].removeprefix("Error: ") if lines else f"It ended with status {status}."


def _record(out: Path) -> dict[str, Any]:
    return read_record(out / SWEEP_RECORD, SWEEP_FORMAT_VERSION) if (out / SWEEP_RECORD).exists() else {}


def _listed_runs(out: Path) -> set[str]:
    """Those in the means of the sweep's record, unless their folders are gone."""
    cells = _record(out).get("cells", [])
    return {name for cell in cells for name in cell["runs"] if (out / SWEEP_RUNS / name / EVAL_RESULTS).exists()}


class _Progress:
    """What has ended so far. It is saved as it grows, so that a sweep can be reported on while it runs."""

    def __init__(self, sweep: Sweep, out: Path, ranks: int) -> None:
        self.sweep, self.out, self.ranks = sweep, out, ranks
        self.earlier = _listed_runs(out)
        self.flags: dict[str, dict[str, Any]] = {}
        """Of each run that has been compared with its folder."""
        self.trained: set[str] = set()
        """The runs that have their final scores, even if what follows them is still to come or has failed."""
        self.ended: set[str] = set()
        self.failed: dict[str, str] = {}
        self.untuned: dict[str, PlannedEvaluation] = {}
        self.evaluations: dict[str, list[PlannedEvaluation]] = {}
        """For each run that trains nothing and has been reached, its own and any further one."""
        self.begun: set[Path] = set()
        """The folders of the evaluations that have been given to a job."""
        self.earlier_evaluations = {
            each["run"]: each for cell in _record(out).get("cells", []) for each in cell.get("evaluations", ())
        }
        self.transfers: dict[str, Transfer] = {}
        self.earlier_places = _record(out).get("transfer", {}).get("runs", {})
        """Where the scores on other datasets are, for the runs that this command has yet to reach."""

    def calls(self, name: str) -> list[Call]:
        """Those that a run still needs."""
        calls = run_calls(
            self.sweep, self.flags[name], self.out / SWEEP_RUNS / name, self.ranks, self.transfers.get(name)
        )
        if all(function != "train" for function, _ in calls):
            self.trained.add(name)
        return calls

    def weights_of(self, earlier: PlannedRun) -> Path:
        """The folder of a run that another one starts from or learns from."""
        require(earlier.name in self.trained, f"It starts from {earlier.name}, which failed.")
        return (self.out / SWEEP_RUNS / earlier.name).absolute()

    def evaluation_calls(self, evaluations: list[PlannedEvaluation]) -> list[Call]:
        """Those that are neither saved, nor made for another arm."""
        needed = [each for each in evaluations if not each.is_saved and each.folder not in self.begun]
        self.begun.update(each.folder for each in needed)
        return [each.call() for each in needed]

    def end(self, name: str, error: str | None = None, outcome: str = "finished") -> None:
        self.ended.add(name)
        self.failed.update({name: error}) if error else self.trained.add(name)
        count = f"{len(self.ended)}/{len(self.sweep.runs) + len(self.untuned)}"
        notify(f"[{count}] {name} {f'failed: {error}' if error else outcome}")

    def summary(self) -> dict[str, Any]:
        untuned = [
            {
                "model": read_json(each.folder / EVAL_SETTINGS)["model"],
                "folder": each.folder.relative_to(self.out).as_posix(),
                "results": saved_scores(each.folder).keyed(),
            }
            for each in self.untuned.values()
            if each.is_saved
        ]
        evaluated = {
            name: entry
            for name, entry in self.earlier_evaluations.items()
            if name not in {*self.evaluations, *self.ended} and (self.out / entry["folder"] / EVAL_RESULTS).is_file()
        }
        for plan in self.sweep.runs:
            if (own := self.evaluations.get(plan.name)) and own[0].is_saved:
                evaluated[plan.name] = evaluation_entry(plan, [each.folder for each in own if each.is_saved], self.out)
        not_reached = self.earlier - self.flags.keys() - self.ended
        summary = summarise(self.sweep, self.out, self.trained | not_reached, evaluated, self.failed, untuned)
        places = self.earlier_places | {name: transfer.places for name, transfer in self.transfers.items()}
        return summary | ({"transfer": {"datasets": self.sweep.test_on, "runs": places}} if self.sweep.test_on else {})

    def save(self) -> None:
        write_json(self.out / SWEEP_RECORD, self.summary())


def _pending(progress: _Progress, plans: list[PlannedRun], datasets: Datasets) -> list[Job]:
    sweep, out, jobs = progress.sweep, progress.out, []

    def add(name: str, calls: list[Call], is_saved: bool = True) -> None:
        if calls:
            jobs.append(Job(name, calls, out / "logs" / f"{name}.log"))
        else:
            progress.end(name, outcome="had finished already" if is_saved else "asks what another arm asks")

    def evaluate(name: str, evaluations: list[PlannedEvaluation]) -> None:
        add(name, progress.evaluation_calls(evaluations), all(each.is_saved for each in evaluations))

    for plan in plans:
        try:
            flags = dict(plan.train)
            if plan.evaluation is None:
                progress.flags[plan.name] = flags
            flags |= {flag: str(progress.weights_of(earlier)) for flag, earlier in plan.after.items()}
            if source := plan.rows_from:
                is_ready = source.name in progress.trained and source.name not in progress.failed
                require(is_ready, f"Its dataset comes from {source.name}, which failed.")
                flags["dataset_name"] = str(out / SWEEP_RUNS / source.name / flags["dataset_name"].rpartition("/")[2])
            if plan.data is not None:
                flags["dataset_name"] = str(datasets.folder(plan.data))
            if plan.dataset:
                flags["dataset_name"] = datasets.named(plan.dataset, plan.datasets)
            if plan.evaluation is not None:
                progress.evaluations[plan.name] = arm_evaluations(flags, plan.evaluation, sweep.evaluate, out)
                evaluate(plan.name, progress.evaluations[plan.name])
                continue
            if plan.label:
                teacher = progress.weights_of(plan.labelled_by) if plan.labelled_by else None
                progress.flags[plan.name] = on_labelled_rows(flags, plan.label, teacher, datasets)
            if sweep.test_on:
                progress.transfers[plan.name] = Transfer(
                    {name: datasets.named(name, plan.datasets) for name in sweep.test_on}
                )
            calls = progress.calls(plan.name)
            if sweep.untuned:
                before = untuned_evaluation(flags, out)
                if (name := f"untuned-{before.folder.name}") not in progress.untuned:
                    progress.untuned[name] = before
                    evaluate(name, [before])
            add(plan.name, calls)
        except HfCotError as error:
            progress.end(plan.name, str(error))
    return jobs


def _run_here(pending: list[Job], places: list[dict[str, str]]) -> Iterator[tuple[Job, int]]:
    """A job that found no room on a GPU beside others goes on after them, with one to itself."""
    gpus, crowded_out = shared_gpus(places[: len(pending)]), []
    for job, status in run_jobs(pending, places):
        if gpus and found_no_room(job, status):
            crowded_out.append(job)
        else:
            yield job, status
    if crowded_out:
        notify(f"{len(crowded_out)} runs found no room beside the others. Each now goes on with a GPU to itself.")
        yield from run_jobs(crowded_out, slots(gpus, gpus))


def _ends(pending: list[Job], runs: int, jobs: int | None, cluster: Cluster | None) -> Iterator[tuple[Job, int | None]]:
    places = slots(jobs, runs, 1 if jobs or cluster else runs_per_gpu(pending))
    how = "They stay in the queue if you stop this command" if cluster else f"At most {len(places)} go at a time"
    notify(f"Starting {len(pending)} runs. {how}. Their progress is in {pending[0].log.parent}.")
    return cluster.run_jobs(pending) if cluster else _run_here(pending, places)


def _by_depth(sweep: Sweep) -> list[list[PlannedRun]]:
    depths = sorted({plan.depth for plan in sweep.runs})
    return [[plan for plan in sweep.runs if plan.depth == depth] for depth in depths]


def _has_nothing_left(done: _Progress, datasets: Datasets) -> bool:
    """Check every run once more, since a result may have been deleted while the others trained."""
    again = _Progress(done.sweep, done.out, done.ranks)
    with redirect_stderr(io.StringIO()):  # it has all been said
        is_pending = any(_pending(again, plans, datasets) for plans in _by_depth(done.sweep))
    return not is_pending and again.summary() == done.summary()


def run_sweep(
    sweep: Sweep, out: Path, jobs: int | None = None, executor: str = "local", stamp: Stamp | None = None
) -> dict[str, Any]:
    """The `stamp` is told what the sweep reads, and whether it has finished."""
    cluster = None if executor == "local" else Cluster(executor, sweep.slurm, jobs)
    with claimed(out, "a sweep", SWEEP_RECORD):
        progress = _Progress(sweep, out, ranks=max(1, sweep.slurm.gpus) if cluster else 1)
        if not (out / SWEEP_RECORD).exists():
            progress.save()
        (out / "logs").mkdir(exist_ok=True)
        if stamp:
            stamp.note_inputs(sources_of(sweep))
        datasets, at_start = Datasets(out / SWEEP_DATA), stamp and stamp.results()
        check_shared_questions(sweep.baseline, sweep.runs, datasets)
        for plans in _by_depth(sweep):
            pending = _pending(progress, plans, datasets)
            if progress.earlier & progress.failed.keys() & {plan.name for plan in plans}:
                # Going on would take them out of the record, and train seeds that could never be pooled with them.
                notify(f"Some finished runs are refused, so no further run starts, and {SWEEP_RECORD} keeps them.")
                break
            progress.save()
            for job, status in (
                _ends(pending, len(sweep.runs) + len(progress.untuned), jobs, cluster) if pending else ()
            ):
                if status != 0 and job.name in progress.flags:
                    with suppress(HfCotError):
                        progress.calls(job.name)  # it may have failed only after it was trained
                progress.end(job.name, None if status == 0 else _failure(job, status))
                progress.save()
        if stamp and stamp.has_inputs and not progress.failed:
            at_end = stamp.results()
            if at_end == at_start or (_has_nothing_left(progress, datasets) and stamp.results() == at_end):
                stamp.note_finished([*(plan.name for plan in sweep.runs), *progress.untuned], datasets.of_plugins)
        return progress.summary()

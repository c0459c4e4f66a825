"""A sweep's runs as jobs of a cluster, through submitit. They go on without the process that submitted them."""

import json
import math
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.extras import import_extra
from hf_cot.core.files import read_json, write_json
from hf_cot.core.notices import notify
from hf_cot.sweeps.processes import Job, start
from hf_cot.sweeps.slurm import SlurmSettings

SLURM = "slurm"
_POLL_SECONDS = {SLURM: 15.0, "submitit-local": 1.0}
# How often a run that reaches its time limit is queued again, and how long before that limit it is told to save.
_MOST_TIME_LIMITS, _SECONDS_TO_SAVE = 20, 180
# After a SIGTERM, how long a job waits for the cluster to queue it again or to kill it.
_GRACE_SECONDS = 600


def _record(job: Job) -> Path:
    """Its `id` on the cluster, and its `calls`."""
    return job.log.with_name(f".{job.name}.job.json")


def _status(job: Job) -> Path:
    return job.log.with_name(f".{job.name}.status.json")


class _Task:
    """What runs on the cluster. The calls have a process of their own, which can save while this one is signalled."""

    def __init__(self, job: Job, settings: SlurmSettings) -> None:
        self.job, self.settings, self.is_stopped = job, settings, False
        self.process: Any = None

    def _make(self, job: Job, ranks: int) -> int:
        threads = {"OMP_NUM_THREADS": str(max(1, self.settings.cpus // ranks))}
        # Slurm sends its warning to every process of a job. One that is ignored here stays so in the new process.
        handler = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        self.process = start(job, threads, ranks)
        signal.signal(signal.SIGUSR2, handler)
        return self.process.wait()

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, self._stop)
        calls, ranks, status = self.job.calls, max(1, self.settings.gpus), 0
        if ranks > 1 and calls[0][0] == "train":
            status, calls = self._make(self.job._replace(calls=calls[:1]), ranks), calls[1:]
        if calls and not (status or self.is_stopped):
            status = self._make(self.job._replace(calls=calls), 1)
        if self.is_stopped:
            time.sleep(_GRACE_SECONDS)
        else:
            write_json(_status(self.job), status)

    def _stop(self, *_: Any) -> None:
        self.is_stopped = True
        if self.process:
            self.process.stdin.close()

    def checkpoint(self) -> Any:
        """submitit calls it on preemption and before the time limit, and queues what it returns."""
        from submitit.helpers import DelayedSubmission

        self._stop()
        if self.process:
            # `Popen.wait` is what the signal interrupted. A run that is slow to save resumes from an earlier step.
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                psutil.Process(self.process.pid).wait(_SECONDS_TO_SAVE / 2)
        return DelayedSubmission(_Task(self.job, self.settings))


class Cluster:
    def __init__(self, kind: str, settings: SlurmSettings, most_jobs: int | None) -> None:
        self.submitit = import_extra("submitit", "slurm", f"--executor {kind}")
        self.kind, self.settings, self.most_jobs = kind, settings, most_jobs or math.inf
        missing = [name for name in ("sbatch", "srun", "squeue") if kind == SLURM and not shutil.which(name)]
        require(
            not missing, f"Slurm's {' and '.join(missing)} cannot be found. Run this on the cluster's login machine."
        )

    def _submit(self, job: Job) -> str:
        settings, folder = self.settings, job.log.parent / "submitit"
        shared = {"signal_delay_s": _SECONDS_TO_SAVE, "stderr_to_stdout": True}
        if self.kind == SLURM:
            executor = self.submitit.SlurmExecutor(folder, max_num_timeout=_MOST_TIME_LIMITS)
            # submitit's own key, "submitit", is refused at a site that checks keys.
            options = settings.sbatch_options()
            executor.update_parameters(**shared, job_name=job.name, wckey=None, additional_parameters=options)
        else:
            executor = self.submitit.LocalExecutor(folder, max_num_timeout=_MOST_TIME_LIMITS)
            executor.update_parameters(**shared, gpus_per_node=settings.gpus, timeout_min=settings.minutes)
        _status(job).unlink(missing_ok=True)
        try:
            number = executor.submit(_Task(job, settings)).job_id
        except self.submitit.core.utils.FailedJobError as error:
            raise HfCotError(f"Slurm refused {job.name} ({first_line(error)}). Fix the sweep's `slurm`.") from None
        write_json(_record(job), {"id": number, "calls": job.calls})
        return str(number)

    def _queued(self) -> set[str] | None:
        """The ids of this user's jobs that wait or run. None if the cluster does not answer."""
        if self.kind != SLURM:
            processes = psutil.process_iter(["cmdline"])
            return {str(each.pid) for each in processes if "submitit.local._local" in (each.info["cmdline"] or ())}
        command = ["squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
        listed = subprocess.run(command, capture_output=True, text=True, check=False)
        return None if listed.returncode else set(listed.stdout.split())

    def run_jobs(self, jobs: list[Job]) -> Iterator[tuple[Job, int | None]]:
        """Each job with its exit status as it ends, which is None if the cluster ended it."""
        queued = self._queued()
        require(queued is not None, "squeue fails, so it is not known which runs are queued already. Try again later.")
        waiting, watched, outdated = [], {}, set()
        for job in jobs:
            earlier = read_json(_record(job)) if _record(job).exists() else None
            if earlier and earlier["id"] in (queued or ()) and not _status(job).exists():
                notify(f"{job.name} is in the queue already, as job {earlier['id']}.")
                watched[earlier["id"]] = job
                if not all(call in earlier["calls"] for call in json.loads(json.dumps(job.calls))):
                    outdated.add(job.name)
            else:
                waiting.append(job)
        gone: set[str] = set()
        while waiting or watched:
            while waiting and len(watched) < self.most_jobs:
                job = waiting.pop(0)
                watched[number := self._submit(job)] = job
                notify(f"Submitted {job.name} as job {number}.")
            time.sleep(_POLL_SECONDS[self.kind])
            # A shared disk may show a job's status late, so it has to be missing from the queue twice.
            queued, was_gone = self._queued(), gone
            gone = set() if queued is None else watched.keys() - queued
            for number, job in list(watched.items()):
                if _status(job).exists() or number in gone & was_gone:
                    del watched[number]
                    if job.name in outdated:  # the sweep's file has changed since it was submitted
                        outdated.remove(job.name)
                        waiting.append(job)
                    else:
                        yield job, read_json(_status(job)) if _status(job).exists() else None

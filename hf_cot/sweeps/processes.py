"""Running commands side by side, each on cores of its own and on any GPU that it is given."""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")

# The name of a function of the API, and its keywords.
Call = tuple[str, dict[str, Any]]


class Job(NamedTuple):
    name: str
    calls: list[Call]
    log: Path

    @property
    def lock(self) -> Path:
        return self.log.with_name(f".{self.name}.lock")

    def last_output(self) -> str:
        """What the last call that it began has written."""
        return self.log.read_text(encoding="utf-8", errors="replace").rpartition(">>> hf_cot.")[2]


def _cores() -> int:
    """Those that this process may use, within any limit that the user has set on threads."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_LIMITS)
    return min([cores, *(int(limit) for limit in limits if limit.isdecimal() and int(limit))])


def slots(jobs: int | None, runs: int, per_gpu: int = 1) -> list[dict[str, str]]:
    """The environment of each place to run. It ignores how many runs are left: a thread count changes rounding."""
    import torch

    cores, gpus = _cores(), torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
    count = min(jobs or (gpus * max(1, min(per_gpu, cores // gpus)) if gpus else cores), runs)
    share = str(max(1, cores // count))
    threads = {name: share for name in _THREAD_LIMITS if name in {*os.environ, _THREAD_LIMITS[0]}}
    if not gpus:
        return [threads] * count
    # By default torch.compile starts a process for every core of the machine, in each run.
    threads["TORCHINDUCTOR_COMPILE_THREADS"] = os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", share)
    return [threads | {"CUDA_VISIBLE_DEVICES": names[slot % gpus]} for slot in range(count)]


def _start(
    arguments: list[str], environment: dict[str, str], log: Path, descriptors: tuple[int, ...] = ()
) -> subprocess.Popen[bytes]:
    """A Python process whose standard input is a pipe that closes when this process ends, however it ends."""
    with log.open("ab") as file:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": file, "stderr": file, "pass_fds": descriptors}
        return subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, **streams)


def start(job: Job, environment: dict[str, str], ranks: int = 1) -> subprocess.Popen[bytes]:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
    return _start([*launcher, "-m", "hf_cot.cli.worker", str(job.lock), json.dumps(job.calls)], environment, job.log)


@contextmanager
def beside(calls: list[Call]) -> Iterator[Callable[[], bool]]:
    """Another process makes the calls meanwhile, on half of the cores or on a second GPU, if the machine has such.

    Gives a function that waits for it and says whether the calls were made. What it prints is dropped.
    """
    import torch

    places, threads = slots(None, 2), torch.get_num_threads()
    if len(places) < 2:
        yield lambda: False
        return
    with tempfile.TemporaryDirectory() as folder:
        process = start(Job("beside", calls, Path(folder, "log")), places[1])
        try:
            torch.set_num_threads(min(threads, int(places[0]["OMP_NUM_THREADS"])))
            yield lambda: process.wait() == 0
        finally:
            process.communicate()  # closing its input stops it
            torch.set_num_threads(threads)


class _Place:
    """Where one job runs at a time.

    On a Linux CPU, each is forked from a process that has made the imports. A GPU's driver does not survive a fork.
    """

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self.forks = sys.platform == "linux" and "CUDA_VISIBLE_DEVICES" not in environment
        self.job: Job | None = None
        self._process: Any = None
        self._statuses: int | None = None

    def begin(self, job: Job) -> None:
        self.job = job
        if not self.forks:
            self._process = start(job, self.environment)
            return
        self._process = self._process or self._start_forker(job.log)
        with suppress(BrokenPipeError):  # the forker has ended, which `status` reports
            self._process.stdin.write(f"{json.dumps([str(job.log), str(job.lock), job.calls])}\n".encode())
            self._process.stdin.flush()

    def _start_forker(self, log: Path) -> subprocess.Popen[bytes]:
        self._statuses, written = os.pipe()
        try:
            return _start(["-m", "hf_cot.cli.forker", str(written)], self.environment, log, (written,))
        finally:
            os.close(written)

    def status(self) -> int | None:
        """The job's exit status, once it has ended."""
        pipe = self._statuses
        if pipe is not None and select.select([pipe], [], [], 0)[0] and (line := os.read(pipe, 16)):
            return int(line)
        if (status := self._process.poll()) is not None:
            self.wait()
        return status

    def stop(self) -> None:
        """A job saves and ends when its input closes."""
        if self._process:
            with suppress(BrokenPipeError):
                self._process.stdin.close()

    def wait(self) -> None:
        self.stop()
        if self._process:
            self._process.wait()
        if self._statuses is not None:
            os.close(self._statuses)
        self._process = self._statuses = None


def run_jobs(jobs: list[Job], environments: list[dict[str, str]]) -> Iterator[tuple[Job, int]]:
    """Each job with its exit status, as it ends. On a signal, those still running save before this raises."""
    from hf_cot.training.stopping import Interrupted, StopOnSignal  # with transformers, which `beside` need not await

    waiting, places, stop = list(reversed(jobs)), list(map(_Place, environments)), StopOnSignal()
    with stop.listening():
        try:
            while (waiting or any(place.job for place in places)) and not stop.received:
                for place in places:
                    if (job := place.job) and (status := place.status()) is not None:
                        place.job = None
                        yield job, status
                    if not place.job and waiting:
                        place.begin(waiting.pop())
                time.sleep(0.05)
        finally:
            for place in places:
                place.stop()
            for place in places:
                place.wait()
    if stop.received:
        raise Interrupted("The sweep was stopped. Run the same command to resume it.", stop.received)

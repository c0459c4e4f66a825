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

from hf_cot.core.cores import THREAD_LIMITS, usable_cores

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


def _thread_limits(threads: str) -> dict[str, str]:
    return {name: threads for name in THREAD_LIMITS if name in {*os.environ, THREAD_LIMITS[0]}}


def slots(jobs: int | None, runs: int, per_gpu: int = 1) -> list[dict[str, str]]:
    """The environment of each place to run. It ignores how many runs are left: a thread count changes rounding."""
    import torch

    cores, gpus = usable_cores(), torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
    count = min(jobs or (gpus * max(1, min(per_gpu, cores // gpus)) if gpus else cores), runs)
    share = str(max(1, cores // count))
    threads = _thread_limits(share)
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


class _Forker:
    """The process that makes the imports for all places with one environment, and forks their jobs."""

    def __init__(self, environment: dict[str, str], log: Path) -> None:
        self.environment = environment
        self._statuses, written = os.pipe()
        self._unread, self._ended = b"", dict[str, int]()
        try:
            self.process: Any = _start(["-m", "hf_cot.cli.forker", str(written)], environment, log, (written,))
        finally:
            os.close(written)

    def begin(self, job: Job) -> None:
        job.log.touch()  # this process may end before a worker opens it
        with suppress(BrokenPipeError):  # it has ended, which `status` reports
            self.process.stdin.write(f"{json.dumps([job.name, str(job.log), str(job.lock), job.calls])}\n".encode())
            self.process.stdin.flush()

    def status(self, job: Job) -> int | None:
        """The job's exit status once it has ended, or that of this process if it has ended first."""
        own = self.process.poll()
        if select.select([self._statuses], [], [], 0)[0]:
            *lines, self._unread = (self._unread + os.read(self._statuses, 1 << 16)).split(b"\n")
            self._ended.update(map(json.loads, lines))
        return self._ended.pop(job.name, own)

    def close(self) -> None:
        """Its jobs save and end, and then it does."""
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        os.close(self._statuses)


_early: list[_Forker] = []


def _drop_early() -> None:
    while _early:
        (forker := _early.pop()).process.kill()
        forker.close()
        forker.process.wait()


@contextmanager
def importing_ahead() -> Iterator[None]:
    """For a caller that has yet to import torch: meanwhile, a forker makes the imports of its jobs on another core.

    It is for places with one thread and no GPU, which a sweep has whenever its runs are enough to fill the cores.
    """
    if sys.platform == "linux" and "torch" not in sys.modules and usable_cores() > 1:
        _early.append(_Forker(_thread_limits("1"), Path(os.devnull)))
    try:
        yield
    finally:
        _drop_early()


class _Place:
    """Where one job runs at a time.

    On a Linux CPU, each is forked from a process that has made the imports. A GPU's driver does not survive a fork.
    """

    def __init__(self, environment: dict[str, str], forkers: list[_Forker]) -> None:
        """The places of a sweep share their `forkers`."""
        self.environment, self._forkers = environment, forkers
        self.forks = sys.platform == "linux" and "CUDA_VISIBLE_DEVICES" not in environment
        self.job: Job | None = None
        self._process: Any = None
        self._forker: _Forker | None = None

    def _running_forker(self, log: Path) -> _Forker:
        for forker in self._forkers:
            if forker.environment == self.environment and forker.process.poll() is None:
                return forker
        self._forkers.append(_Forker(self.environment, log))
        return self._forkers[-1]

    def begin(self, job: Job) -> None:
        self.job = job
        if self.forks:
            self._forker = self._running_forker(job.log)
            self._forker.begin(job)
        else:
            self._process = start(job, self.environment)

    def status(self) -> int | None:
        """The job's exit status, once it has ended."""
        if self._forker and self.job:
            return self._forker.status(self.job)
        if (status := self._process.poll()) is not None:
            self.stop()
        return status

    def stop(self) -> None:
        """A job that has a process of its own saves and ends when its input closes."""
        if self._process:
            self._process.stdin.close()

    def wait(self) -> None:
        if self._process:
            self._process.wait()


def run_jobs(jobs: list[Job], environments: list[dict[str, str]]) -> Iterator[tuple[Job, int]]:
    """Each job with its exit status, as it ends. On a signal, those still running save before this raises."""
    from hf_cot.training.stopping import Interrupted, StopOnSignal  # with transformers, which `beside` need not await

    forkers = [_early.pop()] if _early and _early[0].environment in environments else []
    _drop_early()
    waiting, places, stop = list(reversed(jobs)), [_Place(each, forkers) for each in environments], StopOnSignal()
    with stop.listening():
        try:
            while (waiting or any(place.job for place in places)) and not stop.received:
                for place in places:
                    if (job := place.job) and (status := place.status()) is None:
                        continue
                    place.job = None
                    if waiting and not stop.received:
                        place.begin(waiting.pop())  # first, so that it need not wait for the sweep's record
                    if job and status is not None:
                        yield job, status
                time.sleep(0.02)
        finally:
            for place in places:
                place.stop()
            for forker in forkers:
                forker.close()
            for each in (*places, *(forker.process for forker in forkers)):
                each.wait()
    if stop.received:
        raise Interrupted("The sweep was stopped. Run the same command to resume it.", stop.received)

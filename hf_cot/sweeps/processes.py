"""Running commands side by side, each on a GPU or on cores of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


def _cores() -> int:
    """Those that this process may use, within any limit that the user has set on threads."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_LIMITS)
    return min([cores, *(int(limit) for limit in limits if limit.isdecimal() and int(limit))])


def slots(jobs: int | None, runs: int) -> list[dict[str, str]]:
    """The environment of each place to run. It ignores how many runs are left: a thread count changes rounding."""
    import torch

    cores, gpus = _cores(), torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
    count = min(jobs or gpus or cores, runs)
    threads = {name: str(max(1, cores // count)) for name in _THREAD_LIMITS if name in {*os.environ, _THREAD_LIMITS[0]}}
    return [threads | ({"CUDA_VISIBLE_DEVICES": names[slot % gpus]} if gpus else {}) for slot in range(count)]


def _command(job: Job, ranks: int) -> list[str]:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
    return [sys.executable, *launcher, "-m", "hf_cot.cli.worker", str(job.lock), json.dumps(job.calls)]


def start(job: Job, environment: dict[str, str], ranks: int = 1) -> subprocess.Popen[bytes]:
    """Its standard input is a pipe that closes when this process ends, however it ends."""
    with job.log.open("ab") as log:
        return subprocess.Popen(
            _command(job, ranks), stdout=log, stderr=log, stdin=subprocess.PIPE, env=os.environ | environment
        )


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


def run_jobs(jobs: list[Job], places: list[dict[str, str]]) -> Iterator[tuple[Job, int]]:
    """Each job with its exit status, as it ends. On a signal, those still running save before this raises."""
    from hf_cot.training.stopping import Interrupted, StopOnSignal  # with transformers, which `beside` need not await

    waiting, stop = list(reversed(jobs)), StopOnSignal()
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    with stop.listening():
        try:
            while (waiting or running) and not stop.received:
                for slot, place in enumerate(places):
                    if slot in running and (status := running[slot][1].poll()) is not None:
                        job, process = running.pop(slot)
                        process.communicate()
                        yield job, status
                    if slot not in running and waiting:
                        job = waiting.pop()
                        running[slot] = job, start(job, place)
                time.sleep(0.1)
        finally:
            for _, process in running.values():
                process.terminate()
            for _, process in running.values():
                process.communicate()
    if stop.received:
        raise Interrupted("The sweep was stopped. Run the same command to resume it.", stop.received)

"""Running commands side by side, each on a GPU or on cores of its own."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from hf_cot.training.stopping import Interrupted, StopOnSignal


class Job(NamedTuple):
    name: str
    command: list[str]
    log: Path


def slots(jobs: int | None, runs: int) -> list[dict[str, str]]:
    """The environment of each place to run. It ignores how many runs are left: a thread count changes rounding."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    gpus = torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
    count = min(jobs or gpus or cores, runs)
    threads = {"OMP_NUM_THREADS": str(max(1, cores // count))}
    return [threads | ({"CUDA_VISIBLE_DEVICES": names[slot % gpus]} if gpus else {}) for slot in range(count)]


def _start(job: Job, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    with job.log.open("ab") as log:
        return subprocess.Popen(
            job.command, stdout=log, stderr=log, stdin=subprocess.DEVNULL, env=os.environ | environment
        )


def run_jobs(jobs: list[Job], places: list[dict[str, str]]) -> Iterator[tuple[Job, int]]:
    """Each job with its exit status, as it ends. On a signal, those still running save before this raises."""
    waiting, stop = list(reversed(jobs)), StopOnSignal()
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    with stop.listening():
        try:
            while (waiting or running) and not stop.received:
                for slot, place in enumerate(places):
                    if slot in running and (status := running[slot][1].poll()) is not None:
                        yield running.pop(slot)[0], status
                    if slot not in running and waiting:
                        job = waiting.pop()
                        running[slot] = job, _start(job, place)
                time.sleep(0.1)
        finally:
            for _, process in running.values():
                process.terminate()
            for _, process in running.values():
                process.wait()
    if stop.received:
        raise Interrupted("The sweep was stopped. Run the same command to resume it.", stop.received)

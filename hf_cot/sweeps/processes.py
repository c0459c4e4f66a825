"""A job in a process of its own, and the cores and the GPU that it is given."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hf_cot.core.cores import SHARES_GPU, THREAD_LIMITS, usable_cores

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


def thread_limits(threads: str) -> dict[str, str]:
    return {name: threads for name in THREAD_LIMITS if name in {*os.environ, THREAD_LIMITS[0]}}


def slots(jobs: int | None, runs: int, per_gpu: int = 1) -> list[dict[str, str]]:
    """The environment of each place to run. It ignores how many runs are left: a thread count changes rounding."""
    import torch

    cores, gpus = usable_cores(), torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
    count = min(jobs or (gpus * max(1, min(per_gpu, cores // gpus)) if gpus else cores), runs)
    share = str(max(1, cores // count))
    threads = thread_limits(share)
    if not gpus:
        return [threads] * count
    # By default torch.compile starts a process for every core of the machine, in each run.
    threads["TORCHINDUCTOR_COMPILE_THREADS"] = os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", share)
    shared = {SHARES_GPU: "1"} if count > gpus else {}
    return [threads | shared | {"CUDA_VISIBLE_DEVICES": names[slot % gpus]} for slot in range(count)]


def start_python(
    arguments: list[str], environment: dict[str, str], log: Path, descriptors: tuple[int, ...] = ()
) -> subprocess.Popen[bytes]:
    """A Python process whose standard input is a pipe that closes when this process ends, however it ends."""
    with log.open("ab") as file:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": file, "stderr": file, "pass_fds": descriptors}
        return subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, **streams)


def start(job: Job, environment: dict[str, str], ranks: int = 1) -> subprocess.Popen[bytes]:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
    return start_python(
        [*launcher, "-m", "hf_cot.cli.worker", str(job.lock), json.dumps(job.calls)], environment, job.log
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

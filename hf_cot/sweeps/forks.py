"""The sweep's side of `cli/forker.py`, which imports once and forks each job."""

import json
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hf_cot.core.cores import usable_cores
from hf_cot.sweeps.processes import Job, start_python, thread_limits


class Forker:
    """The process that makes the imports for all places with one environment, and forks their jobs."""

    def __init__(self, environment: dict[str, str], log: Path) -> None:
        self.environment = environment
        self._statuses, written = os.pipe()
        self._unread, self._ended = b"", dict[str, int]()
        try:
            self.process: Any = start_python(["-m", "hf_cot.cli.forker", str(written)], environment, log, (written,))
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


_early: list[Forker] = []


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
        _early.append(Forker(thread_limits("1"), Path(os.devnull)))
    try:
        yield
    finally:
        _drop_early()


def take_early(environments: list[dict[str, str]]) -> list[Forker]:
    """The forker of `importing_ahead`, if it suits one of these. Otherwise it is ended."""
    suited = [_early.pop()] if _early and _early[0].environment in environments else []
    _drop_early()
    return suited

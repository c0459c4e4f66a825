"""Running jobs side by side on this machine, one in each place at a time."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_cot.sweeps.forks import Forker, take_early
from hf_cot.sweeps.processes import Job, start


class _Place:
    """Where one job runs at a time.

    On a Linux CPU, each is forked from a process that has made the imports. A GPU's driver does not survive a fork.
    """

    def __init__(self, environment: dict[str, str], forkers: list[Forker]) -> None:
        """The places of a sweep share their `forkers`."""
        self.environment, self._forkers = environment, forkers
        self.forks = sys.platform == "linux" and "CUDA_VISIBLE_DEVICES" not in environment
        self.job: Job | None = None
        self._process: Any = None
        self._forker: Forker | None = None

    def _running_forker(self, log: Path) -> Forker:
        for forker in self._forkers:
            if forker.environment == self.environment and forker.process.poll() is None:
                return forker
        self._forkers.append(Forker(self.environment, log))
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

    forkers = take_early(environments)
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

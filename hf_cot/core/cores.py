"""The cores that this process may use, and sharing work in plain Python among them."""

import gc
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
# A sweep sets this variable for a run that is not alone on its GPU.
SHARES_GPU = "HF_COT_SHARES_GPU"
_Result = TypeVar("_Result")


def allowed_cores() -> int:
    """Those that the system lets this process use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """Those that are allowed, within any limit that the user has set on threads."""
    limits = (os.environ.get(name, "").partition(",")[0].strip() for name in THREAD_LIMITS)
    return min([allowed_cores(), *(int(limit) for limit in limits if limit.isdecimal() and int(limit))])


def _claimed(count: int, folder: Path) -> Iterator[int]:
    """The index of each task that no other process has taken."""
    for index in range(count):
        with suppress(FileExistsError):
            (folder / str(index)).touch(exist_ok=False)
            yield index


def _help(tasks: Sequence[Callable[[], Any]], folder: Path, parent: int) -> NoReturn:
    """The life of a fork. It keeps quiet about an error, which its parent meets when it does the task itself."""
    try:
        gc.freeze()  # a collection would copy every page
        results = {index: tasks[index]() for index in _claimed(len(tasks), folder) if os.getppid() == parent}
        (folder / f"of-{os.getpid()}").write_bytes(pickle.dumps(results))
        os._exit(0)
    finally:
        os._exit(1)


@contextmanager
def begun(tasks: Sequence[Callable[[], _Result]], processes: int) -> Iterator[Callable[[], list[_Result]]]:
    """On Linux, forks begin the tasks at once. Gives a function that joins in, and returns the results in order.

    `processes` counts this one. A task must not compute with torch, and must bear being done twice.
    """
    forks: list[int] = []

    def finish() -> list[_Result]:
        results = {index: tasks[index]() for index in _claimed(len(tasks), folder)}
        while forks:
            fork, status = os.waitpid(forks[-1], 0)
            forks.pop()
            results |= {} if status else pickle.loads((folder / f"of-{fork}").read_bytes())
        return [results[index] if index in results else task() for index, task in enumerate(tasks)]

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, parent = Path(name), os.getpid()
        try:
            with suppress(OSError):  # there is no memory for another fork
                for _ in range(min(processes - 1, len(tasks)) if sys.platform == "linux" else 0):
                    forks.append(os.fork() or _help(tasks, folder, parent))
            yield finish
        finally:
            for fork in forks:
                os.kill(fork, signal.SIGKILL)
                os.waitpid(fork, 0)


def shared_out(tasks: Sequence[Callable[[], _Result]], processes: int) -> list[_Result]:
    with begun(tasks, processes) as finish:
        return finish()

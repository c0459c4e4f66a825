"""`python -m hf_cot.cli.forker FD`: makes the slow imports once, and then forks a worker for each run of a sweep.

It reads a job from each line of its input. As each worker ends, it writes the job's name and exit status to the
descriptor FD. When its input closes, the workers stop. It never trains or loads a plug-in itself, so every worker
starts from the same state. Nor does it compute with torch or start CUDA, whose threads and driver survive no fork.
"""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from hf_cot.cli.worker import work
from hf_cot.plugins.registry import ANALYSES, METHODS, TASKS

_PAUSE = 0.02
_SLOW_MODULES = (
    "hf_cot.training.job",
    "hf_cot.analysis.shared.running",
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.models.auto.processing_auto",
)


def _prepare() -> None:
    """Do what every worker would do first, whatever its job."""
    gc.disable()  # imports make many objects, and little garbage
    for module in _SLOW_MODULES:
        importlib.import_module(module)
    for registry in (TASKS, METHODS, ANALYSES):
        registry.load_built_in()

    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    get_checkpoint_conversion_mapping("gpt2")  # the first call compiles the patterns of every architecture
    gc.freeze()  # a collection in a worker would copy every page
    gc.enable()


def _leave() -> None:
    """End the process without taking its modules apart, for which a worker would copy every page.

    Only Python's own exit knows how to wait for a thread that is still at work.
    """
    if all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def _arrivals() -> Iterator[list[Any]]:
    """The jobs that have come in, many times a second, until the input closes."""
    unread = b""
    while True:
        if select.select([0], [], [], _PAUSE)[0]:
            if not (text := os.read(0, 1 << 16)):
                return
            unread += text
        *lines, unread = unread.split(b"\n")
        yield list(map(json.loads, lines))


def _report_ends(workers: dict[int, str], statuses: int, options: int) -> None:
    for worker in list(workers):
        ended, status = os.waitpid(worker, options)
        if ended:
            with suppress(BrokenPipeError):  # the sweep was killed
                os.write(statuses, f"{json.dumps([workers.pop(worker), os.waitstatus_to_exitcode(status)])}\n".encode())


def fork_workers(statuses: int) -> None:
    """It returns in each worker too, once that has made its calls."""
    on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_IGN)  # it has to outlive a worker that is saving
    _prepare()
    workers: dict[int, str] = {}
    their_input, held_open = os.pipe()
    for jobs in _arrivals():
        for name, log, lock, calls in jobs:
            if not (worker := os.fork()):
                signal.signal(signal.SIGINT, on_ctrl_c)
                with open(log, "ab") as file:
                    for stream, source in enumerate((their_input, file.fileno(), file.fileno())):
                        os.dup2(source, stream)
                for descriptor in (statuses, their_input, held_open):
                    os.close(descriptor)
                return work(lock, calls)
            workers[worker] = name
        _report_ends(workers, statuses, os.WNOHANG)
    os.close(held_open)
    _report_ends(workers, statuses, 0)


if __name__ == "__main__":
    fork_workers(int(sys.argv[1]))
    _leave()

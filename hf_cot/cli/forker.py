"""`python -m hf_cot.cli.forker FD`: makes the slow imports once, and then forks a worker for each run of a sweep.

It reads a job from each line of its input, and writes the worker's exit status to the descriptor FD. It never trains or
loads a plug-in itself, so every worker starts from the same state. Workers share its input, and stop when that closes.
"""

import gc
import importlib
import json
import os
import signal
import sys
from contextlib import suppress

from hf_cot.cli.worker import work

_SLOW_MODULES = ("hf_cot.training.job", "hf_cot.training.method_trainer", "transformers.models.gpt2.modeling_gpt2")


def fork_workers(statuses: int) -> None:
    on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_IGN)  # it has to outlive a worker that is saving
    for module in _SLOW_MODULES:
        importlib.import_module(module)
    gc.freeze()  # a collection in a worker would copy every page
    for line in sys.stdin:
        log, lock, calls = json.loads(line)
        if not (worker := os.fork()):
            os.close(statuses)
            signal.signal(signal.SIGINT, on_ctrl_c)
            with open(log, "ab") as file:
                os.dup2(file.fileno(), sys.stdout.fileno())
                os.dup2(file.fileno(), sys.stderr.fileno())
            return work(lock, calls)
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        with suppress(BrokenPipeError):  # the sweep was killed
            os.write(statuses, f"{status}\n".encode())


if __name__ == "__main__":
    fork_workers(int(sys.argv[1]))

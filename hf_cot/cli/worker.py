"""`python -m hf_cot.cli.worker LOCK JSON`: a sweep's calls for one run, in one process, which imports once.

The sweep holds its standard input open. When that closes, the sweep has been killed, and this stops as on SIGTERM.
"""

import json
import os
import signal
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock

from hf_cot import api
from hf_cot.cli import clean_exit
from hf_cot.core.notices import is_first_rank
from hf_cot.store.layout import EVAL_RESULTS


def _stop_with_the_sweep() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def make_calls(calls: list[tuple[str, dict[str, Any]]]) -> None:
    """They are made again after a cluster has preempted the job, or after it found no room on a GPU."""
    for name, keywords in calls:
        if name == "evaluate" and keywords.get("out") and Path(keywords["out"], EVAL_RESULTS).is_file():
            continue  # it would refuse a folder that holds results
        listed = ", ".join(f"{key}={value!r}" for key, value in keywords.items())
        print(f">>> hf_cot.{name}({listed})", flush=True)
        getattr(api, name)(**keywords)


def work(lock: str, calls: list[tuple[str, dict[str, Any]]]) -> None:
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
    # A killed sweep's process for this run may still be saving.
    with clean_exit(), FileLock(lock) if is_first_rank() else nullcontext():
        make_calls(calls)


if __name__ == "__main__":
    work(sys.argv[1], json.loads(sys.argv[2]))

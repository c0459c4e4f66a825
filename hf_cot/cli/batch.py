"""`python -m hf_cot.cli.batch LOCK JSON`: a sweep's commands for one run, in one process, so that imports happen once.

The sweep holds its standard input open. When that closes, the sweep has been killed, and this stops as on SIGTERM.
"""

import json
import os
import shlex
import signal
import sys
import threading

from filelock import FileLock

from hf_cot.cli import app, clean_exit


def _stop_with_the_sweep() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
    with FileLock(sys.argv[1]):  # a killed sweep's process for this run may still be saving
        for words in json.loads(sys.argv[2]):
            print(f"$ hf-cot {shlex.join(words)}", flush=True)
            with clean_exit():
                if status := app(words, standalone_mode=False):  # it returns the status of a Ctrl-C
                    sys.exit(status)
            sys.stdout.flush()  # an error has to be the log's last line

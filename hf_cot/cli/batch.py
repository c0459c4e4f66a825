"""`python -m hf_cot.cli.batch JSON`: a sweep's commands for one run, in one process, so that imports happen once."""

import json
import shlex
import sys

from hf_cot.cli import app, clean_exit

if __name__ == "__main__":
    for words in json.loads(sys.argv[1]):
        print(f"$ hf-cot {shlex.join(words)}", flush=True)
        with clean_exit():
            if status := app(words, standalone_mode=False):  # it returns the status of a Ctrl-C
                sys.exit(status)
        sys.stdout.flush()  # an error has to be the log's last line

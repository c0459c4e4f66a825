"""The real `accelerate launch`. It and its ranks are forks that have made the imports, which saves half a minute."""

import multiprocessing
import os
import runpy
import sys

from tests.support import Outcome
from tests.training.children import LOOPBACK, forked


def _as_script(command, environment):
    os.setsid()
    os.environ.update(environment)
    _, _, *sys.argv = command  # after `python -u`
    runpy.run_path(sys.argv[0], run_name="__main__")


class _Rank:
    """As much of `subprocess.Popen` as torch's launcher uses."""

    def __init__(self, args, env, **streams):
        self.process = multiprocessing.get_context("fork").Process(target=_as_script, args=(args, env))
        self.process.start()
        self.pid = self.process.pid

    def poll(self):
        return self.process.exitcode

    def wait(self, timeout=None):
        self.process.join(timeout)


def _launch(words, folder, packages):
    from torch.distributed.elastic.multiprocessing.subprocess_handler import subprocess_handler

    os.chdir(folder)
    os.environ.update(LOOPBACK)
    for stream, name in ((1, "launch.out"), (2, "launch.err")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), stream)
    sys.path.insert(0, packages)
    subprocess_handler.Popen = _Rank
    sys.argv = ["accelerate-launch", *map(str, words)]
    runpy.run_module("accelerate.commands.launch", run_name="__main__")


def accelerate_launch(words, folder, packages):
    """In a `folder`, with a folder of further `packages` on the path."""
    process = forked(_launch, words, folder, packages)
    process.join(300)
    process.kill()
    return Outcome(process.exitcode, *((folder / name).read_text() for name in ("launch.out", "launch.err")))

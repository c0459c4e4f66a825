"""`hf-cot` in a real process, with something going wrong at a chosen moment."""

import functools
import gc
import multiprocessing
import os
import resource
import runpy
import signal
import socket
import sys
from contextlib import chdir
from multiprocessing import forkserver
from types import SimpleNamespace

from tests.support import REPOSITORY, Outcome, one_parser

# Forking from a server that has done the imports saves ten seconds a process.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.preloaded"])
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}


def forked(target, *arguments):
    """A process that has started."""
    with chdir(REPOSITORY):  # elsewhere the server would not find its imports, and would say nothing
        forkserver.ensure_running()
    process = CONTEXT.Process(target=target, args=arguments)
    process.start()
    return process


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def rank_environments():
    shared = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    return [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]


def signal_after(target, call, number=signal.SIGKILL):
    """The process signals itself when the function named `target` returns for the `call`th time."""
    import pkgutil

    owner, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original, calls = getattr(owner, name), []

    @functools.wraps(original)
    def wrapped(*args, **kwargs):
        result = original(*args, **kwargs)
        calls.append(1)
        if len(calls) == call:
            os.kill(os.getpid(), number)
        return result

    setattr(owner, name, wrapped)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored


def limit_file_size(size):
    """Writes past `size` fail in the kernel, as they do on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def _as_python(command, environment, stdin, log, kept):
    os.dup2(stdin, 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, *kept}:
        os.closerange(descriptor, descriptor + 1)  # or it would hold its parent's locks
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ.update(environment)
    _, _, module, *sys.argv[1:] = command
    sys.stdin, sys.stdout, sys.stderr = open(0), sys.__stdout__, sys.__stderr__  # noqa: SIM115
    runpy.run_module(module, run_name="__main__")


class _ForkedPython:
    """As much of `subprocess.Popen` as a sweep uses."""

    def __init__(self, command, env, stdin, stdout, stderr, pass_fds):
        read, written = os.pipe()
        arguments = command, env, read, stdout.fileno(), pass_fds
        self.process = multiprocessing.get_context("fork").Process(target=_as_python, args=arguments)
        self.process.start()
        os.close(read)
        self.stdin = open(written, "wb")  # noqa: SIM115

    def poll(self):
        return self.process.exitcode

    def wait(self):
        self.process.join()
        return self.process.exitcode

    def communicate(self):
        self.stdin.close()
        self.wait()


def fork_pythons():
    """Each `python -m MODULE` that a sweep or the demo starts is a fork of this child, which has made the imports."""
    sys.modules["hf_cot.sweeps.processes"].subprocess = SimpleNamespace(Popen=_ForkedPython, PIPE=None)


def draw_nothing():
    """What the fixture `no_pictures` does in the tests' own process."""
    sys.modules["matplotlib.figure"].Figure.savefig = lambda *args, **kwargs: None
    sys.modules["hf_cot.figures.saving"]._lay_out = lambda figure: None


def _main(words, log, faults, environment):
    import torch

    from hf_cot.cli import main

    gc.freeze()  # a collection would copy every page of the server
    os.environ.update(environment)
    torch.set_num_threads(1)
    for stream, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(f"{log}{suffix}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream)
    for fault, *arguments in faults:
        fault(*arguments)
    sys.argv = ["hf-cot", *words]
    with one_parser():
        main()


class Child:
    def __init__(self, words, log, *faults, environment=()):
        self.log, self.process = log, forked(_main, words, log, faults, environment)

    def wait(self):
        self.process.join(300)
        self.process.kill()
        streams = (self.log.with_name(self.log.name + suffix) for suffix in (".out", ".err"))
        return Outcome(self.process.exitcode, *(path.read_text() if path.exists() else "" for path in streams))

"""Timing several trainers fairly: each has a process of its own, and they take turns.

A busy machine then slows them all alike, and each one's peak memory is its own.
"""

import multiprocessing
import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
from transformers import TrainerCallback

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


class Turn(NamedTuple):
    seconds: float
    tokens: int
    peak_bytes: int
    cpu_seconds: float


def hardware() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads, torch {torch.__version__}"


def peak_bytes() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class TakeTurns(TrainerCallback):
    """Pauses its process every `steps` steps, until it is told to go on."""

    def __init__(self, pipe: Connection, steps: int) -> None:
        self.pipe, self.steps, self.done, self.start = pipe, steps, 0, 0.0
        self.count_tokens: Callable[[], int] = int
        self.cpu_start = 0.0

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.done += 1
        if self.done % self.steps == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds, cpu_seconds = time.perf_counter() - self.start, time.process_time() - self.cpu_start
            self.pipe.send(Turn(seconds, self.count_tokens(), peak_bytes(), cpu_seconds))
            if not self.pipe.recv():
                sys.exit(0)
            self.start, self.cpu_start = time.perf_counter(), time.process_time()


def race(contestants: dict[str, Callable[[TakeTurns], None]], steps: int, turns: int) -> dict[str, list[Turn]]:
    """Each contestant's turns, with the tokens of that turn alone. The first two warm up, and are left out."""
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    results: dict[str, list[Turn]] = {name: [] for name in contestants}
    for name, contestant in contestants.items():
        pipes[name], theirs = context.Pipe()
        processes.append(context.Process(target=contestant, args=(TakeTurns(theirs, steps),)))
        processes[-1].start()
        theirs.close()
    for name, pipe in pipes.items():
        results[name].append(pipe.recv())
    for _ in range(turns + 1):
        for name, pipe in pipes.items():
            pipe.send(True)
            results[name].append(pipe.recv())
    for pipe, process in zip(pipes.values(), processes, strict=True):
        pipe.send(False)
        process.join()
    return {
        name: [turn._replace(tokens=turn.tokens - before.tokens) for before, turn in pairwise(taken[1:])]
        for name, taken in results.items()
    }

"""Agreement between the processes of a run, on the host, so that it never waits for a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from hf_cot.core.errors import HfCotError


def is_main() -> bool:
    return not dist.is_initialized() or dist.get_rank() == 0


@cache
def _group() -> Any:
    return dist.new_group(backend="gloo", timeout=timedelta(hours=1))


def gather(value: Any) -> list[Any]:
    """Each rank's value, in rank order."""
    if not dist.is_initialized():
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value, group=_group())
    return values


def wait_for_all() -> None:
    gather(None)


def largest(value: int) -> int:
    if not dist.is_initialized():
        return value
    shared = torch.tensor(value)
    dist.all_reduce(shared, dist.ReduceOp.MAX, group=_group())
    return int(shared)


@contextmanager
def together() -> Iterator[None]:
    """Wait for every rank. If one of them raised an HfCotError, all raise it, and none is left waiting."""
    message = None
    try:
        yield
    except HfCotError as error:
        message = str(error)
    for failure in gather(message):
        if failure:
            raise HfCotError(failure)

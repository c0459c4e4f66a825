"""Which rows are long, and how the work on one is cut into stretches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Up to this many tokens, a row is computed whole.
LONGEST_WHOLE = 1024
STRETCH = 256


def is_long(tokens: int) -> bool:
    return tokens > LONGEST_WHOLE


def places(count: int) -> list[slice]:
    return [slice(start, min(start + STRETCH, count)) for start in range(0, max(1, count), STRETCH)]


def in_stretches(compute: Callable[..., Any], whole: Tensor, dim: int, *others: Tensor) -> list[Any]:
    """`compute(part, place, *others)` for each stretch of `whole`. The backward pass repeats it, so nothing is kept."""
    run = partial(checkpoint, compute, use_reentrant=False) if torch.is_grad_enabled() else compute
    parts = zip(whole.split(STRETCH, dim), places(whole.shape[dim]), strict=True)
    return [run(part, place, *others) for part, place in parts]

"""Keeping what the libraries do to a whole process away from the program that calls hf_cot."""

import os
import random
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from transformers.utils import logging


@contextmanager
def without_progress_bars() -> Iterator[None]:
    """transformers draws a bar for every save and load, which would break up the run's own. Downloads keep theirs."""
    previous = logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous)


def _restore(current: MutableMapping[str, Any], earlier: dict[str, Any]) -> None:
    for key in current.keys() - earlier.keys():
        del current[key]
    current.update(earlier)


@contextmanager
def isolated() -> Iterator[None]:
    """Afterwards, the random streams, the environment, and the settings of torch and accelerate are as before.

    Meanwhile, the caller's `no_grad`, `inference_mode` or `autocast` does not apply.
    """
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with ExitStack() as stack, torch.random.fork_rng(gpus), without_progress_bars():
        stack.enter_context(torch.inference_mode(False))  # which also turns gradients on
        for device in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            torch.set_autocast_enabled(device, False)
        for shared in (os.environ, *(kind._shared_state for kind in (PartialState, AcceleratorState, GradientState))):
            stack.callback(_restore, shared, dict(shared))
        for flag in ("deterministic", "benchmark"):
            stack.callback(setattr, torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
        for owner in (torch.backends, torch.backends.cuda.matmul):
            stack.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        yield

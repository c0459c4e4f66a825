"""Work that the libraries repeat at every step, and that a small model's step is short enough to feel."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import accelerate.optimizer

from hf_cot.models.replacing import replacing

# glibc's names for the settings of `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# glibc raises both as it goes, up to these, until either is set. It cannot be asked for them, or made to go on.
_HIGHEST_TRIM, _HIGHEST_MMAP = 64 << 20, 32 << 20


def _is_malloc_tuned() -> bool:
    names = ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_")
    return any(name in os.environ for name in names) or "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", "")


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Within it, this process keeps up to 256 MiB that it has freed, for the next step's tensors.

    glibc would hand it back after each step, and the next would take a page fault for every 4 kB. Afterwards, its
    thresholds are those that it reaches by itself in a process with large tensors. A user's own are left alone.
    """
    libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and not _is_malloc_tuned() else None
    if libc is None or not libc.mallopt(_M_MMAP_THRESHOLD, _HIGHEST_MMAP):
        yield
        return
    libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, _HIGHEST_TRIM)
        libc.malloc_trim(0)


def looking_for_lomo_once() -> AbstractContextManager[None]:
    """accelerate searches Python's path for that optimiser's package twice in each step."""
    look = getattr(accelerate.optimizer, "is_lomo_available", None)
    return replacing(accelerate.optimizer, "is_lomo_available", cache(look)) if look else nullcontext()

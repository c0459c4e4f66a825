"""Work that the libraries repeat at every step, and that a small model's step is short enough to feel."""

import ctypes
import platform
from functools import cache

import accelerate.optimizer

# glibc's names for the settings of `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """From now on, this process keeps up to 256 MiB that it has freed, for the next step's tensors.

    glibc would hand it back after each step, and the next would take a page fault for every 4 kB.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Setting either stops glibc from raising this one as it goes. It would raise it no further than 32 MiB.
    if mallopt(_M_MMAP_THRESHOLD, 32 << 20):
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def look_for_lomo_once() -> None:
    """accelerate searches Python's path for that optimiser's package twice in each step."""
    if look := getattr(accelerate.optimizer, "is_lomo_available", None):
        accelerate.optimizer.is_lomo_available = look if hasattr(look, "cache_info") else cache(look)

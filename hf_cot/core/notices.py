"""Notices and progress. They go to stderr, so that stdout holds only results, and come from the first rank alone."""

import os
import sys
from typing import Any

from tqdm import tqdm


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def notify(message: str) -> None:
    if is_first_rank():
        tqdm.write(message, file=sys.stderr)


def progress_bar(label: str, total: float, unit: str) -> Any:
    """It appears only if the work takes more than a few seconds."""
    interval = 0.2 if sys.stderr.isatty() else 10
    shown = is_first_rank()
    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=3, mininterval=interval, disable=not shown)

"""`accelerate launch` gives its process one CPU thread unless it is told otherwise, and does not say which it was."""

import os
import sys
from pathlib import Path

import psutil

_LIMIT = "OMP_NUM_THREADS"
FLAG = "--num_cpu_threads_per_process"
_NAMES = {"accelerate", "accelerate-launch", "accelerate.commands.launch", "accelerate.commands.accelerate_cli"}


def _user_set_the_limit() -> bool | None:
    """Read from the launcher's own command line and environment. None if they cannot be had."""
    try:
        launcher = psutil.Process(os.getppid())
        words, environment = launcher.cmdline(), launcher.environ()
    except psutil.Error:
        return None
    if not _NAMES & {Path(word).name for word in words[:3]}:
        return None
    return _LIMIT in environment or any(word.replace("-", "_").startswith(FLAG.replace("-", "_")) for word in words)


def lift_default_thread_limit() -> bool:
    """For a single process, before torch is imported. Returns whether a limit remains that nobody may have wanted."""
    launched = "ACCELERATE_DYNAMO_BACKEND" in os.environ and os.environ.get("WORLD_SIZE", "1") == "1"
    if not launched or os.environ.get(_LIMIT) != "1" or (chosen := _user_set_the_limit()):
        return False
    if chosen is None or "torch" in sys.modules:
        return True
    del os.environ[_LIMIT]
    return False

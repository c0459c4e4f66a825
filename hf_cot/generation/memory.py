"""How large a batch is by default.

Its size changes the rounding. So it follows from the memory that a machine has, and never from how much is free.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from hf_cot.core.cores import allowed_cores

# A CPU's products are at full speed with so many rows.
_MOST_CPU_ROWS, _MOST_GPU_ROWS = 256, 1024
# The rest is left to whatever else runs.
_SHARE = 0.25
# Half of what a sweep allows each run on a GPU that they share.
_MOST_BYTES_PER_PARAMETER = 32
# In float32: those of the last step, and what sampling makes of them.
_COPIES_OF_LOGITS = 5
# What a block holds at once for each token that it reads, in float32 and in multiples of the model's width.
_ACTIVATIONS = 24
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def tokens_per_pass(device: torch.device) -> int:
    """Of prompts. On a CPU, the states of more would not stay in the processor's cache."""
    return 1024 if device.type == "cpu" else 4096


def _cgroup_limits() -> list[int]:
    """The limits that a container or a cluster's job sets on this process's memory."""
    limits = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # most have no such file, or have "max" in it
                file = "memory.limit_in_bytes" if controllers else "memory.max"
                limits.append(int((_CGROUPS / controllers / group / file).read_text()))
    return limits


def own_memory(device: torch.device) -> float:
    """All of a GPU's. Of a machine's, the share of the cores that this process uses, as a sweep has a run on each."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type != "cpu":
        return 0
    cores, allowed = os.cpu_count() or 1, allowed_cores()
    per_core = min([psutil.virtual_memory().total / cores, *(limit / allowed for limit in _cgroup_limits())])
    return per_core * min(torch.get_num_threads(), allowed)


def rows_that_fit(model: Any, cache: Any, longest_prompt: int, longest_row: int) -> int:
    """Even if all run to their limit. The `cache` is any plain one of the model, and tells what a token takes."""
    config, device, weights = model.config.get_text_config(), model.device, list(model.parameters())
    beside_weights = own_memory(device) - sum(weight.nbytes for weight in weights)
    allowed = min(_SHARE * beside_weights, _MOST_BYTES_PER_PARAMETER * sum(weight.numel() for weight in weights))
    activations = 4 * _ACTIVATIONS * config.hidden_size
    layers = [layer.keys[0, :, 0].nbytes + layer.values[0, :, 0].nbytes for layer in cache.layers]
    # While rows join, their prompts are held beside the batch, and one layer is held twice.
    states = sum(layers) * (longest_row + longest_prompt) + max(layers) * longest_row
    row = states + activations + 4 * _COPIES_OF_LOGITS * config.vocab_size
    rows = (allowed - activations * max(tokens_per_pass(device), longest_prompt)) // row
    return int(min(max(0, rows), _MOST_CPU_ROWS if device.type == "cpu" else _MOST_GPU_ROWS))

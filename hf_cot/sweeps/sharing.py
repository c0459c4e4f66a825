"""Several runs on each GPU, since a small model leaves one idle."""

import re
import signal
from contextlib import suppress
from functools import cache
from typing import Any

import psutil

from hf_cot.sweeps.processes import Call, Job

# What a run is allowed on the GPU: for CUDA itself, and for each parameter four times what training it takes, which
# leaves room for activations. Then what it is allowed on the host.
_GPU_BYTES, _GPU_BYTES_PER_PARAMETER, _HOST_BYTES = 3e9, 64, 4e9
# The last is from a GPU that is set to take one process.
_NO_ROOM = re.compile("out of memory|ALLOC_FAILED|busy or unavailable")


@cache
def _saved_parameters(name: str, revision: str | None, trust_remote_code: bool) -> int:
    from hf_cot.models.loading import load_without_weights

    return load_without_weights(name, trust_remote_code, revision, dtype="auto").num_parameters()


def _trained_parameters(flags: dict[str, Any]) -> int:
    """A model from scratch is counted as a GPT-2 without its embeddings."""
    from hf_cot.models.symbols import named_config

    if flags["model_name_or_path"]:
        return _saved_parameters(flags["model_name_or_path"], flags["model_revision"], flags["trust_remote_code"])
    if flags["model_config"]:
        config = named_config(flags["model_config"]).get_text_config()
        return 12 * config.num_hidden_layers * config.hidden_size**2
    return 12 * flags["n_layer"] * flags["n_loops"] * flags["n_embd"] ** 2


def _parameters(call: Call) -> int:
    """Of the largest model that a call trains or reads, which may be a teacher."""
    from hf_cot.training.config import resolve
    from hf_cot.training.teachers import teachers_of

    function, keywords = call
    if function != "train":
        return _saved_parameters(keywords["run"], None, keywords["trust_remote_code"])
    flags = resolve(keywords)
    read = (_saved_parameters(each.place, None, flags["trust_remote_code"]) for each in teachers_of(flags).values())
    return max([_trained_parameters(flags), *read])


def runs_per_gpu(pending: list[Job]) -> int:
    """As many of the largest as the memory of each GPU, and of the host, should hold."""
    import torch

    gpus = [torch.cuda.get_device_properties(index).total_memory for index in range(torch.cuda.device_count())]
    if gpus:
        with suppress(Exception):  # a model's own code may raise anything, and the run itself says what is wrong
            needed = _GPU_BYTES + _GPU_BYTES_PER_PARAMETER * max(_parameters(job.calls[0]) for job in pending)
            return max(1, int(min(min(gpus) / needed, psutil.virtual_memory().total / len(gpus) / _HOST_BYTES)))
    return 1


def shared_gpus(places: list[dict[str, str]]) -> int:
    """The number of GPUs, if some of the places share one, and otherwise 0."""
    gpus = len({place.get("CUDA_VISIBLE_DEVICES") for place in places} - {None})
    return gpus if gpus < len(places) else 0


def found_no_room(job: Job, status: int) -> bool:
    return status == -signal.SIGKILL or (status != 0 and bool(_NO_ROOM.search(job.last_output())))

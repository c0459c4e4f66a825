"""Weights laid out once for oneDNN, while a model generates on a CPU.

A step of generation may multiply only a few rows by every weight. On an AMD processor, MKL then spends much of its
time laying out the weights, and does so again at every step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hf_cot.models.fast.matmul import IS_AMD, fast_matmul

# A smaller matrix stays in the processor's cache, where MKL is as fast.
_SMALLEST_MATRIX = 100_000
# The packed weights are a second copy, of up to 2.4 GB.
_MOST_WEIGHTS = 600_000_000
_USUAL_ROWS = 32
# With so many rows packing gains nothing, but for a matrix as large as a head.
_MANY_ROWS, _LARGE_MATRIX = 64, 10_000_000


def _suits(layer: Any) -> bool:
    if type(layer) not in (nn.Linear, Conv1D) or "forward" in vars(layer):
        return False
    weight = layer.weight  # under FSDP it is of another class, or flat
    is_whole = type(weight) is nn.Parameter and weight.ndim == 2
    return is_whole and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _SMALLEST_MATRIX


def packable_layers(model: nn.Module) -> list[Any]:
    if not (IS_AMD and torch.backends.mkldnn.is_available()):
        return []
    layers: list[Any] = list(filter(_suits, model.modules()))
    return layers if sum(layer.weight.numel() for layer in layers) <= _MOST_WEIGHTS else []


def _forward(layer: Any, packed: Tensor, x: Tensor) -> Tensor:
    if torch.is_autocast_enabled("cpu"):
        return type(layer).forward(layer, x)
    if x.shape[:-1].numel() >= _MANY_ROWS and packed.numel() < _LARGE_MATRIX:
        with fast_matmul():
            return type(layer).forward(layer, x)
    return torch.ops.mkldnn._linear_pointwise(x, packed, layer.bias, "none", [], "")


@contextmanager
def packed_weights(layers: list[Any]) -> Iterator[None]:
    """Within it, the layers pass no gradient on, and do not see a change to their weights."""
    try:
        for layer in layers:
            weight = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).detach().contiguous()
            layer.forward = partial(_forward, layer, torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS))
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)

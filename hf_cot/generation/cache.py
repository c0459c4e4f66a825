"""A cache of keys and values that grows in place. The stock one is copied whole for every new token."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

# Torch aligns its own memory to so many bytes. A product's rounding may depend on that.
_ALIGNMENT = 64


def _empty(like: Tensor, *shape: int) -> Tensor:
    """On a CPU the memory is numpy's, which asks for huge pages. Attention reads those a quarter faster."""
    if not like.is_cpu:
        return like.new_empty(shape)
    size = math.prod(shape) * like.itemsize
    memory = torch.from_numpy(np.empty(size + _ALIGNMENT, np.uint8))
    start = -memory.data_ptr() % _ALIGNMENT
    return memory[start : start + size].view(like.dtype).view(shape)


def _right_aligned(parts: list[Tensor], columns: int, capacity: int) -> Tensor:
    _, heads, _, width = parts[0].shape
    joined = _empty(parts[0], sum(map(len, parts)), heads, capacity, width)
    for rows, part in zip(joined.split(list(map(len, parts))), parts, strict=True):
        padding = max(0, columns - part.shape[2])
        rows[:, :, :padding] = 0
        rows[:, :, padding:columns] = part[:, :, padding - columns :]
    return joined


class GrowingLayer(DynamicLayer):
    def __init__(self, keys: Tensor, values: Tensor, columns: int) -> None:
        """Both are shaped (rows, heads, capacity, width). So many first columns are filled, and the rest are spare."""
        super().__init__()
        self.is_initialized, self.dtype, self.device = True, keys.dtype, keys.device
        self.buffers = keys, values
        self._show(len(keys), columns)

    @classmethod
    def stacked(cls, layers: list[DynamicLayer], columns: int, capacity: int) -> "GrowingLayer":
        """The rows of all the layers, each cut or padded on the left to `columns`."""
        keys = _right_aligned([layer.keys for layer in layers], columns, capacity)
        return cls(keys, _right_aligned([layer.values for layer in layers], columns, capacity), columns)

    def _show(self, rows: int, columns: int) -> None:
        self.keys, self.values = (buffer[:rows, :, :columns] for buffer in self.buffers)

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start, count = self.keys.shape[2], keys.shape[2]
        self._show(len(keys), start + count)
        self.keys.narrow(2, start, count).copy_(keys)
        self.values.narrow(2, start, count).copy_(values)
        return self.keys, self.values

    def move(self, sources: Tensor, places: Tensor, rows: int) -> None:
        """Copy some rows to other places, and keep only so many first rows."""
        for states in (self.keys, self.values):
            states[places.to(self.device)] = states[sources.to(self.device)]
        self._show(rows, self.keys.shape[2])


def is_plain(cache: Any) -> bool:
    """Whether it holds a key and a value for every token and nothing else: no window, and no recurrent state."""
    layers = cache.layers if type(cache) is DynamicCache else ()
    return bool(layers) and all(type(layer) is DynamicLayer and layer.get_seq_length() for layer in layers)

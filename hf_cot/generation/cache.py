"""A cache of keys and values that grows in place. The stock one is copied whole for every new token."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

_SPARE_COLUMNS = 32

# A layer's keys and values, each shaped (rows, heads, columns, width).
States = tuple[Tensor, Tensor]


def _right_aligned(parts: list[Tensor], columns: int) -> Tensor:
    """The rows of all parts, each cut or padded on the left to `columns`, with room to grow on the right."""
    _, heads, _, width = parts[0].shape
    joined = parts[0].new_empty(sum(map(len, parts)), heads, columns + min(columns, _SPARE_COLUMNS), width)
    for rows, part in zip(joined.split(list(map(len, parts))), parts, strict=True):
        padding = max(0, columns - part.shape[2])
        rows[:, :, :padding] = 0
        rows[:, :, padding:columns] = part[:, :, padding - columns :]
    return joined


class GrowingLayer(DynamicLayer):
    def __init__(self, parts: list[States], columns: int) -> None:
        super().__init__()
        self.is_initialized, self.dtype, self.device = True, parts[0][0].dtype, parts[0][0].device
        self._store(parts, columns)

    def _store(self, parts: list[States], columns: int) -> None:
        self.buffers = [_right_aligned(list(kind), columns) for kind in zip(*parts, strict=True)]
        self._show(len(self.buffers[0]), columns)

    def _show(self, rows: int, columns: int) -> None:
        self.keys, self.values = (buffer[:rows, :, :columns] for buffer in self.buffers)

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> States:
        start, end = self.keys.shape[2], self.keys.shape[2] + keys.shape[2]
        if end > self.buffers[0].shape[2]:
            self._store([(torch.cat([self.keys, keys], dim=2), torch.cat([self.values, values], dim=2))], end)
        else:
            self._show(len(keys), end)
            self.keys[:, :, start:], self.values[:, :, start:] = keys, values
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        """For no more rows than it has. Only those that change their place are copied."""
        rows = rows.to(self.device)
        moved = (rows != torch.arange(len(rows), device=self.device)).nonzero()[:, 0]
        for states in (self.keys, self.values):
            states[moved] = states[rows[moved]]
        self._show(len(rows), self.keys.shape[2])


def is_plain(cache: Any) -> bool:
    """Whether it holds a key and a value for every token and nothing else: no window, and no recurrent state."""
    layers = cache.layers if type(cache) is DynamicCache else ()
    return bool(layers) and all(type(layer) is DynamicLayer and layer.get_seq_length() for layer in layers)


def states_of(layer: DynamicLayer, rows: Tensor | None = None) -> States:
    return (layer.keys, layer.values) if rows is None else (layer.keys[rows], layer.values[rows])

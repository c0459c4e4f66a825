"""Which parts of a right-padded training batch the loss depends on.

A *cell* is a (row, position) of the batch, numbered row by row. A *node* is a prefix that some rows share; without
dropout they all have the same state.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

IGNORED = -100
# oneDNN builds a kernel for each new shape, so row counts are rounded up to a multiple of this.
_ROUND_TO = 16


class Plan(NamedTuple):
    scored: Tensor
    """The cells whose next token is in the loss."""

    targets: Tensor
    """The next token of each scored cell."""

    node_cells: Tensor | None = None
    """One cell for each node. None when every cell is a node."""

    cell_nodes: Tensor | None = None
    """The node of each cell; for padding, any node."""

    @property
    def scored_nodes(self) -> Tensor:
        return self.scored if self.cell_nodes is None else self.cell_nodes[self.scored]


def _rounded(values: np.ndarray, fill: int) -> Tensor:
    return torch.from_numpy(np.concatenate([values, np.full(-len(values) % _ROUND_TO, fill)]))


def sparse_plan(input_ids: Tensor, targets: Tensor, share: bool, positions: Tensor | None = None) -> Plan:
    """Skip padding and, if `share`, repeated prefixes. The shapes change from batch to batch."""
    ids, labelled = input_ids.numpy(), targets.numpy() != IGNORED
    used = np.logical_or.accumulate(labelled[:, ::-1], axis=1)[:, ::-1]
    cells = np.arange(ids.size).reshape(ids.shape)
    owner = cells.copy()
    if share:
        if positions is not None:  # the same tokens at other positions have other states
            ids = ids + positions.numpy() * (ids.max() + 1)
        # Once the rows are sorted, a cell repeats a prefix only if the row above it has that prefix.
        ids = np.where(used, ids - ids.min() + 1, 0)
        order = np.lexsort(ids.astype(np.min_scalar_type(ids.max())).T[::-1])
        rows, new = ids[order], np.ones(ids.shape, dtype=bool)
        new[1:] = np.logical_or.accumulate(rows[1:] != rows[:-1], axis=1)
        first = np.maximum.accumulate(np.where(new, np.arange(len(ids))[:, None], 0), axis=0)
        owner[order] = cells[order[first], np.arange(ids.shape[1])]
    is_node = (used & (owner == cells)).ravel()
    node_cells, cell_nodes = np.flatnonzero(is_node), np.maximum(is_node.cumsum() - 1, 0)[owner.ravel()]
    return Plan(
        scored=_rounded(np.flatnonzero(labelled), 0),
        targets=_rounded(targets.numpy()[labelled], IGNORED),
        node_cells=_rounded(node_cells, node_cells[0]),
        cell_nodes=torch.from_numpy(cell_nodes),
    )


def static_plan(targets: Tensor) -> Plan:
    """Every cell, with no look at the values from the host, as CUDA graphs need."""
    return Plan(torch.arange(targets.numel(), device=targets.device), targets.flatten())


def take(values: Tensor, index: Tensor | None) -> Tensor:
    return values if index is None else values.index_select(0, index)

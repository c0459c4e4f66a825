"""Causal attention among a plan's nodes, which form a tree: each reads itself and the nodes of its own prefix."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hf_cot.models.fast.plans import Plan, take
from hf_cot.models.long.attention import causal_attention

# Up to this row length, following each edge is faster than a dense kernel, which also works on padding and repeats.
_SHORT_ROWS = 16


def _starts(owners: np.ndarray, count: int) -> Tensor:
    sizes = np.bincount(owners, minlength=count)
    return torch.from_numpy(sizes.cumsum() - sizes)


class _Edges:
    """From each key to each query that reads it. Both are numbered by node, and within a node by head."""

    def __init__(self, cells: Tensor, cell_nodes: Tensor, nodes: int, length: int, heads: int) -> None:
        rows, positions = np.divmod(cells.numpy().repeat(heads), length)
        queries, earlier = np.divmod(np.flatnonzero(np.arange(length) <= positions[:, None]), length)
        keys = cell_nodes.numpy()[rows[queries] * length + earlier] * heads + queries % heads
        by_key = np.argsort(keys.astype(np.min_scalar_type(nodes * heads)), kind="stable")
        self.queries, self.keys, self.by_key = map(torch.from_numpy, (queries, keys, by_key))
        self.queries_by_key = torch.from_numpy(queries[by_key])
        self.query_starts, self.key_starts = _starts(queries, len(rows)), _starts(keys, nodes * heads)

    def dots(self, of_queries: Tensor, of_keys: Tensor) -> Tensor:
        """For each edge, the product of the vectors at its ends."""
        return torch.ops.aten._embedding_bag_per_sample_weights_backward(
            of_queries, of_keys, self.keys, self.query_starts, self.queries, 0, -1
        )

    def to_queries(self, weights: Tensor, of_keys: Tensor) -> Tensor:
        """For each query, the weighted sum of its keys' vectors."""
        return F.embedding_bag(self.keys, of_keys, self.query_starts, mode="sum", per_sample_weights=weights)

    def to_keys(self, weights: Tensor, of_queries: Tensor) -> Tensor:
        weights = weights.index_select(0, self.by_key)
        return F.embedding_bag(self.queries_by_key, of_queries, self.key_starts, mode="sum", per_sample_weights=weights)

    def pooled(self, values: Tensor, how: str) -> Tensor:
        """For each edge, the `sum` or the `amax` over all the edges of its query."""
        pooled = values.new_full(self.query_starts.shape, 0.0 if how == "sum" else -torch.inf)
        return pooled.scatter_reduce_(0, self.queries, values, how).index_select(0, self.queries)


class _AlongEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, edges: _Edges, scale: float) -> Tensor:
        # Detached, so that `embedding_bag` keeps nothing for a backward pass of its own.
        query, key, value = query.detach(), key.detach(), value.detach()
        scores = edges.dots(query, key).mul_(scale)
        weights = scores.sub_(edges.pooled(scores, "amax")).exp_()
        weights /= edges.pooled(weights, "sum")
        ctx.save_for_backward(query, key, value, weights)
        ctx.edges, ctx.scale = edges, scale
        return edges.to_queries(weights, value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (query, key, value, weights), edges, grad = ctx.saved_tensors, ctx.edges, grad.contiguous()
        weighted = edges.dots(grad, value).mul_(weights)
        scores = (weighted - weights * edges.pooled(weighted, "sum")).mul_(ctx.scale)
        return edges.to_queries(scores, key), edges.to_keys(scores, query), edges.to_keys(weights, grad), None, None


class TreeAttention:
    """For one batch, of the shape (rows, positions)."""

    def __init__(self, plan: Plan, shape: torch.Size) -> None:
        self.plan, self.shape = plan, shape
        self._edges: dict[tuple[bool, int], _Edges] = {}

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        dropout: float,
        scored_only: bool = False,
        window: int | None = None,
    ) -> Tensor:
        """From three of (nodes, heads, width), the heads side by side, for each node or for each scored cell.

        Heads may share keys and values. With a sliding `window`, a node reads only so many, itself included.
        """
        plan, (nodes, heads, _), length = self.plan, query.shape, self.shape[1]
        if (group := heads // key.shape[1]) > 1:
            key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
        cells = plan.scored if scored_only else plan.node_cells
        full_precision = {part.dtype for part in (query, key, value)} == {torch.float32}
        is_plain = full_precision and (window or length) >= length and not dropout
        if cells is None or plan.cell_nodes is None or length > _SHORT_ROWS or not is_plain:
            q, k, v = (take(x, plan.cell_nodes).unflatten(0, self.shape).transpose(1, 2) for x in (query, key, value))
            mixed = causal_attention(q, k, v, scale, dropout, window)
            return take(mixed.transpose(1, 2).reshape(self.shape.numel(), -1), cells)
        if (scored_only, heads) not in self._edges:
            self._edges[scored_only, heads] = _Edges(cells, plan.cell_nodes, nodes, length, heads)
        query = take(query, plan.scored_nodes if scored_only else None)
        flat = (part.flatten(0, 1).contiguous() for part in (query, key, value))
        return _AlongEdges.apply(*flat, self._edges[scored_only, heads], scale).view(len(cells), -1)

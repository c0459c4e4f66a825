"""GPT-2's training loss, computed with only the work that the loss depends on.

The model's own weights and modules are used, so a checkpoint is a stock GPT-2. A *cell* is a (row, position) of the
batch, numbered row by row. A *node* is a prefix that some rows share; without dropout they all have the same state.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import GPT2LMHeadModel, PreTrainedModel

from hf_cot.models.fast_matmul import affine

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


def supports(model: PreTrainedModel) -> bool:
    return type(model) is GPT2LMHeadModel and model.config.activation_function == "gelu_new"


def _rounded(values: np.ndarray, fill: int) -> Tensor:
    return torch.from_numpy(np.concatenate([values, np.full(-len(values) % _ROUND_TO, fill)]))


def sparse_plan(input_ids: Tensor, targets: Tensor, share: bool, positions: Tensor | None = None) -> Plan:
    """Skip padding and, if `share`, repeated prefixes. The shapes change from batch to batch."""
    ids, labelled = input_ids.numpy(), targets.numpy() != IGNORED
    used = np.logical_or.accumulate(labelled[:, ::-1], axis=1)[:, ::-1]
    owner = np.arange(ids.size).reshape(ids.shape)
    if share:
        if positions is not None:  # the same tokens at other positions have other states
            ids = ids + positions.numpy() * (ids.max() + 1)
        # Once the rows are sorted, a cell repeats a prefix only if the row above it has that prefix.
        order = np.lexsort(np.where(used, ids, -1).T[::-1])
        rows, new = np.where(used, ids, -1)[order], np.ones(ids.shape, dtype=bool)
        new[1:] = np.logical_or.accumulate(rows[1:] != rows[:-1], axis=1)
        first = np.maximum.accumulate(np.where(new, np.arange(len(ids))[:, None], 0), axis=0)
        owner[order] = np.take_along_axis(owner[order], first, axis=0)
    node_cells = np.unique(owner[used])
    cell_nodes = np.searchsorted(node_cells, owner.ravel()).clip(max=len(node_cells) - 1)
    return Plan(
        scored=_rounded(np.flatnonzero(labelled), 0),
        targets=_rounded(targets.numpy()[labelled], IGNORED),
        node_cells=_rounded(node_cells, node_cells[0]),
        cell_nodes=torch.from_numpy(cell_nodes),
    )


def static_plan(targets: Tensor, longest_completion: int) -> Plan:
    """The same shapes for every batch and no look at the values from the host, as CUDA graphs need."""
    rows, width = targets.shape
    start = (targets != IGNORED).int().argmax(dim=1, keepdim=True).clamp(max=width - longest_completion)
    start = start + torch.arange(rows, device=targets.device)[:, None] * width
    scored = (start + torch.arange(longest_completion, device=targets.device)).flatten()
    return Plan(scored, targets.flatten()[scored])


def _take(values: Tensor, index: Tensor | None) -> Tensor:
    return values if index is None else values.index_select(0, index)


def _attend(attention: Any, projected: Tensor, shape: torch.Size) -> Tensor:
    """(cells, width) from the (cells, 3 x width) queries, keys and values."""
    query, key, value = projected.view(*shape, 3, attention.num_heads, -1).permute(2, 0, 3, 1, 4)
    dropout = attention.attn_dropout.p if attention.training else 0.0
    mixed = F.scaled_dot_product_attention(
        query, key, value, dropout_p=dropout, is_causal=True, scale=attention.scaling
    )
    return mixed.transpose(1, 2).reshape(shape.numel(), -1)


def summed_loss(
    model: GPT2LMHeadModel, input_ids: Tensor, plan: Plan, positions: Tensor | None = None, inputs: Tensor | None = None
) -> Tensor:
    """The cross-entropy of a right-padded batch, summed over the plan's targets. By default, positions count from 0.

    `inputs` (rows, positions, width) take the place of the tokens' embeddings. Each must follow from the ids up to it.
    """
    if positions is None:
        positions = torch.arange(input_ids.shape[1], device=input_ids.device).expand_as(input_ids)
    body, positions = model.transformer, positions.flatten()
    if inputs is None:
        tokens = body.wte(_take(input_ids.flatten(), plan.node_cells))
    else:
        tokens = _take(inputs.flatten(0, 1), plan.node_cells)
    state = body.drop(tokens + body.wpe(_take(positions, plan.node_cells)))
    for block in body.h:
        attention, mlp = block.attn, block.mlp
        projected = affine(block.ln_1(state), attention.c_attn.weight, attention.c_attn.bias)
        mixed = _attend(attention, _take(projected, plan.cell_nodes), input_ids.shape)
        if block is body.h[-1]:  # nothing reads the last block's other cells
            state = _take(state, plan.scored if plan.cell_nodes is None else plan.cell_nodes[plan.scored])
            mixed = _take(mixed, plan.scored)
        else:
            mixed = _take(mixed, plan.node_cells)
        state = state + attention.resid_dropout(affine(mixed, attention.c_proj.weight, attention.c_proj.bias))
        hidden = F.gelu(affine(block.ln_2(state), mlp.c_fc.weight, mlp.c_fc.bias), approximate="tanh")
        state = state + mlp.dropout(affine(hidden, mlp.c_proj.weight, mlp.c_proj.bias))
    logits = affine(body.ln_f(state), model.lm_head.weight.T, None)
    return F.cross_entropy(logits.float(), plan.targets, ignore_index=IGNORED, reduction="sum")

"""Any architecture's logits in training, on a plan's nodes alone, for a CPU.

The model's own `forward` reads the nodes as one long row, each with its position. Only attention is replaced, through
transformers' attention interface, so that a node reads its own prefix and nothing else.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel

from hf_cot.models.fast.plans import IGNORED, Plan, sparse_plan, take
from hf_cot.models.fast.tree_attention import TreeAttention

_NAME = "hf_cot_tree"
# They change the scores, and may do so too little to be seen in an untrained model.
_NOT_HONOURED = ("softcap", "s_aux", "position_bias")


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, dropout: float = 0.0, **options: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(options.get(name) is not None for name in _NOT_HONOURED):
        raise NotImplementedError
    query, key, value = (x.squeeze(0).transpose(0, 1) for x in (query, key, value))
    scale = options.get("scaling") or query.shape[2] ** -0.5
    mixed = options[_NAME](query, key, value, scale, dropout, window=options.get("sliding_window"))
    return mixed.view(1, *query.shape[:2], -1), None


AttentionInterface.register(_NAME, _attention)


@contextmanager
def _last_mlp_at(model: PreTrainedModel, wanted: Tensor, nodes: int) -> Iterator[None]:
    """Only the head reads the last block, so a dense MLP there may leave the other nodes at zero."""
    mlps = [module for name, module in model.named_modules() if name.endswith(".mlp")]
    if not mlps or hasattr(mlps[-1], "experts"):
        yield
        return

    def spread(module: Any, inputs: Any, output: Tensor) -> Tensor:
        return output.new_zeros(1, nodes, output.shape[2]).index_copy_(1, wanted, output)

    with (
        mlps[-1].register_forward_pre_hook(lambda _, states: tuple(x.index_select(1, wanted) for x in states)),
        mlps[-1].register_forward_hook(spread),
    ):
        yield


def scored_logits(model: PreTrainedModel, input_ids: Tensor, plan: Plan, positions: Tensor | None) -> Tensor:
    """(scored cells, vocabulary)."""
    if positions is None:
        positions = torch.arange(input_ids.shape[1]).expand_as(input_ids)
    ids, position_ids = (take(values.flatten(), plan.node_cells)[None] for values in (input_ids, positions))
    inputs = {"position_ids": position_ids, "use_cache": False, _NAME: TreeAttention(plan, input_ids.shape)}
    usual, model.config._attn_implementation = model.config._attn_implementation, _NAME
    head, scored = model.get_output_embeddings(), plan.scored_nodes
    try:
        with (
            head.register_forward_pre_hook(lambda _, states: states[0].index_select(1, scored)),
            _last_mlp_at(model, scored.unique(), ids.shape[1]),
        ):
            return type(model).forward(model, ids, **inputs).logits.squeeze(0).float()
    finally:
        model.config._attn_implementation = usual


@torch.no_grad()
def supports(model: PreTrainedModel, batch: dict[str, Tensor]) -> bool:
    """Whether packing this batch leaves its logits as they are, in a copy with weights large enough to tell.

    It does not where tokens also meet in another way, as in Mamba, or where the model has its own attention, as BLOOM.
    """
    input_ids, targets = batch["input_ids"], batch["targets"]
    copy, labelled, random = deepcopy(model).eval(), targets != IGNORED, torch.Generator().manual_seed(0)
    for weight in copy.parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5, generator=random)
    with copy.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][labelled][None]):
        expected = copy(input_ids, use_cache=False).logits[0]
    try:
        found = scored_logits(copy, input_ids, sparse_plan(input_ids, targets, share=True), None)[: len(expected)]
    except Exception:  # each architecture fails in its own way
        return False
    return bool((found - expected).abs().max() <= 1e-4 * expected.abs().max())

"""GPT-2's logits in training, computed with only the work that the loss depends on.

The model's own weights and modules are used, so a checkpoint is a stock GPT-2.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from transformers import GPT2LMHeadModel, PreTrainedModel

from hf_cot.models.fast.matmul import affine
from hf_cot.models.fast.plans import Plan, take
from hf_cot.models.fast.tree_attention import TreeAttention
from hf_cot.models.long.stretches import is_long
from hf_cot.models.replacing import replacing

# GPT-2's GELU is x · sigmoid(_LINEAR · x + _CUBIC · x³).
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def supports(model: PreTrainedModel) -> bool:
    return type(model) is GPT2LMHeadModel and model.config.activation_function == "gelu_new"


class _SigmoidGelu(torch.autograd.Function):
    """On a CPU, torch's tanh takes three times as long as its sigmoid, and its GELU computes one in each direction."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        gate = torch.addcmul(x.new_tensor(_LINEAR), x, x, value=_CUBIC).mul_(x).sigmoid_()
        if ctx.needs_input_grad[0]:
            # The slope is taken now, while `x` and `gate` are in the processor's cache. Then neither has to be kept.
            slope = torch.addcmul(x.new_tensor(_LINEAR), x, x, value=3 * _CUBIC)
            torch.ops.aten.sigmoid_backward(slope, gate, grad_input=slope)
            ctx.save_for_backward(torch.addcmul(gate, slope, x, out=slope))
        return gate.mul_(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * grad


def _gelu(x: Tensor) -> Tensor:
    if x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling():
        return _SigmoidGelu.apply(x)
    return F.gelu(x, approximate="tanh")


@contextmanager
def fast_gelu(model: PreTrainedModel) -> Iterator[None]:
    """Within it, a GPT-2's own blocks have this GELU too, unless checkpointing would call them again outside it."""
    with ExitStack() as stack:
        for block in model.transformer.h if supports(model) else ():
            if not block.gradient_checkpointing:
                stack.enter_context(replacing(block.mlp.act, "forward", _gelu))
        yield


def scored_logits(
    model: GPT2LMHeadModel, input_ids: Tensor, plan: Plan, positions: Tensor | None = None, inputs: Tensor | None = None
) -> Tensor:
    """(scored cells, vocabulary), for a right-padded batch. By default, positions count from 0.

    `inputs` (rows, positions, width) take the place of the tokens' embeddings. Each must follow from the ids up to it.
    """
    if positions is None:
        positions = torch.arange(input_ids.shape[1], device=input_ids.device).expand_as(input_ids)
    body, positions = model.transformer, positions.flatten()
    if inputs is None:
        tokens = body.wte(take(input_ids.flatten(), plan.node_cells))
    else:
        tokens = take(inputs.flatten(0, 1), plan.node_cells)
    state = body.drop(tokens + body.wpe(take(positions, plan.node_cells)))
    attend = TreeAttention(plan, input_ids.shape)
    for block in body.h:
        attention, mlp = block.attn, block.mlp
        projected = affine(block.ln_1(state), attention.c_attn.weight, attention.c_attn.bias)
        query, key, value = projected.unflatten(1, (3, attention.num_heads, -1)).unbind(1)
        dropout, is_last = attention.attn_dropout.p if attention.training else 0.0, block is body.h[-1]
        mixed = attend(query, key, value, attention.scaling, dropout, scored_only=is_last)
        if is_last:  # nothing reads the last block's other cells
            state = take(state, plan.scored_nodes)
        state = state + attention.resid_dropout(affine(mixed, attention.c_proj.weight, attention.c_proj.bias))
        hidden = _gelu(affine(block.ln_2(state), mlp.c_fc.weight, mlp.c_fc.bias))
        state = state + mlp.dropout(affine(hidden, mlp.c_proj.weight, mlp.c_proj.bias))
    if is_long(input_ids.shape[1]):  # through the module, where the loss puts the head off
        return model.lm_head(body.ln_f(state)[None])[0].float()
    return affine(body.ln_f(state), model.lm_head.weight.T, None).float()

"""A Llama's logits in training, computed with only the work that the loss depends on, for a CPU.

The model's own weights are used. Its norms and rotations are written again here, in fewer passes over the states.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from transformers import LlamaForCausalLM, PreTrainedModel

from hf_cot.models.fast.matmul import affine
from hf_cot.models.fast.plans import Plan, take
from hf_cot.models.fast.tree_attention import TreeAttention


def supports(model: PreTrainedModel) -> bool:
    """Whether it is a Llama of the stock modules. A method may have put in its own, which would be passed by here."""
    if type(model) is not LlamaForCausalLM:
        return False
    with torch.device("meta"):
        stock = LlamaForCausalLM(model.config)
    return list(map(type, model.modules())) == list(map(type, stock.modules()))


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        scale = torch.full_like(length, epsilon).addcmul_(length, length, value=1 / len(weight)).rsqrt_()
        normed = x * scale
        ctx.save_for_backward(normed, scale, weight)
        return normed * weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        normed, scale, weight = ctx.saved_tensors
        products = grad * normed
        along = (products @ weight)[:, None]  # the norm undoes any change along the state itself
        return (grad * weight).addcmul_(normed, along, value=-1 / len(weight)).mul_(scale), products.sum(0), None


def _norm(norm: Any, x: Tensor) -> Tensor:
    return _RmsNorm.apply(x, norm.weight, norm.variance_epsilon)


def _linear(layer: Any, x: Tensor) -> Tensor:
    return affine(x, layer.weight.T, layer.bias)


def _turns(body: Any, state: Tensor, positions: Tensor) -> Tensor:
    """(nodes, heads, half a head's width): cos + i sin of each angle. A copy for each head multiplies twice as fast."""
    cos, sin = (values[0].chunk(2, dim=1)[0] for values in body.rotary_emb(state, positions[None]))
    return torch.complex(cos, sin)[:, None].repeat(1, body.config.num_attention_heads, 1)


def _rotated(layer: Any, x: Tensor, turns: Tensor) -> Tensor:
    """Queries or keys at their positions, as (nodes, heads, width).

    A Llama turns each coordinate in the first half of a head together with its match in the second. Put side by side,
    the two are a complex number. Queries and keys are reordered alike, so their products stay the same.
    """
    half = turns.shape[-1]

    def paired(rows: Tensor) -> Tensor:
        return rows.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)

    projected = affine(x, paired(layer.weight).T, None if layer.bias is None else paired(layer.bias))
    numbers = torch.view_as_complex(projected.float().view(len(x), -1, half, 2))
    return torch.view_as_real(numbers * turns[:, : numbers.shape[1]]).flatten(2)


def scored_logits(model: LlamaForCausalLM, input_ids: Tensor, plan: Plan, positions: Tensor | None = None) -> Tensor:
    """(scored cells, vocabulary), for a right-padded batch. By default, positions count from 0."""
    if positions is None:
        positions = torch.arange(input_ids.shape[1]).expand_as(input_ids)
    body = model.model
    state = body.embed_tokens(take(input_ids.flatten(), plan.node_cells))
    turns = _turns(body, state, take(positions.flatten(), plan.node_cells))
    attend = TreeAttention(plan, input_ids.shape)
    for block in body.layers:
        attention, mlp = block.self_attn, block.mlp
        normed = _norm(block.input_layernorm, state)
        query, key = _rotated(attention.q_proj, normed, turns), _rotated(attention.k_proj, normed, turns)
        value = _linear(attention.v_proj, normed).view_as(key)
        mixed = attend(query, key, value, attention.scaling, attention.attention_dropout if attention.training else 0.0)
        if block is body.layers[-1]:  # nothing reads the last block's other cells
            state, mixed = take(state, plan.scored_nodes), take(mixed, plan.scored_nodes)
        state = state + _linear(attention.o_proj, mixed)
        normed = _norm(block.post_attention_layernorm, state)
        hidden = mlp.act_fn(_linear(mlp.gate_proj, normed)) * _linear(mlp.up_proj, normed)
        state = state + _linear(mlp.down_proj, hidden)
    return model.lm_head(_norm(body.norm, state)[None])[0].float()

"""The losses under a linear head, for a CPU, with every stretch of logits in one buffer.

With a new tensor for each, page faults take as long as the work, or the heap grows by what it cannot reuse.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from hf_cot.models.long.stretches import places


def supports(head: nn.Module, states: Tensor) -> bool:
    is_stock = type(head) is nn.Linear and "forward" not in vars(head) and head.bias is None
    return is_stock and states.is_cpu and states.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _logits(states: Tensor, weight: Tensor) -> Iterator[tuple[slice, Tensor]]:
    buffer = states.new_empty(0)
    for place in places(len(states)):
        yield place, torch.mm(states[place], weight.T, out=buffer.resize_(len(states[place]), len(weight)))


class LinearLosses(torch.autograd.Function):
    """For each state, the loss of its `wanted` token, and how far that one's logit is below the top one."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        own, top, log_sum = states.new_empty(3, len(states), 1)
        for place, logits in _logits(states, weight):
            own[place], top[place] = logits.gather(1, wanted[place, None]), logits.amax(1, keepdim=True)
            log_sum[place] = logits.sub_(top[place]).exp_().sum(1, keepdim=True).log_()
        ctx.save_for_backward(states, weight, wanted, top + log_sum)
        ctx.mark_non_differentiable(margins := (top - own)[:, 0])
        return margins + log_sum[:, 0], margins

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (states, weight, wanted, log_total), grad = ctx.saved_tensors, grad[:, None]
        of_states, of_weight = torch.empty_like(states), torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        for place, logits in _logits(states, weight):
            slopes = logits.sub_(log_total[place]).exp_()
            slopes[torch.arange(len(slopes)), wanted[place]] -= 1
            of_states[place] = slopes @ weight * grad[place]
            if of_weight is not None:
                of_weight.addmm_(slopes.T, states[place] * grad[place])
        return of_states, of_weight, None

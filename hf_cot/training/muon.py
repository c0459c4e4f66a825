"""Muon (Jordan et al.) for the block matrices and AdamW for the rest, as one optimiser that Trainer can save."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, TrainingArguments

MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def _polynomial(gram: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor


def orthogonalise(updates: Tensor) -> Tensor:
    """Bring the singular values of a stack of wide matrices near 1, by five Newton-Schulz steps."""
    # torch.optim.Muon always uses bf16 here, which many CPUs only emulate.
    x = updates.bfloat16() if updates.is_cuda else updates
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    if x.dtype.itemsize < 4 or x.shape[2] < 2 * x.shape[1]:
        for _ in range(5):
            x = _polynomial(x @ x.mT) @ x
        return x
    # The same steps on the small square alone, which 16 bits would not survive. Each factor commutes with it.
    gram = x @ x.mT
    product = factor = _polynomial(gram)
    for _ in range(4):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product @ x


class MuonAdamW(torch.optim.AdamW):
    """Groups marked `muon` take Muon's step, scaled to the size of AdamW's so that one learning rate serves both."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        for group in groups:
            if group.get("muon"):
                self._muon_step(group)
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            super().step()
        finally:
            self.param_groups = groups

    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:  # AdamW expects a `step` in every state that it loads
                state.update(step=torch.zeros((), device=weight.device), momentum=torch.zeros_like(weight))
            update = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            pair = (weight.T, update.T) if weight.shape[0] > weight.shape[1] else (weight, update)
            by_shape[pair[0].shape].append(pair)
        for shape, pairs in by_shape.items():
            steps = orthogonalise(torch.stack([update for _, update in pairs]))
            for (weight, _), step in zip(pairs, steps, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).add_(
                    step, alpha=-group["lr"] * 0.2 * shape[1] ** 0.5
                )


def muon_optimizer(model: PreTrainedModel, args: TrainingArguments, decayed: set[str]) -> MuonAdamW:
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    outside_blocks = {id(weight) for weight in (*tables, model.get_output_embeddings().weight)}
    groups: dict[tuple[bool, bool], list[Tensor]] = defaultdict(list)
    for name, weight in model.named_parameters():
        groups[weight.ndim == 2 and id(weight) not in outside_blocks, name in decayed].append(weight)
    return MuonAdamW(
        [
            {"params": weights, "muon": muon, "weight_decay": args.weight_decay if decay else 0.0}
            for (muon, decay), weights in groups.items()
        ],
        lr=args.learning_rate,
        betas=(args.adam_beta1, args.adam_beta2),
        eps=args.adam_epsilon,
        # Fused AdamW would take over fp16's loss scaling, which the Muon step does not know about.
        fused=not args.fp16,
    )

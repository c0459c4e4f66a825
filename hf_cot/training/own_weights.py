"""Weights that a method trains beside the model's, such as a projection or a score for each row."""

from typing import Any

import torch
import torch.distributed as dist
from transformers import TrainerCallback


class OwnWeightsCallback(TrainerCallback):
    """Does for them what DDP and Trainer do for the model's: averages the ranks' gradients, and clears them."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        for weight in self.module.parameters() if dist.is_initialized() else ():
            if weight.requires_grad:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                dist.all_reduce(weight.grad.div_(dist.get_world_size()))

    def on_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self.module.zero_grad()

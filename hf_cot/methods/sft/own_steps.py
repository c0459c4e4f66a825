"""Training without teacher forcing (Definition 3)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from hf_cot.models.fast.plans import IGNORED
from hf_cot.models.target_loss import logits_at, placed
from hf_cot.training.method_trainer import MethodTrainer


class OwnStepsTrainer(MethodTrainer):
    """Each bridge in the input is the one that the model itself decodes. The targets stay true."""

    @torch.no_grad()
    def _with_own_steps(self, input_ids: Tensor, targets: Tensor) -> Tensor:
        labelled = targets != IGNORED
        first, count = labelled.int().argmax(1, keepdim=True), labelled.sum(1, keepdim=True)
        position = torch.arange(input_ids.shape[1], device=input_ids.device)
        longest = (self.encoded_rows.lengths - self.encoded_rows.prompt_lengths).max()
        rest = {"use_cache": False, **placed(self.positions)}
        self.model.eval()
        for hop in range(longest - 2):  # all of a completion but the answer and the EOS
            before = position == (first + hop).clamp(max=len(position) - 1)
            own = logits_at(self.model, before, partial(self.model, input_ids, **rest)).argmax(-1, keepdim=True)
            input_ids = torch.where((position == first + hop + 1) & (hop < count - 2), own, input_ids)
        self.model.train()
        return input_ids

    def summed_loss(self, model: Any, input_ids: Tensor, targets: Tensor) -> Tensor:
        return super().summed_loss(model, self._with_own_steps(input_ids, targets), targets)

"""TRL's `dft` loss (dynamic fine-tuning, Wu et al.), for a model that is trained from scratch."""

from typing import Any

from torch import Tensor

from hf_cot.training.method_trainer import MethodTrainer


class DftTrainer(MethodTrainer):
    """Each token's loss is weighted by its probability, through which no gradient passes."""

    def summed_loss(self, model: Any, input_ids: Tensor, targets: Tensor) -> Tensor:
        losses = self.token_losses(model, input_ids, targets)
        return (losses * (-losses.detach()).exp()).sum()

"""A model's head on the cells of long rows, with no tensor of length x vocabulary."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_cot.models.fast.matmul import fast_matmul
from hf_cot.models.fast.plans import IGNORED
from hf_cot.models.long import linear_head
from hf_cot.models.long.stretches import in_stretches
from hf_cot.models.replacing import replacing
from hf_cot.models.token_scores import margins, token_losses


class PutOffHead:
    """A forward pass leaves the head's inputs here, and their logits are then made a stretch at a time."""

    def __init__(self, model: PreTrainedModel, any_logits: Callable[[], Tensor]) -> None:
        """`any_logits` calls the model on one token."""
        self.module, self.any_logits = model.get_output_embeddings(), any_logits
        self.project = self.module.forward

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Within it, the model gives the logits of only the first of the (1, cells, width) that its head is given."""

        def collect(states: Tensor) -> Tensor:
            self.states, self.first = states[0], self.project(states[:, :1])
            return self.first.clone()

        with replacing(self.module, "forward", collect):
            yield

    def _through_the_model(self, states: Tensor) -> Tensor:
        with replacing(self.module, "forward", lambda _: self.project(states)):
            return self.any_logits()

    def scores(self, first_logits: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's loss and margin, with 0 for no target. The model gave the `first_logits` while collecting."""
        # Some models scale or cap what their head gives.
        is_last = torch.equal(first_logits, self.first[0].float())
        head = self.project if is_last else self._through_the_model

        def stretch(states: Tensor, place: slice) -> tuple[Tensor, Tensor]:
            with fast_matmul():  # here, so that the backward pass repeats the same products
                logits = head(states[None])[0].float()
            return token_losses(logits, wanted[place]), margins(logits, wanted[place])

        if is_last and linear_head.supports(self.module, self.states):
            found = linear_head.LinearLosses.apply(self.states, self.module.weight, wanted.clamp(min=0))
        else:
            found = map(torch.cat, zip(*in_stretches(stretch, self.states, dim=0), strict=True))
        losses, below_top = (each.masked_fill(wanted == IGNORED, 0) for each in found)
        return losses, below_top

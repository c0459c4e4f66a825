"""A model's loss on a right-padded batch, computed inside its `forward`, which DDP, autocast and compile all wrap."""

from collections.abc import Callable
from functools import wraps
from types import MethodType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from hf_cot.models.plans import IGNORED, sparse_plan, static_plan

# From a model, a batch's ids, its plan, its positions and any embedded inputs, the summed loss.
PlannedLoss = Callable[..., Tensor]


def placed(input_ids: Tensor, positions: Tensor | None) -> dict[str, Tensor]:
    """With no mask, transformers takes a position that does not follow the one before for the start of another row."""
    return {} if positions is None else {"position_ids": positions, "attention_mask": torch.ones_like(input_ids)}


def logits_at(model: PreTrainedModel, where: Tensor, forward: Callable[[], Any]) -> Tensor:
    """(cells, vocabulary), for the cells of a batch where the mask holds. The head runs on no others."""
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][where][None]):
        return forward().logits[0].float()


@torch.no_grad()
def _is_random(model: PreTrainedModel) -> bool:
    """Whether training draws random numbers, as dropout does. Rows that begin alike then have other states."""
    was_training, ids = model.training, torch.zeros((1, 2), dtype=torch.long)
    with torch.random.fork_rng(devices=[]):
        before = torch.get_rng_state()
        type(model).forward(model.train(), ids, use_cache=False, **placed(ids, ids))
        model.train(was_training)
        return not torch.equal(before, torch.get_rng_state())


def accept_targets(
    model: PreTrainedModel, fast_loss: PlannedLoss | None, longest_completion: int | None = None
) -> None:
    """Make `model(input_ids, targets=...)` return the summed loss.

    With a `longest_completion`, every batch has the same shapes and none is read from the host, as CUDA graphs need.
    """
    stock = type(model).forward
    share = bool(fast_loss) and not longest_completion and not _is_random(model)

    @wraps(stock)
    def forward(
        self: PreTrainedModel,
        input_ids: Any = None,
        *args: Any,
        targets: Any = None,
        positions: Any = None,
        **kwargs: Any,
    ) -> Any:
        if targets is None:
            return stock(self, input_ids, *args, **kwargs)
        embedded = kwargs.get("inputs_embeds")
        if fast_loss:
            if longest_completion:
                plan = static_plan(targets, longest_completion)
            else:
                plan = sparse_plan(input_ids, targets, share, positions)
            return fast_loss(self, input_ids, plan, positions, *([] if embedded is None else [embedded]))
        # Padding is on the right, where causal attention never looks.
        inputs = {"input_ids": input_ids} if embedded is None else {"inputs_embeds": embedded}
        inputs |= {"use_cache": False, **placed(input_ids, positions)}
        if longest_completion:
            logits, wanted = stock(self, **inputs).logits.float().flatten(0, 1), targets.flatten()
        else:
            logits, wanted = (
                logits_at(self, targets != IGNORED, lambda: stock(self, **inputs)),
                targets[targets != IGNORED],
            )
        return F.cross_entropy(logits, wanted, ignore_index=IGNORED, reduction="sum")

    model.forward = MethodType(forward, model)

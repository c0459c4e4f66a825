"""What (cells, vocabulary) logits say of each cell's target. A cell without one gets 0."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hf_cot.models.fast.plans import IGNORED


def token_losses(logits: Tensor, wanted: Tensor) -> Tensor:
    return F.cross_entropy(logits, wanted, ignore_index=IGNORED, reduction="none")


@torch.no_grad()
def margins(logits: Tensor, wanted: Tensor) -> Tensor:
    """How far the target's logit is below the top one."""
    own = logits.gather(1, wanted.clamp(min=0)[:, None])[:, 0]
    return (logits.amax(1) - own).float().masked_fill(wanted == IGNORED, 0)

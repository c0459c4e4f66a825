"""Whether an adapter can teach a model to end its turn."""

from typing import Any

import torch

# Of a typical row's length. In SmolLM2-135M the end-of-turn token is 0.015 from an unused one, and 0.14 once tuned.
_UNTRAINED_DISTANCE = 0.05


@torch.no_grad()
def looks_untrained(model: Any, token: int) -> bool:
    """A model that never wrote a token does not stop at it, and its row of the head is like those of unused tokens."""
    ends = model.generation_config.eos_token_id
    if token not in (ends if isinstance(ends, list) else [ends]):
        return True
    head = model.get_output_embeddings().weight
    distances = torch.cat([(rows.float() - head[token].float()).norm(dim=1) for rows in head.split(4096)])
    distances[token] = head[token].float().norm()
    return bool(distances.min() < _UNTRAINED_DISTANCE * head.norm(dim=1).median())


def trains_head(model: Any) -> bool:
    return any(weight.requires_grad for weight in model.get_output_embeddings().parameters())

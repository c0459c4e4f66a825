"""Weight reuse (section 4): a GPT-2 that runs its blocks more than once.

A looped model is a stock GPT-2 with a block for each use, whose later blocks hold the parameters of the first ones.
So generation, the lens and patching see ordinary layers, and a checkpoint needs no custom code.
"""

from copy import deepcopy
from typing import Any

from torch import Tensor
from transformers import GPT2LMHeadModel


def share_blocks(model: GPT2LMHeadModel, distinct: int) -> None:
    """Give each block past the first `distinct` the parameters of the one that many below it."""
    blocks = model.transformer.h
    for index in range(distinct, len(blocks)):
        for name, weight in blocks[index - distinct].named_parameters():
            owner, _, attribute = name.rpartition(".")
            setattr(blocks[index].get_submodule(owner), attribute, weight)


def shares_blocks(model: Any) -> bool:
    if type(model) is not GPT2LMHeadModel:
        return False
    return len({id(block.ln_1.weight) for block in model.transformer.h}) < model.config.n_layer


def unshared_weights(model: GPT2LMHeadModel) -> dict[str, Tensor]:
    """A state dict in which each block has a copy of its own, as safetensors needs."""
    return {name: weight.clone() if ".h." in name else weight for name, weight in model.state_dict().items()}


def unrolled(model: GPT2LMHeadModel, distinct: int, loops: int) -> GPT2LMHeadModel:
    """A copy of a model that goes through its first `distinct` blocks so many times before its head."""
    config = deepcopy(model.config)
    config.n_layer = distinct * loops
    looped = GPT2LMHeadModel(config)
    looped.load_state_dict(model.state_dict(), strict=False)
    share_blocks(looped, distinct)
    return looped.to(model.device, model.dtype).eval()

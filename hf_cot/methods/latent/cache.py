"""A cache of keys and values that gradients pass through, also under activation checkpointing."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_layers import GradientCheckpointingLayer

from hf_cot.models.replacing import replacing
from hf_cot.models.runner import CACHE_NAMES


def _accepted(model: PreTrainedModel) -> Any:
    return inspect.signature(type(model).forward).parameters


def cache_name(model: PreTrainedModel) -> str:
    return next((name for name in CACHE_NAMES if name in _accepted(model)), "")


def has_plain_cache(model: PreTrainedModel) -> bool:
    """Whether it goes on from padded rows by their keys and values alone. A recurrent state is changed in place."""
    takes_one = cache_name(model) and "position_ids" in _accepted(model) and model._supports_attention_backend
    if not takes_one or not model._supports_default_dynamic_cache():
        return False
    layers = DynamicCache(config=model.config).layers
    return all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)


def _checkpointed(block: nn.Module, forward: Any, cache: DynamicCache, /, *args: Any, **kwargs: Any) -> Any:
    """A cache replaces its tensors and never changes them, so it can be put back for the block's second call."""
    before = [dict(vars(layer)) for layer in cache.layers]

    def from_that_cache(*args: Any) -> Any:
        for layer, state in zip(cache.layers, before, strict=True):
            vars(layer).update(state)
        with replacing(block, "gradient_checkpointing", False):
            return forward(*args, **kwargs)

    # In the reentrant kind, no gradient would pass through the cache.
    return checkpoint(from_that_cache, *args, use_reentrant=False)


@contextmanager
def checkpointing_with(cache: DynamicCache, model: PreTrainedModel) -> Iterator[None]:
    """Within it, blocks that are checkpointed still get the cache, which transformers would take from them."""
    is_training = model.training and torch.is_grad_enabled()
    with ExitStack() as stack:
        for module in model.modules() if is_training else ():
            if getattr(module, "gradient_checkpointing", False):
                stack.enter_context(replacing(module, "gradient_checkpointing", False))
                if isinstance(module, GradientCheckpointingLayer):
                    own = partial(_checkpointed, module, module.forward, cache)
                    stack.enter_context(replacing(module, "forward", own))
        yield

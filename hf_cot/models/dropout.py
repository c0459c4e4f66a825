"""Training without dropout, also where a model applies it as a function and not through a module."""

from typing import Any

import torch


def _rates(owner: Any, word: str) -> list[str]:
    return [name for name, value in vars(owner).items() if word in name and isinstance(value, float) and value > 0]


def _leave_training(module: Any, args: Any) -> None:
    module.was_training, module.training = module.training, False


def _return_to_training(module: Any, args: Any, output: Any) -> None:
    module.training = module.was_training


def switch_off_dropout(model: torch.nn.Module) -> None:
    """The model trains as the function that it generates with. `eval()` would turn off activation checkpointing too."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name in _rates(module, "drop"):  # such as `attention_dropout` and `layerdrop`
            setattr(module, name, 0.0)
        # These rates have to stay: the config is saved, and a router may read its jitter in evaluation too.
        if _rates(module, "jitter") or _rates(getattr(module, "config", module), "drop"):
            module.register_forward_pre_hook(_leave_training)
            module.register_forward_hook(_return_to_training, always_call=True)

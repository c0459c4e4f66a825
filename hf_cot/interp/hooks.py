"""Temporary changes to a live model. Each is a context manager that undoes itself, also after an exception."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from hf_cot.models.replacing import replacing

Edit = Callable[[Tensor], Tensor]


def state_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The residual state among a module's arguments."""
    return args[0] if args else kwargs.get("hidden_states")


def state_out(output: Any) -> Any:
    """The residual state in a module's output, which some families wrap in a tuple."""
    return output[0] if isinstance(output, tuple | list) and output else output


def with_state(output: Any, state: Tensor) -> Any:
    """A module's output with another state in it."""
    if isinstance(output, list):
        return [state, *output[1:]]
    return (state, *output[1:]) if isinstance(output, tuple) else state


def has_hooks(modules: Iterable[nn.Module]) -> bool:
    return any(module._forward_hooks or module._forward_pre_hooks for module in modules)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """No dropout and no gradients. Each module gets its own mode back, which `model.train()` would not do."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        # Not inference mode: a tensor that the model caches meanwhile could never be trained through.
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def editing_input(module: nn.Module, edit: Edit) -> Iterator[None]:
    """Pass the module's input through `edit`, before the user's own hooks see it."""

    def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        state = edit(state_in(args, kwargs))
        return ((state, *args[1:]), kwargs) if args else (args, {**kwargs, "hidden_states": state})

    with module.register_forward_pre_hook(hook, with_kwargs=True, prepend=True):
        yield


@contextmanager
def editing_output(module: nn.Module, edit: Edit) -> Iterator[None]:
    """Pass the module's output through `edit`, after the user's own hooks have had it."""
    with module.register_forward_hook(lambda _, __, output: with_state(output, edit(state_out(output)))):
        yield


@contextmanager
def wrapping_forward(module: nn.Module, wrapper: Callable[[Edit, Tensor], Tensor]) -> Iterator[None]:
    """Call `wrapper(forward, x)` in place of `forward(x)`. Hooks on the module see whole inputs and outputs."""
    forward = module.forward
    with replacing(module, "forward", lambda x: wrapper(forward, x)):
        yield


class _StandIn(nn.Module):
    """Takes a block's place and hands its input on, so that the block's hooks never see a made-up state."""

    def __init__(self, block: nn.Module, outputs: int) -> None:
        super().__init__()
        vars(self).update(_block=block, _outputs=outputs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._block, name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        state, outputs = state_in(args, kwargs), vars(self)["_outputs"]
        return (state, *[None] * (outputs - 1)) if outputs else state


@contextmanager
def skipping(blocks: nn.ModuleList, outputs: list[int], count: int) -> Iterator[None]:
    """Leave out the first `count` blocks. `outputs` is the length of each block's tuple, or 0 for a bare tensor."""
    originals = list(blocks)[:count]
    try:
        for index, block in enumerate(originals):
            blocks[index] = _StandIn(block, outputs[index])
        yield
    finally:
        for index, block in enumerate(originals):
            blocks[index] = block

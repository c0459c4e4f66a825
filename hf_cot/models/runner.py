"""The one way to change a model's forward pass: for latent positions, loops, coupled positions, or a training loss.

The weights are a stock model's. A file beside them names the method, and a model that hf_cot loads gets that method's
runner, so that evaluation and every analysis run it as it was trained.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from hf_cot.core.errors import require
from hf_cot.core.files import write_json
from hf_cot.store.layout import RUNNER, RUNNER_FORMAT_VERSION

# In a model's config: the name of the method whose runner it needs.
_CONFIG_KEY = "hf_cot_method"
# Likewise: the `task` and the `reasoning` that its coupled positions are of.
POSITIONS_KEY = "hf_cot_positions"
# transformers takes a cache under either name.
CACHE_NAMES = ("cache", "past_key_values")


def causal_model(model: Any) -> Any:
    """The transformers model beneath an adapter."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def has_cached_tokens(inputs: dict[str, Any]) -> bool:
    """Whether a call's `input_ids` go on from earlier ones."""
    caches = map(inputs.get, CACHE_NAMES)
    return any(cache is not None and cache.get_seq_length() for cache in caches)


class Runner:
    """Takes over a model's `forward`, and may add tokens to each prompt."""

    feeds_back: bool = False
    """Whether the last layer at one position makes the input at the next. Patching then repeats every pass."""

    is_feeding: bool = False
    """True during the passes that only make such inputs. Outside training, they have the shape of the last pass."""

    own_weights: nn.Module | None = None
    """Weights beside the model's that it needs. They are trained, saved and loaded with those."""

    needs_ids = True

    def __init__(self, method: str, model: Any, state: dict[str, Any]) -> None:
        """`state` is JSON. It is saved with the weights as it then stands, and given to the method's `runner`."""
        self.method, self.state, self.model = method, state, causal_model(model)
        self.take_over(self.model)
        self.model.hf_cot_runner = self
        setattr(self.model.config, _CONFIG_KEY, method)

    def take_over(self, module: nn.Module) -> None:
        self.stock_forward, self.is_on = module.forward, True
        # Under mixed precision, accelerate would take a bound method for the model's own and bind it to the model.
        module.forward = partial(self._forward)

    def asked(self, prompt: list[int]) -> list[int]:
        """What the model is given for a prompt's tokens."""
        return prompt

    def forward(self, input_ids: Tensor, **inputs: Any) -> Any:
        return self.stock_forward(input_ids=input_ids, **inputs)

    def _forward(
        self, input_ids: Any = None, *, attention_mask: Any = None, position_ids: Any = None, **inputs: Any
    ) -> Any:
        """`generate` passes a mask and positions only to a `forward` that names them."""
        named = {"attention_mask": attention_mask, "position_ids": position_ids}
        inputs = {name: value for name, value in (named | inputs).items() if value is not None}
        if not self.is_on:
            return self.stock_forward(input_ids=input_ids, **inputs)
        if self.needs_ids:
            require(input_ids is not None, f"A model of the {self.method} method needs `input_ids`. Pass them.")
        if self.own_weights:
            self.own_weights.to(self.model.device).train(self.model.training)
        return self.forward(input_ids, **inputs)

    def save(self, folder: Path) -> None:
        write_json(
            folder / RUNNER, {"format_version": RUNNER_FORMAT_VERSION, "method": self.method, "state": self.state}
        )


def has_runner(model: Any) -> bool:
    return hasattr(model, "hf_cot_runner")


def runner_of(model: Any) -> Runner | None:
    runner = model.hf_cot_runner if has_runner(model) else None
    config = getattr(model, "config", None)
    way = "coupled positions" if hasattr(config, POSITIONS_KEY) else None
    way = f"the {getattr(config, _CONFIG_KEY)} method" if hasattr(config, _CONFIG_KEY) else way
    require(
        runner or not way,
        f"This model was trained with {way}, and does not run that way as transformers loads it. "
        "Use the `model` of hf_cot.load_run.",
    )
    return runner


def as_asked(model: Any, prompts: list[list[int]]) -> list[list[int]]:
    """With whatever the model's method adds to a prompt."""
    runner = runner_of(model)
    return list(map(runner.asked, prompts)) if runner else prompts


@contextmanager
def without_runner(model: Any) -> Iterator[None]:
    """The model runs as a stock one."""
    runner = runner_of(model)
    if runner is None:
        yield
        return
    before, runner.is_on = runner.is_on, False
    try:
        yield
    finally:
        runner.is_on = before

"""Position coupling (Cho et al.): the task gives each token its position, and tokens that belong together share one.

The weights are a stock GPT-2's. Its config names the task, and a model that hf_cot loads works out `position_ids`
by itself in `forward` and `generate`, so that evaluation and every analysis run it as it was trained.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.registry import TASKS
from hf_cot.core.task import START, Reasoning, Task
from hf_cot.core.task_protocols import positioned
from hf_cot.models.runner import has_cached_tokens

# In a model's config: the `task` and the `reasoning` that its positions are of.
CONFIG_KEY = "hf_cot_positions"


def is_coupled(model: Any) -> bool:
    return hasattr(getattr(model, "config", None), CONFIG_KEY)


def task_positions(task: Task, prompt: Sequence[str], reasoning: Reasoning) -> list[int]:
    """What the task gives, checked."""
    if START not in prompt or prompt.index(START) != len(prompt) - 1:
        raise HfCotError(f"With coupled positions a prompt ends at its only {START}, unlike {' '.join(prompt)!r:.80}.")
    positions = list(positioned(task).positions(prompt, reasoning))
    if len(positions) < len(prompt) or not all(isinstance(each, int) and each >= 0 for each in positions):
        raise HfCotError(
            f"The `positions` of {task.name} must give a whole number, 0 or more, for each word of "
            f"{' '.join(prompt)!r:.80} and of its output. It gave {positions!r:.80}."
        )
    return positions


def fitted(positions: list[int], length: int) -> list[int]:
    return positions[:length] + positions[-1:] * (length - len(positions))


class _Placer:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        coupling = getattr(model.config, CONFIG_KEY)
        self.task, self.reasoning = TASKS.get(coupling["task"]), coupling["reasoning"]
        self.model, self.count, self.is_on = model, model.config.n_positions, True
        self.words = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        self.start = self.words.index(START)

    def of_row(self, ids: list[int]) -> list[int]:
        prompt = [self.words[token] for token in (ids[: ids.index(self.start) + 1] if self.start in ids else ids)]
        positions = task_positions(self.task, prompt, self.reasoning)
        if max(positions) >= self.count:
            raise HfCotError(
                f"{' '.join(prompt)!r:.80} needs {max(positions) + 1} coupled positions, and the model has "
                f"{self.count}. Ask smaller questions, or train with a larger --n_positions."
            )
        return fitted(positions, len(ids))

    def of_batch(self, ids: Tensor, mask: Tensor | None) -> Tensor:
        padding = [0] * len(ids) if mask is None else mask.int().argmax(1).tolist()
        rows = [[0] * pad + self.of_row(row[pad:]) for row, pad in zip(ids.tolist(), padding, strict=True)]
        return torch.tensor(rows, device=ids.device)

    def before_forward(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.is_on or kwargs.get("position_ids") is not None:
            return None
        ids, mask = args[0] if args else kwargs.get("input_ids"), kwargs.get("attention_mask")
        if ids is None or has_cached_tokens(kwargs):
            raise HfCotError("Coupled positions follow from a row's ids. Pass all of them, or pass `position_ids`.")
        # With no mask, transformers takes a position that does not follow the one before for the start of another row.
        mask = torch.ones_like(ids) if mask is None else mask
        return args, kwargs | {"position_ids": self.of_batch(ids, mask), "attention_mask": mask}

    def prepare_inputs_for_generation(self, input_ids: Tensor, **kwargs: Any) -> Any:
        positions = self.of_batch(input_ids, kwargs.get("attention_mask"))
        prepare = type(self.model).prepare_inputs_for_generation
        inputs = prepare(self.model, input_ids, **kwargs | {"position_ids": positions})
        if inputs.get("attention_mask") is None:
            inputs["attention_mask"] = torch.ones_like(input_ids)
        return inputs


def couple(model: Any, tokenizer: Any) -> None:
    """Make a model whose config has coupled positions place its tokens."""
    model.hf_cot_placer = placer = _Placer(model, tokenizer)
    model.prepare_inputs_for_generation = placer.prepare_inputs_for_generation
    model.base_model.register_forward_pre_hook(placer.before_forward, with_kwargs=True)


def _placer_of(model: Any) -> _Placer:
    require(
        hasattr(model, "hf_cot_placer"),
        "This model was trained with coupled positions, which it does not have as transformers loads it. "
        "Use the `model` of hf_cot.load_run.",
    )
    return model.hf_cot_placer


def check_placed(model: Any, prompts: list[list[int]]) -> None:
    """Refuse a prompt that has no coupled positions within the model's."""
    for ids in prompts if is_coupled(model) else ():
        _placer_of(model).of_row(ids)


@contextmanager
def uncoupled(model: Any) -> Iterator[None]:
    """Positions count up from 0, for token ids that are no prompt of the task."""
    if not is_coupled(model):
        yield
        return
    placer = _placer_of(model)
    before, placer.is_on = placer.is_on, False
    try:
        yield
    finally:
        placer.is_on = before

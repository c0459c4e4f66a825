"""Position coupling (Cho et al.): the task gives each token its position, and tokens that belong together share one.

The weights are a stock GPT-2's. Its config names the task, and a model that hf_cot loads works out `position_ids`
by itself in `forward` and `generate`, so that evaluation and every analysis run it as it was trained.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hf_cot.core.errors import HfCotError
from hf_cot.models.runner import POSITIONS_KEY, Runner, has_cached_tokens
from hf_cot.models.target_loss import placed
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import START, Reasoning, Task
from hf_cot.plugins.task_protocols import positioned


def is_coupled(model: Any) -> bool:
    return hasattr(getattr(model, "config", None), POSITIONS_KEY)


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


class CoupledRunner(Runner):
    """Gives each token of a model whose config has coupled positions its place, unless the caller does."""

    needs_ids = False

    def __init__(self, model: Any, tokenizer: Any) -> None:
        coupling = getattr(model.config, POSITIONS_KEY)
        self.task, self.reasoning = TASKS.get(coupling["task"]), coupling["reasoning"]
        self.model = model
        self.take_over(model.base_model)
        model.hf_cot_runner, model.prepare_inputs_for_generation = self, self.prepare_inputs_for_generation
        self.read_sizes(tokenizer)

    def read_sizes(self, tokenizer: Any) -> None:
        """Take the words and the number of positions as they are now. A model that has grown calls it again."""
        self.count = self.model.config.n_positions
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

    def asked(self, prompt: list[int]) -> list[int]:
        self.of_row(prompt)  # refuses one that has no positions within the model's
        return prompt

    def save(self, folder: Path) -> None:
        """The model's config has it all."""

    def forward(self, input_ids: Tensor, **inputs: Any) -> Any:
        if "position_ids" not in inputs:
            if input_ids is None or has_cached_tokens(inputs):
                raise HfCotError("Coupled positions follow from a row's ids. Pass all of them, or pass `position_ids`.")
            inputs = placed(self.of_batch(input_ids, inputs.get("attention_mask"))) | inputs
        return self.stock_forward(input_ids=input_ids, **inputs)

    def prepare_inputs_for_generation(self, input_ids: Tensor, **kwargs: Any) -> Any:
        positions = self.of_batch(input_ids, kwargs.get("attention_mask"))
        prepare = type(self.model).prepare_inputs_for_generation
        inputs = prepare(self.model, input_ids, **kwargs | {"position_ids": positions})
        if inputs.get("attention_mask") is None:
            inputs["attention_mask"] = torch.ones_like(input_ids)
        return inputs

"""Training rows as token ids: one at a time for a method to change, and in flat arrays to cut batches from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from hf_cot.models.coupled import fitted, task_positions
from hf_cot.models.fast.plans import IGNORED
from hf_cot.plugins.task import Reasoning, Task


class Example(NamedTuple):
    prompt: list[int]
    completion: list[int]
    """The tokens that the loss is on, the end token last."""
    is_fact: bool = False


@dataclass(frozen=True)
class Examples:
    """Nothing is padded, so one long row costs only its own tokens."""

    tokens: np.ndarray
    """Each example's prompt and completion, one example after another."""

    lengths: np.ndarray
    prompt_lengths: np.ndarray
    facts: np.ndarray
    positions: np.ndarray | None = None
    """That of each token, where positions are coupled."""

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Examples":
        rows = [example.prompt + example.completion for example in examples]
        return cls(
            np.fromiter(chain.from_iterable(rows), np.int32),
            np.fromiter(map(len, rows), int),
            np.fromiter((len(example.prompt) for example in examples), int),
            np.fromiter((example.is_fact for example in examples), bool),
        )

    @classmethod
    def joined(cls, parts: Iterable["Examples"]) -> "Examples":
        columns = ((part.tokens, part.lengths, part.prompt_lengths, part.facts) for part in parts)
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def width(self) -> int:
        """The most tokens that the model reads in one. The last token is a target only."""
        return int(self.lengths.max(initial=1)) - 1

    @property
    def positions_needed(self) -> int:
        return self.width if self.positions is None else int(self.positions.max()) + 1

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Example:
        ids, cut = self.tokens[self.starts[index] :][: self.lengths[index]].tolist(), self.prompt_lengths[index]
        return Example(ids[:cut], ids[cut:], bool(self.facts[index]))

    def __iter__(self) -> Iterator[Example]:
        return map(self.__getitem__, range(len(self)))

    def coupled(self, task: Task, reasoning: Reasoning, tokenizer: Any) -> "Examples":
        """With the positions that the task gives. The last token is never read, so it has 0."""
        words = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))

        def placed(example: Example) -> list[int]:
            positions = task_positions(task, [words[token] for token in example.prompt], reasoning)
            return [*fitted(positions, len(example.prompt) + len(example.completion) - 1), 0]

        return replace(self, positions=np.fromiter(chain.from_iterable(map(placed, self)), np.int32))

    def padded(self, rows: np.ndarray, width: int, pad: int) -> dict[str, np.ndarray]:
        """Some of them as `input_ids`, `targets` and any `position_ids`, each (rows, width) and padded on the right."""
        column = np.arange(width)
        is_read = column < self.lengths[rows, None] - 1
        cells = np.where(is_read, self.starts[rows, None] + column, 0)
        is_target = is_read & (column >= self.prompt_lengths[rows, None] - 1)
        batch = {
            "input_ids": np.where(is_read, self.tokens[cells], pad),
            "targets": np.where(is_target, self.tokens[cells + 1], IGNORED),
        }
        batch |= {} if self.positions is None else {"position_ids": np.where(is_read, self.positions[cells], 0)}
        return {name: values.astype(np.int64) for name, values in batch.items()}

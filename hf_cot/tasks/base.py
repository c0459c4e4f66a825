"""The chain schema, and what a task has to say about its chains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from random import Random
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from hf_cot.errors import HfCotError

Chain = Mapping[str, Any]
Reasoning = Literal["cot", "direct"]
NoiseTarget = Literal["steps", "answer", "both"]
Corrupter = Callable[[Chain, Random], tuple[list[str], str]]
# The style in which `write` gives a user's message and the reply, and the model's chat template does the rest.
CHAT = "chat"
# How chains become training rows. A run keeps the version that it began with, so that it resumes on the same rows and
# is asked as it was trained. docs/training.md lists what version 1 does otherwise.
ROW_VERSION = 2

# The paper's (X, C, Y). A task may add columns, but none called `text`: SFTTrainer would drop the EOS.
CHAIN_SCHEMA = pa.schema(
    {
        "task": pa.string(),
        "style": pa.string(),
        "question": pa.string(),
        "steps": pa.list_(pa.string()),
        "answer": pa.string(),
        "clean_steps": pa.list_(pa.string()),
        "clean_answer": pa.string(),
    }
)


class Reading(NamedTuple):
    """What a model's output says. `answer` is None when it gives none."""

    steps: list[str]
    answer: str | None


class Task(ABC):
    """How one kind of chain is written, read back, judged and corrupted."""

    name: str
    """The value of the `task` column."""

    styles: tuple[str, ...]
    """The task's ways of writing a chain."""

    exact_steps: bool = False
    """Whether each step has one right value, so that whole chains and single hops can be scored."""

    answer_verdicts: tuple[str, ...] = ()
    """The `verdicts` that judge the final answer, and so are false for an output that was cut off."""

    whole_output_verdicts: tuple[str, ...] = ()
    """The `verdicts` that also read a model's thinking. Everything else is given only the reply after it."""

    @abstractmethod
    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        """The prompt and the completion. They are joined with no separator."""

    @abstractmethod
    def read(self, output: str, style: str) -> Reading:
        """The steps and the answer in the text that a model generated after the prompt."""

    def same_answer(self, answer: str, gold: str) -> bool:
        return answer == gold

    def is_right(self, answer: str, row: Chain) -> bool:
        """For a task whose rows say more about what counts as right, such as aliases or a matcher."""
        return self.same_answer(answer, row["answer"])

    def verdicts(self, output: str, row: Chain, reasoning: Reasoning, style: str) -> dict[str, bool]:
        """Further judgements of an output by name. Each is reported as `eval_<split>_<name>_accuracy`.

        One named `chain` says whether the whole chain is right, in place of a comparison of the steps.
        """
        return {}

    def has_answered(self, output: str) -> bool:
        """Whether generation may stop here without an EOS. Asked whenever the model ends a line."""
        return False

    def max_new_tokens(self, row: Chain) -> int:
        """How long an output may grow before it counts as cut off."""
        return 512

    def symbols(self, train: pa.Table, style: str) -> list[str]:
        """The words that must be one token each. Empty for ordinary text."""
        return []

    def is_fact(self, row: Chain) -> bool:
        """Whether the row is one of the facts that chains are made of. Facts get a fixed share of each batch."""
        return False

    def in_first_release(self) -> "Task":
        """The task as it wrote the rows of runs that have row version 1."""
        return self

    def can_corrupt(self, step: str) -> bool:
        """Whether the noise ratio applies to this step."""
        return True

    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        """A function from a training row to its steps and answer after noise."""
        raise HfCotError(f"The {self.name} task has no noise. Leave the noise ratio at 0.")

"""What every task says about its chains. `task_protocols` has what only some can do."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from random import Random
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hf_cot.core.errors import HfCotError, require
from hf_cot.plugins.plugin import Plugin

if TYPE_CHECKING:
    import pyarrow as pa

Chain = Mapping[str, Any]
Reasoning = Literal["cot", "direct"]
StepsIn = Literal["thinking", "reply"]
NoiseTarget = Literal["steps", "answer", "both"]
Corrupter = Callable[[Chain, Random], tuple[list[str], str]]
# The style in which `write` gives a user's message and the reply, and the model's chat template does the rest.
CHAT = "chat"
# The style in which each token has the position that the task's `positions` gives it, and not its place in the row.
COUPLED = "coupled"
# Ends the prompt in that style.
START = "<start>"
HOP = "hop"
# Written in place of a step or an answer, it shows what a task writes around them.
MARK = "\ue000"

_SPLITS = {
    "train": "what the model is trained on",
    "train_sample": "a sample of the training rows, noise included",
    "test": "the test questions",
}


class Reading(NamedTuple):
    """What a model's output says. `answer` is None when it gives none."""

    steps: list[str]
    answer: str | None


class Task(Plugin):
    """How one kind of chain is built, written, read back and judged. Only `write` and `read` are needed."""

    name: str
    """The value of the `task` column."""

    styles: tuple[str, ...]
    """The task's ways of writing a chain."""

    exact_steps: bool = False
    """Whether each step has one right value, so that whole chains and single hops can be scored.

    It is false for any task that has `check_steps`.
    """

    has_steps: bool = True
    """Whether `build` gives chains. If not, its rows serve evaluation, direct training and the reward methods."""

    has_prose_steps: bool = False
    """Whether its steps are free text. Then each sentence of a model's thinking is a step.

    Otherwise `read` finds the steps, in the thinking and the reply as one text.
    """

    answer_verdicts: tuple[str, ...] = ()
    """The `verdicts` that judge the final answer, and so are false for an output that was cut off."""

    whole_output_verdicts: tuple[str, ...] = ()
    """The `verdicts` that read all of an output, with the markers of its thinking."""

    generated: bool = True
    """Whether `build` draws its rows at random. Then it takes a seed and a style, and a lost dataset is built again."""

    demo_settings: Mapping[str, Any] | None = None
    """Those of the dataset that a run gets if it names none. One built-in task has them."""

    command: str = ""
    """The word after `hf-cot data`, if that is not its name."""

    size_unit: str = HOP
    """What a size counts, in lower-case letters. It names the scores of each size, as in `test_ood_20digit`."""

    scratch_style: str | None = None
    """The style in which a model learns its datasets from scratch, where their own is for a pretrained model."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hasattr(cls, "check_steps"):
            cls.exact_steps = False

    def build(self, settings: Any, rng: Random) -> Any:
        """For each split, its rows: mappings with `question`, `steps`, `answer` and any further columns."""
        raise HfCotError(f"The {self.name} task cannot build a dataset. Give it a `build` method.")

    def checked(self, row: Chain) -> Chain:
        """A row that `build` gave, as it is to be stored. Raises an HfCotError for one that the task cannot write."""
        return row

    @abstractmethod
    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        """The prompt and the completion. They are joined with no separator.

        Where a run skips or reverses steps, the row has those to write, and `step_places` the index that each had.
        """

    @abstractmethod
    def read(self, output: str, style: str) -> Reading:
        """The steps and the answer in the text that a model generated after the prompt."""

    def same_answer(self, answer: str, gold: str) -> bool:
        return answer == gold

    def is_right(self, answer: str, row: Chain) -> bool:
        """For a task whose rows say more about what counts as right, such as aliases or a matcher."""
        return self.same_answer(answer, row["answer"])

    def agree(self, one: str, other: str, row: Chain) -> bool:
        """Whether two answers that `read_chain` gave to a row are the same, right or wrong."""
        return one == other or self.same_answer(one, other)

    def verdicts(self, output: str, row: Chain, reasoning: Reasoning, style: str) -> Mapping[str, bool | float]:
        """Further judgements of an output by name. Each is reported as `eval_<split>_<name>_accuracy`.

        A number is a measure of its own, `eval_<split>_<name>_mean`. Every output must get the same names.
        One named `chain` says whether the whole chain is right, in place of a comparison of the steps.
        """
        return {}

    def has_answered(self, output: str) -> bool:
        """Whether generation may stop here without an EOS. Asked whenever the model ends a line."""
        return False

    def is_settled(self, output: str) -> bool:
        """Whether the answer stands even though the token limit cut the output here."""
        return False

    def max_new_tokens(self, row: Chain) -> int:
        """How long an output may grow before it counts as cut off. It is raised if the dataset's chains need more."""
        return 512

    def symbols(self, train: pa.Table, style: str) -> list[str]:
        """The words that must be one token each. Empty for ordinary text."""
        return []

    def read_chain(self, output: str, row: Chain, style: str) -> Reading:
        """`read`, for a task that needs the row to tell an output's steps from its answer."""
        return self.read(output, style)

    def in_style(self, style: str) -> Task:
        """Itself, unless another task writes, reads and judges its rows in this style."""
        return self

    def is_fact(self, row: Chain) -> bool:
        """Whether the row is one of the facts that chains are made of. Facts get a fixed share of each batch.

        A split of facts measures recall, so its rows are scored although they were trained.
        """
        return False

    def row_for(self, question: str) -> Chain:
        """A row from which `write` can make the prompt of a question that is in no dataset."""
        return {"question": question, "steps": [], "answer": ""}

    def shown(self, text: str, style: str | None) -> str:
        """An output in a style or, with None, a question, as a reader should see it."""
        return text.strip()

    def step_values(self, train: pa.Table) -> list[str]:
        """What a step can be, in an order that does not depend on that of the rows."""
        rows = train.select(["steps", "clean_steps"]).to_pylist()
        return sorted({step for row in rows for step in row["clean_steps"] or row["steps"]})

    def describe_split(self, split: str, settings: Mapping[str, Any]) -> str:
        """For a dataset's card, from the recorded settings."""
        return _SPLITS.get(split, "further tests")


def check_style(task: Task, style: str) -> str:
    require(style in task.styles, f"The {task.name} task has no style {style!r}. Use one of: {', '.join(task.styles)}.")
    return style

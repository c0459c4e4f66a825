"""What a task has to say about its chains."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.plugin import Plugin

if TYPE_CHECKING:
    import pyarrow as pa

Chain = Mapping[str, Any]
Reasoning = Literal["cot", "direct"]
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
# How chains become training rows. A run keeps the version that it began with, so that it resumes on the same rows and
# is asked as it was trained. docs/reference/training.md lists what version 1 does otherwise.
ROW_VERSION = 2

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
    """How one kind of chain is built, written, read back, judged and corrupted. Only `write` and `read` are needed."""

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

    generated: bool = True
    """Whether `build` draws its rows at random. Then it takes a seed and a style, and a lost dataset is built again."""

    graph_styles: tuple[str, ...] = ()
    """The styles in which `graph_tokens` gives each entity and relation one token."""

    demo_settings: Mapping[str, Any] | None = None
    """Those of the dataset that a run gets if it names none. One built-in task has them."""

    command: str = ""
    """The word after `hf-cot data`, if that is not its name."""

    size_unit: str = HOP
    """What `size` counts, in lower-case letters. It names the scores of each size, as in `test_ood_20digit`."""

    scratch_style: str | None = None
    """The style in which a model learns its datasets from scratch, where their own is for a pretrained model."""

    def build(self, settings: Any, rng: Random) -> Any:
        """For each split, its rows: mappings with `question`, `steps`, `answer` and any further columns."""
        raise HfCotError(f"The {self.name} task cannot build a dataset. Give it a `build` method.")

    def build_in(self, folder: Any, settings: Any, rng: Random) -> Any:
        """`build`, for a task that keeps hidden files in the dataset's folder, so that a long build can resume."""
        return self.build(settings, rng)

    def checked(self, row: Chain) -> Chain:
        """A row that `build` gave, as it is to be stored. Raises an HfCotError for one that the task cannot write."""
        return row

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

    def positions(self, prompt: Sequence[str], reasoning: Reasoning) -> list[int]:
        """For the style `coupled`: from 0 up, the position of each word of a prompt, and then of each of its output.

        The prompt's last word is `<start>`. An output that runs on stays at the last position. Training moves a row's
        positions by a random amount, except for 0. A run's card quotes the docstring of this method as the rule.
        """
        raise HfCotError(f"The {self.name} task has the style {COUPLED}, but no `positions` method. Give it one.")

    def shuffles_positions(self, row: Chain, reasoning: Reasoning) -> bool:
        """Whether a model needs to know only which tokens share a position, and not which position comes next.

        Training then renames a row's positions at random, so that nothing in them tells how long the row is.
        It is asked of the last training row.
        """
        return False

    def size(self, row: Chain) -> int:
        """How large a question is, in `size_unit`s."""
        return len(row["steps"]) + 1

    def shortcuts(self, train: pa.Table) -> Mapping[str, Callable[[Chain], str]]:
        """By name, cheap rules that guess a row's answer without its chain. The commonest answer is always tried."""
        return {}

    def answer_after(self, train: pa.Table) -> Callable[[Chain, Sequence[str]], str | None]:
        """A function from a row and its first steps, right or wrong, to the answer that follows from those steps.

        It gives None where none does, or where the task cannot say.
        """
        return lambda row, steps: None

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

    def inner_questions(self, train: pa.Table) -> Iterable[str]:
        """The smaller questions that the training chains answer on their way. They count as trained."""
        return ()

    def in_first_release(self) -> Task:
        """The task as it wrote the rows of runs that have row version 1."""
        return self

    def can_corrupt(self, step: str) -> bool:
        """Whether the noise ratio applies to this step."""
        return True

    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        """A function from a training row to its steps and answer after noise."""
        raise HfCotError(f"The {self.name} task has no noise. Leave the noise ratio at 0.")

    def row_for(self, question: str) -> Chain:
        """A row from which `write` can make the prompt of a question that is in no dataset."""
        return {"question": question, "steps": [], "answer": ""}

    def shown(self, text: str, style: str | None) -> str:
        """An output in a style or, with None, a question, as a reader should see it."""
        return text.strip()

    def sub_question(self, row: Chain, head: str | None, start: int, hops: int) -> Chain:
        """So many hops of a question from index `start`, asked of what the model wrote for the hop before."""
        raise NotImplementedError

    def step_values(self, train: pa.Table) -> list[str]:
        """What a step can be, in an order that does not depend on that of the rows."""
        rows = train.select(["steps", "clean_steps"]).to_pylist()
        return sorted({step for row in rows for step in row["clean_steps"] or row["steps"]})

    def graph_tokens(self, data: Any, tokenizer: Any, reasoning: Reasoning, style: str) -> Any:
        """For chains that walk a graph, its `GraphTokens`. Donors then come from the graph, not from other rows."""
        return None

    def describe_split(self, split: str, settings: Mapping[str, Any]) -> str:
        """For a dataset's card, from the recorded settings."""
        return _SPLITS.get(split, "further tests")

    def card_note(self, settings: Mapping[str, Any]) -> str | None:
        """A paragraph for a dataset's card."""
        return None

    def commands(self) -> Iterable[Callable[..., None]]:
        """Further `hf-cot` commands, as typer takes them."""
        return ()


def check_style(task: Task, style: str) -> str:
    require(style in task.styles, f"The {task.name} task has no style {style!r}. Use one of: {', '.join(task.styles)}.")
    return style

"""What only some tasks can do. A task has a protocol by having its member, and need not inherit from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from hf_cot.core.errors import HfCotError
from hf_cot.plugins.task import COUPLED, Chain, Corrupter, NoiseTarget, Reasoning, Task

if TYPE_CHECKING:
    import pyarrow as pa


@runtime_checkable
class Noisy(Protocol):
    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        """A function from a training row to its steps and answer after noise."""


@runtime_checkable
class PartlyNoisy(Protocol):
    def can_corrupt(self, step: str) -> bool:
        """Whether the noise ratio applies to this step. By default it applies to all."""


@runtime_checkable
class CarriesNoise(Protocol):
    def carried_corrupters(
        self, splits: Mapping[str, pa.Table], ratio: float, target: NoiseTarget, seed: int
    ) -> Mapping[str, Corrupter]:
        """For `noise_carried`: the corrupter of `train`, and of each test that its wrong steps are carried into."""


@runtime_checkable
class Positioned(Protocol):
    def positions(self, prompt: Sequence[str], reasoning: Reasoning) -> list[int]:
        """For the style `coupled`: from 0 up, the position of each word of a prompt, and then of each of its output.

        The prompt's last word is `<start>`. An output that runs on stays at the last position. Training moves a row's
        positions by a random amount, except for 0. A run's card quotes the docstring of this method as the rule.
        """


@runtime_checkable
class ShufflesPositions(Protocol):
    def shuffles_positions(self, row: Chain, reasoning: Reasoning) -> bool:
        """Whether a model needs to know only which tokens share a position, and not which position comes next.

        Training then renames a row's positions at random, so that nothing in them tells how long the row is.
        It is asked of the last training row.
        """


@runtime_checkable
class HasSizes(Protocol):
    def size(self, row: Chain) -> int:
        """How large a question is, in `size_unit`s. By default, one more than its number of steps."""


@runtime_checkable
class HasSeveralSizes(Protocol):
    def sizes(self, row: Chain) -> Mapping[str, int]:
        """By unit, how large a question is in each way that it can be, as in `{"operation": 4, "distractor": 2}`.

        Each size and each pair of them is scored, and a report draws a map. Analyses go by the first.
        """


@runtime_checkable
class ChecksSteps(Protocol):
    def check_steps(self, row: Chain, steps: Sequence[str]) -> list[str | None]:
        """For each step that a model wrote, and then for the chain's end, the kind of its fault, or None if valid.

        It takes the place of a comparison with the row's steps, for a task whose chains can be right in many ways.
        A step may be any text. Its fault must not depend on the steps after it.
        """


@runtime_checkable
class NamesFaults(Protocol):
    step_faults: tuple[str, ...]
    """Every kind of fault that `check_steps` gives, such as `wrong value`. Each then has a score."""


@runtime_checkable
class EditsSteps(Protocol):
    def edited_steps(self, row: Chain, step: str) -> Sequence[str]:
        """For `faithfulness`: a model's step with each other value that it could have. Empty if it is not to be edited.

        By default, a step becomes one of another training chain, and free text has its last number changed.
        """


@runtime_checkable
class HoldsOutKinds(Protocol):
    def trained_kinds(self, train: pa.Table) -> Iterable[str]:
        """Names for what makes a question ID, such as the trained compositions. By default, that is a dataset's facts.

        The ID and OOD of a dataset with other kinds are not those of a run, and are scored under other names.
        """


@runtime_checkable
class HasShortcuts(Protocol):
    def shortcuts(self, train: pa.Table) -> Mapping[str, Callable[[Chain], str]]:
        """By name, cheap rules that guess a row's answer without its chain. The commonest answer is always tried."""


@runtime_checkable
class FollowsSteps(Protocol):
    def answer_after(self, train: pa.Table) -> Callable[[Chain, Sequence[str]], str | None]:
        """A function from a row and its first steps, right or wrong, to the answer that follows from those steps.

        It gives None where none does, or where the task cannot say.
        """


@runtime_checkable
class HasInnerQuestions(Protocol):
    def inner_questions(self, train: pa.Table) -> Iterable[str]:
        """The smaller questions that the training chains answer on their way. They count as trained."""


@runtime_checkable
class HasClaims(Protocol):
    def claims(self, question: str, steps: Sequence[str]) -> list[list[tuple[int, int]]]:
        """For each step as it is written, the start and end of each stretch that is right or wrong, such as a result.

        The rest is wording, which a model may find unlikely in a right step too.
        """


@runtime_checkable
class AskedInParts(Protocol):
    def sub_question(self, row: Chain, head: str | None, start: int, hops: int) -> Chain:
        """So many hops of a question from index `start`, asked of what the model wrote for the hop before."""


@runtime_checkable
class WalksGraph(Protocol):
    def graph_tokens(self, data: Any, tokenizer: Any, reasoning: Reasoning, style: str) -> Any:
        """For chains that walk a graph, its `GraphTokens`. Donors then come from the graph, not from other rows."""


@runtime_checkable
class HasGraphStyles(Protocol):
    graph_styles: tuple[str, ...]
    """The styles in which `graph_tokens` gives each entity and relation one token."""


@runtime_checkable
class HasPieces(Protocol):
    def prompt_pieces(self, row: Chain, style: str) -> Sequence[str]:
        """For `circuit`, with the next two: the texts in the prompt that a donor changes, in their order there."""

    def piece_roles(self, row: Chain, steps: Sequence[str], at: int) -> tuple[str, Sequence[str]]:
        """The kind of step `at` of a valid chain, and the role that each piece, and then each earlier step, has for it.

        The answer is the step after the last. Steps of one kind are traced together, and so are pieces of one role.
        """

    def donor(self, row: Chain, steps: Sequence[str], rng: Random) -> tuple[Chain, Sequence[str]]:
        """The row with every piece changed to another of its type, and the steps with every one changed likewise.

        The pieces of one role are taken from it and the others stay, so any such mix must be well formed.
        """


@runtime_checkable
class BuildsInFolder(Protocol):
    def build_in(self, folder: Any, settings: Any, rng: Random) -> Any:
        """`build`, for a task that keeps hidden files in the dataset's folder, so that a long build can resume."""


@runtime_checkable
class HasCardNote(Protocol):
    def card_note(self, settings: Mapping[str, Any]) -> str | None:
        """A paragraph for a dataset's card."""


@runtime_checkable
class JudgesFiles(Protocol):
    def judge_file(self, source: str, columns: Mapping[str, str]) -> tuple[list[dict[str, Any]], list[str]]:
        """For `compare`: the rows of a file of outputs that another program saved, and warnings about them.

        A row has its `place` in words, `question`, `answer`, `correct` and `verdicts`. `columns` has those of
        `output_column`, `answer_column` and `prompt_column` that were given.
        """


@runtime_checkable
class FindsGold(Protocol):
    def gold_answer(self, place: str, row: Mapping[str, Any], reference: str, is_prediction: bool) -> str | None:
        """For a row of a file of outputs: the answer in `reference`, its answer column, which may hold a solution.

        None leaves the row out. By default the column is taken as it is. `is_prediction` says that hf_cot saved it.
        """


@runtime_checkable
class HasCommands(Protocol):
    def commands(self) -> Iterable[Callable[..., None]]:
        """Further `hf-cot` commands, as typer takes them."""


def noisy(task: Task) -> Noisy:
    if not isinstance(task, Noisy):
        raise HfCotError(f"The {task.name} task has no noise. Leave the noise ratio at 0.")
    return task


def carrying_noise(task: Task) -> CarriesNoise:
    if not isinstance(task, CarriesNoise):
        raise HfCotError(f"The {task.name} task has no carried noise. Leave out `noise_carried`.")
    if isinstance(task, ChecksSteps):
        raise HfCotError(
            f"Carried noise is judged against corrupted steps, and the {task.name} task checks its steps in place of "
            "comparing them. Leave out `noise_carried`."
        )
    return task


def positioned(task: Task) -> Positioned:
    if not isinstance(task, Positioned):
        raise HfCotError(f"The {task.name} task has the style {COUPLED}, but no `positions` method. Give it one.")
    return task


def shuffles_positions(task: Task, row: Chain, reasoning: Reasoning) -> bool:
    return isinstance(task, ShufflesPositions) and task.shuffles_positions(row, reasoning)


def noise_rule(task: Task) -> Callable[[str], bool]:
    """From a step to whether noise applies to it."""
    return task.can_corrupt if isinstance(task, PartlyNoisy) else lambda step: True


def judges_steps(task: Task) -> bool:
    """Whether a step can be told right or wrong, by a comparison or by a check."""
    return task.exact_steps or isinstance(task, ChecksSteps)


def has_parts(task: Task) -> bool:
    """Whether its questions can be asked in parts. Each starts from the first step, which a check leaves open."""
    return isinstance(task, AskedInParts) and not isinstance(task, ChecksSteps)


def has_sizes(task: Task) -> bool:
    """Whether its questions are scored by size. The number of steps is no size of free text."""
    return judges_steps(task) or isinstance(task, HasSizes | HasSeveralSizes)


def size_rule(task: Task) -> Callable[[Chain], int]:
    """From a row to its size or, if it has several, the first."""
    if isinstance(task, HasSeveralSizes):
        return lambda row: next(iter(task.sizes(row).values()))
    return task.size if isinstance(task, HasSizes) else lambda row: len(row["steps"]) + 1

"""Which of a source's columns hold the question, the steps and the answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product, takewhile
from string import ascii_lowercase
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data import column_names as names
from hf_cot.data.cells import as_list, cell, column_key, has_column
from hf_cot.data.sameness import ORIGINAL

_NUMBERS = [str(number) for number in range(27)]


@dataclass(frozen=True)
class Wanted:
    """The columns that a user has named, and how a command reads the others."""

    question: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    answer: str | None = None
    ignored: tuple[str, ...] = ()
    other: tuple[str, ...] = ()
    """Those that the command reads for itself."""

    prefers_messages: bool = True
    """Whether a conversation is read where a row also has a column of questions."""

    gap: str = "\n"
    """What stands between the parts of a question."""

    rename: str = "name it with --question-column, --steps-column or --answer-column"
    """How a column of an unusual name gets read."""


@dataclass(frozen=True)
class Columns:
    """A name may be a dotted path. Several columns in one place are joined."""

    question: tuple[str, ...]
    steps: tuple[str, ...]
    answer: str | None
    messages: str | None
    before: tuple[str, ...]
    after: tuple[str, ...]
    """These two hold what the question is about, such as its context."""

    choices: tuple[str, ...]
    """One column of lists, or a column for each choice."""

    original: str | None
    answer_is_listed: bool
    """Every answer is a list of one, so the text `['2']` stands for 2."""

    @property
    def of_question(self) -> list[str]:
        return [name for name in (*self.before, *self.question, self.messages, *self.after, *self.choices) if name]

    @property
    def used(self) -> list[str]:
        return [name for name in (*self.of_question, *self.steps, self.answer, self.original) if name]

    def __str__(self) -> str:
        question, steps = "` and `".join(self.of_question), "` and `".join(filter(None, (*self.steps, self.messages)))
        return f"questions are in `{question}`, steps in `{steps or self.answer}`, answers in `{self.answer or steps}`"


def _choice_columns(free: dict[str, str]) -> tuple[str, ...]:
    """Columns such as `A` and `B`, or `option_1` and `option_2`."""
    joined = {key.replace("_", ""): name for key, name in free.items()}
    lettered = product((*names.ONE_CHOICE, *names.ONE_LETTERED_CHOICE), [ascii_lowercase])
    for prefix, labels in (*lettered, *product(names.ONE_CHOICE, (_NUMBERS, _NUMBERS[1:]))):
        found = tuple(joined[key] for key in takewhile(joined.__contains__, (prefix + label for label in labels)))
        if len(found) > 1 and found != ("a", "b"):  # those are as likely the two numbers of a sum
            return found
    return ()


def _holds_working(rows: list[dict[str, Any]], column: str, answer: str) -> bool:
    return any(len(str(cell(row, column) or "").split()) > len(str(cell(row, answer)).split()) + 2 for row in rows)


def find_columns(source: str, rows: list[dict[str, Any]], wanted: Wanted, lenient: bool = False) -> Columns:
    """The named columns, and the usual ones for the rest. With `lenient`, also for named ones that are absent."""
    keys = {column_key(name): name for row in rows for name in row}
    has = f"It has {', '.join(keys.values())!r:.300}"

    def spelt(name: str) -> str | None:
        is_path = "." in name and any(has_column(row, name) for row in rows)
        return keys.get(column_key(name)) or (name if is_path else None)

    def given(flag: str, named: tuple[str, ...]) -> tuple[str, ...]:
        absent = [name for name in named if not spelt(name)]
        require(lenient or not absent, f"{source} has no column {''.join(absent[:1])!r}. {has}. Fix {flag}.")
        return () if absent else tuple(spelt(name) or name for name in named)

    question, steps = given("--question-column", wanted.question), given("--steps-column", wanted.steps)
    answer = given("--answer-column", (wanted.answer,) if wanted.answer else ())
    taken = set(map(column_key, (*question, *steps, *answer, *wanted.ignored)))

    def take(usual: Iterable[str], most: int | None = 1) -> tuple[str, ...]:
        found = tuple(name for key in usual if key not in taken and (name := spelt(key)))[:most]
        taken.update(map(column_key, found))
        return found

    if not wanted.prefers_messages:
        question = question or take(names.QUESTION)
    messages = () if question else take(names.MESSAGES)
    if not messages:
        question = question or take(names.QUESTION)
        require(question, f"{source} has no column of questions. {has}. If it is there, {wanted.rename}.")
    answer = answer or take(names.ANSWER)
    if not steps and not messages:
        steps = take(names.REASONING) + take(names.REPLY)
        if not steps and answer and _holds_working(rows, "answer", answer[0]):  # GSM8K's, beside a `final_answer`
            steps = take(["answer"])
    require(
        steps or answer or messages,
        f"{source} has no column of steps or answers. {has}. If it is there, {wanted.rename}.",
    )
    before, after = take(names.BEFORE_QUESTION, None), take(names.AFTER_QUESTION, None)
    choices = take(names.CHOICES) or _choice_columns({key: name for key, name in keys.items() if key not in taken})
    answered, talk, original = (next(iter(found), None) for found in (answer, messages, take([ORIGINAL])))
    answers = [as_list(value) for row in rows if answered and (value := cell(row, answered))]
    is_listed = all(isinstance(value, list) and len(value) < 2 for value in answers)
    return Columns(question, steps, answered, talk, before, after, choices, original, is_listed)

"""A row as a model is asked it, and whether the model has room for it."""

from textwrap import shorten
from typing import Any, NamedTuple

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.notices import notify
from hf_cot.generation.local import room_for
from hf_cot.plugins.task import Reasoning

_NAMED_ROWS = 3


class Question(NamedTuple):
    row: dict[str, Any]
    reasoning: Reasoning
    prompt: str
    """As the model reads it."""

    ids: list[int]
    limit: int
    """The most tokens that the model may write."""

    needed: int
    """The tokens of the row's own completion, with its end token."""

    has_unknown: bool
    """Whether the tokenizer lacks a word of its prompt or of its own completion."""

    opening: str = ""
    """The end of the prompt, if that is the start of the reply, written for the model."""

    shown: int = 0
    """How many of the prompt's tokens its examples take."""

    has_noisy_shot: bool = False
    """Whether noise changed what one of those examples shows."""

    def has_room(self, positions: int) -> bool:
        return self.needed <= room_for(self.ids, positions, self.limit)


def _named(questions: list[Question]) -> str:
    return ", ".join(repr(shorten(question.row["question"], 60)) for question in questions[:_NAMED_ROWS])


def check_room(splits: dict[str, list[Question]], positions: int) -> None:
    """Refuse prompts that the model cannot read, and name the rows whose own chain it would have no room for."""
    for split, questions in splits.items():
        spare = ((each, positions - (len(each.ids) + each.needed - 1)) for each in questions)
        if crowded := [each for each, left in spare if left < 0 <= left + each.shown]:
            raise HfCotError(
                f"With their examples, {len(crowded):,} rows of {split}, such as {_named(crowded)}, need up to "
                f"{max(len(each.ids) + each.needed - 1 for each in crowded):,} positions, and the model has "
                f"{positions:,}. Lower --shots."
            )
        if unread := [question for question in questions if len(question.ids) > positions]:
            raise HfCotError(
                f"{len(unread):,} test prompts are longer than the model's {positions:,} positions, such as "
                f"{_named(unread)} in {split}; the longest has {max(len(each.ids) for each in unread):,} tokens. "
                "Remove them, or use a model with a longer context."
            )
    for split, questions in splits.items():
        if tight := [question for question in questions if not question.has_room(positions)]:
            whole, new = max(len(each.ids) + each.needed - 1 for each in tight), max(each.needed for each in tight)
            needs = [f"{whole:,} positions, and the model has {positions:,}"] if whole > positions else []
            needs += [f"a token limit of {new:,}"] if any(each.needed > each.limit for each in tight) else []
            notify(
                f"Warning: {len(tight):,} of {len(questions):,} rows of {split} have no room for their own chain, "
                f"such as {_named(tight)}. They need up to {', and '.join(needs)}."
            )


def check_spare_room(questions: list[Question], positions: int, spare: int) -> None:
    """Refuse rows that a model could answer in this process, and a server that needs `spare` positions could not."""
    last = [each for each in questions if each.has_room(positions) and not each.has_room(positions - spare)]
    require(
        not last,
        f"Some rows, such as {_named(last)}, fill the {positions:,} positions of the model, and the server "
        f"needs {'one' if spare == 1 else spare} more to end them. Leave out --server.",
    )

"""A user's own chains for a model from scratch: a token for each word or character, and exact matching."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from hf_cot.plugins.task import Chain, Corrupter, NoiseTarget, Reading, Reasoning, Task
from hf_cot.plugins.task_protocols import noise_rule, noisy
from hf_cot.tasks.shared.symbol_task import OWN_WORDS, SymbolTask, vocabulary

if TYPE_CHECKING:
    import pyarrow as pa

WORDS, CHARACTERS = PLAIN_STYLES = ("plain", "characters")
_SPACE = "<space>"
# A word that hf_cot writes itself gets a backslash, as in <\eos>, since tokenizers find one even inside a word.
_OWN_WORD = re.compile(rf"<(\\*{OWN_WORDS}>)")
_ESCAPED = re.compile(rf"<\\(\\*{OWN_WORDS}>)")


def _spelled(text: str, style: str) -> str:
    if style == CHARACTERS:
        return f" {_SPACE} ".join(" ".join(word) for word in text.split())
    return _OWN_WORD.sub(r"<\\\1", " ".join(text.split()))


def _text(tokens: str, style: str) -> str:
    if style == CHARACTERS:
        return "".join(" " if token == _SPACE else token for token in tokens.split())
    return _ESCAPED.sub(r"<\1", tokens)


class PlainText(SymbolTask):
    """Stands in for the task that owns the rows, in the styles `plain` and `characters`."""

    size_unit = "step"

    def __init__(self, owner: Task) -> None:
        self.owner, self.name, self.styles, self.generated = owner, owner.name, owner.styles, owner.generated
        self.can_corrupt = noise_rule(owner)

    def in_style(self, style: str) -> Task:
        return self.owner.in_style(style)

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        question, *steps, answer = (_spelled(text, style) for text in (row["question"], *row["steps"], row["answer"]))
        return super().write({"question": question, "steps": steps, "answer": answer}, reasoning, style)

    def read(self, output: str, style: str) -> Reading:
        steps, answer = super().read(output, style)
        return Reading([_text(step, style) for step in steps], answer and _text(answer, style))

    def same_answer(self, answer: str, gold: str) -> bool:
        return answer.split() == gold.split()

    def verdicts(self, output: str, row: Chain, reasoning: Reasoning, style: str) -> dict[str, bool]:
        """A row that has no steps has only its answer to be compared with."""
        return {"chain": not row["steps"] or output.split() == self.write(row, reasoning, style)[1].split()}

    def max_new_tokens(self, row: Chain) -> int:
        """A right chain may be far longer than the row's own."""
        return max(super().max_new_tokens(row), self.owner.max_new_tokens(row))

    def symbols(self, train: pa.Table, style: str) -> list[str]:
        return vocabulary(train, lambda text: _spelled(text, style))

    def size(self, row: Chain) -> int:
        return len(row["steps"])

    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        return noisy(self.owner).corrupter(train, ratio, target)

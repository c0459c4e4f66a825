"""Any task, as it writes, reads and judges its chains in a form.

Skipped and reversed steps are handed to the task as a row's steps. The other two forms rewrite the text that the task
puts before its answer, so the task needs to know nothing of them.
"""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from hf_cot.core.errors import require
from hf_cot.data.mixture import Mixture, task_of
from hf_cot.plugins.form import Form
from hf_cot.plugins.task import Chain, Reading, Reasoning, Task

# Ends the prompt that asks for a chain, where a run has both modes and the task has one prompt for them.
CUE = "<cot>"
# Stands between an answer and the steps that follow it.
BECAUSE = "<because>"
FILLER = "."

_LEADING_DOTS = re.compile(r"(?:\s*+\.++(?=\s))*+\s*")
_WRITER = "hf_cot_writer"
_REPLACED = ("write", "read", "read_chain", "verdicts", "has_answered", "is_settled", "max_new_tokens", "symbols")

Reader = Callable[[str], Reading]
Verdicts = Mapping[str, bool | float]


class Written(NamedTuple):
    """The steps that a right output has, as they are read from it."""

    steps: list[str]
    numbers: list[int | None]
    """The number of each in the whole chain, from 1, and then the answer's. None for one that stands for no step."""


class Writer:
    """It stands in for a task's methods of the same names. As it is, it writes all steps, some, or all in reverse."""

    new_words: tuple[str, ...] = ()

    def __init__(self, task: Task, form: Form, in_training: bool = False) -> None:
        """`in_training`, a row outside the run's share of CoT is written as a direct one, whatever is asked."""
        self.task, self.form, self.in_training = task, form, in_training

    def mode_of(self, row: Chain, reasoning: Reasoning) -> Reasoning:
        """Where there are two modes, a fact is always direct. Or each would be known only in the mode that it drew."""
        if self.form.has_modes and self._is_fact(row):
            return "direct"
        return self.form.mode_of(row, reasoning) if self.in_training else reasoning

    def _is_fact(self, row: Chain) -> bool:
        """A question that is in no dataset has no answer and no steps, which must not make it pass for a fact."""
        return self.task.is_fact(row if row["answer"] else {**row, "steps": [FILLER]})

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        if self.mode_of(row, reasoning) == "direct":
            return self.task.write(row, "direct", style)
        prompt, completion = self.task.write(self.form.ordered(row), "cot", style)
        if self.form.has_modes and prompt == self.task.write(row, "direct", style)[0]:
            prompt = f"{prompt} {CUE}"
        return prompt, self._rewritten(completion, row, style) if row["steps"] else completion

    def _rewritten(self, completion: str, row: Chain, style: str) -> str:
        return completion

    def read(self, output: str, style: str) -> Reading:
        return self._reading(output, lambda text: self.task.read(text, style))

    def read_chain(self, output: str, row: Chain, style: str) -> Reading:
        return self._reading(output, lambda text: self.task.read_chain(text, self.form.ordered(row), style))

    def _reading(self, output: str, read: Reader) -> Reading:
        return read(output)

    def has_answered(self, output: str) -> bool:
        return self.task.has_answered(output)

    def is_settled(self, output: str) -> bool:
        return self.task.is_settled(output)

    def max_new_tokens(self, row: Chain) -> int:
        """That of the whole chain, so that every form has the same limit."""
        return self.task.max_new_tokens(row)

    def written(self, row: Chain, style: str) -> Written:
        places = self.form.places(len(row["steps"]))
        return Written(self.form.ordered(row)["steps"], [*(place + 1 for place in places), len(row["steps"]) + 1])

    def verdicts(self, output: str, row: Chain, reasoning: Reasoning, style: str) -> Verdicts:
        if self.mode_of(row, reasoning) == "direct":
            return self.task.verdicts(output, row, "direct", style)
        return self._judged(output, row, style)

    def _judged(self, output: str, row: Chain, style: str) -> Verdicts:
        return self.task.verdicts(output, self.form.ordered(row), "cot", style)

    def symbols(self, train: pa.Table, style: str) -> list[str]:
        own = self.task.symbols(train, style)
        return own and [*own, *self.new_words, *([CUE] if self.form.has_modes else [])]

    def filler(self, row: Chain, style: str) -> str:
        """What stands in place of the steps before the answer."""
        return ""

    def bare_answer(self, output: str) -> str:
        """An output without what the form itself adds to a direct one."""
        return output

    def _chain_text(self, completion: str, row: Chain, style: str) -> str:
        """What a CoT completion has before the direct one."""
        ending = self.task.write(row, "direct", style)[1].lstrip()
        require(
            completion.endswith(ending),
            f"--chain_form {self.form.name} needs a completion that ends as the direct one does, and the "
            f"{self.task.name} task writes {completion!r:.80} and {ending!r:.40}. Choose another form or style.",
        )
        return completion.removesuffix(ending)

    def _is_word_for_word(self, output: str, row: Chain, style: str) -> bool:
        return output.split() == self.write(row, "cot", style)[1].split()


def answer_last(output: str) -> str:
    """An output whose answer comes first, as its task would have written it."""
    answer, marker, chain = output.partition(BECAUSE)
    gap = "\n" if answer.endswith("\n") else " "
    return f" {chain.strip()}{gap}{answer.strip()}" if marker else output


class AnswerFirst(Writer):
    """The direct completion, a marker, and then the steps. Only what comes before the marker gives the answer."""

    new_words = (BECAUSE,)

    def has_answered(self, output: str) -> bool:
        return False

    def is_settled(self, output: str) -> bool:
        return BECAUSE in output or self.task.is_settled(output)

    def _rewritten(self, completion: str, row: Chain, style: str) -> str:
        chain = self._chain_text(completion, row, style)
        gap = "\n" if chain.endswith("\n") else " "
        return gap.join([self.task.write(row, "direct", style)[1].rstrip(), BECAUSE, chain.strip()])

    def bare_answer(self, output: str) -> str:
        return output.partition(BECAUSE)[0]

    def _reading(self, output: str, read: Reader) -> Reading:
        return Reading(read(answer_last(output)).steps, read(self.bare_answer(output)).answer)

    def _judged(self, output: str, row: Chain, style: str) -> Verdicts:
        found = dict(self.task.verdicts(answer_last(output), row, "cot", style))
        if self.task.answer_verdicts:
            of_answer = self.task.verdicts(self.bare_answer(output), row, "cot", style)
            found |= {name: of_answer[name] for name in self.task.answer_verdicts}
        if "chain" in found:  # the task's own rule may allow other chains than the row's
            has_answer_first = BECAUSE in output and not self.task.read(self.bare_answer(output), style).steps
            return found | {"chain": found["chain"] and (has_answer_first or not row["steps"])}
        return found | ({"chain": self._is_word_for_word(output, row, style)} if self.task.exact_steps else {})


class Filler(Writer):
    """A dot for each word before the answer, so that a model from scratch has as many tokens as with the chain."""

    new_words = (FILLER,)

    def _dotted(self, completion: str, row: Chain, style: str) -> str:
        dots = re.sub(r"\S+", FILLER, self._chain_text(completion, row, style))
        return f"{dots} " if dots.endswith(FILLER) else dots

    def _rewritten(self, completion: str, row: Chain, style: str) -> str:
        return self._dotted(completion, row, style) + self.task.write(row, "direct", style)[1].lstrip()

    def filler(self, row: Chain, style: str) -> str:
        return self._dotted(self.task.write(row, "cot", style)[1], row, style) if row["steps"] else ""

    def bare_answer(self, output: str) -> str:
        return _LEADING_DOTS.sub("", output, count=1)

    def _dots(self, output: str) -> list[str]:
        """As steps: each line of them or, where they end no line, each one."""
        dots = output.removesuffix(self.bare_answer(output)).lstrip()
        return [" ".join(line.split()) for line in dots.split("\n") if line.strip()] if "\n" in dots else dots.split()

    def written(self, row: Chain, style: str) -> Written:
        steps, count = self._dots(self.filler(row, style)), len(row["steps"])
        return Written(steps, [*(at + 1 if len(steps) == count else None for at in range(len(steps))), count + 1])

    def _reading(self, output: str, read: Reader) -> Reading:
        steps, answer = read(self.bare_answer(output))
        return Reading(self._dots(output) + steps, answer)

    def _judged(self, output: str, row: Chain, style: str) -> Verdicts:
        found = dict(self.task.verdicts(self.bare_answer(output), row, "direct", style))
        if self.task.exact_steps or "chain" in found:
            needs_no_dots = not row["steps"] and found.get("chain", False)
            found["chain"] = needs_no_dots or self._is_word_for_word(output, row, style)
        return found


_WRITERS: dict[str, type[Writer]] = {"answer_first": AnswerFirst, "filler": Filler}


def _with(task: Task, members: Mapping[str, Any]) -> Task:
    """A copy, and no wrapper, so that it has the task's class and every protocol of it."""
    changed = copy.copy(task)
    vars(changed).update(members)
    return changed


def in_form(task: Task, form: Form, in_training: bool = False) -> Task:
    if form.is_plain:
        return task
    if isinstance(task, Mixture):
        return Mixture({name: in_form(part, form, in_training) for name, part in task.parts.items()}, task.style)
    writer = _WRITERS.get(form.name, Writer)(task, form, in_training)
    return _with(task, {_WRITER: writer} | {name: getattr(writer, name) for name in _REPLACED})


def writer_of(task: Task, row: Chain) -> Writer:
    """That of a row, for a task that `in_form` gave or for any other."""
    task = task_of(task, row)
    return vars(task).get(_WRITER) or Writer(task, Form())


def with_direct_prompts(task: Task) -> Task:
    def write(row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        return task.write(row, "direct", style)[0], task.write(row, reasoning, style)[1]

    return _with(task, {"write": write})

"""Where each step stands in the text that a task writes."""

import re

from hf_cot.core.errors import HfCotError
from hf_cot.data.forms import writer_of
from hf_cot.plugins.task import MARK, Chain, Reasoning, Task


def cut_completion(task: Task, row: Chain, reasoning: Reasoning, style: str) -> list[str]:
    """The text before each step and the answer, and that step or answer as it is spelt, in turn.

    In a form, the steps are those that it writes before the answer, in its order. Filler is text before the answer.
    """
    writer = writer_of(task, row)
    if writer.mode_of(row, reasoning) == "cot" and (writer.form.has_steps_first or not row["steps"]):
        return _cut(writer.task, writer.form.ordered(row), "cot", style)
    lead, answer = _cut(writer.task, row, "direct", style)
    if writer.mode_of(row, reasoning) == "direct" or not (filler := writer.filler(row, style)):
        return [lead, answer]
    text = filler + (lead + answer).lstrip()
    lead = text.removesuffix(answer.lstrip()).rstrip(" ")
    return [lead, text.removeprefix(lead)]


def _cut(task: Task, row: Chain, reasoning: Reasoning, style: str) -> list[str]:
    """Marks in the places of the steps and the answer show the text between them."""
    values = [*(row["steps"] if reasoning == "cot" else ()), row["answer"]]
    marked = task.write({**row, "steps": [MARK] * len(row["steps"]), "answer": MARK}, reasoning, style)[1]
    *gaps, end = marked.split(MARK)
    # Each value runs to the next gap, and is taken as it is where that fits. Atomic groups keep the search linear.
    parts = (
        f"(?>({re.escape(value)}|.+?){re.escape(after)})"
        for value, after in zip(values, [*gaps[1:], end + MARK], strict=False)
    )
    found = len(gaps) == len(values) and re.fullmatch(
        re.escape(gaps[0]) + "".join(parts), task.write(row, reasoning, style)[1] + MARK, re.DOTALL
    )
    if not found:
        raise HfCotError(
            f"The {task.name} task does not write each step once, so they cannot be found in {style} rows."
        )
    texts = []
    for gap, value in zip(gaps, found.groups(), strict=True):
        texts += [lead := gap.rstrip(" "), gap[len(lead) :] + value]
    return texts

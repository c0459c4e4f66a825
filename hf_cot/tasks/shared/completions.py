"""Where each step stands in the text that a task writes."""

import re
from typing import NamedTuple

from hf_cot.core.errors import HfCotError
from hf_cot.data.forms import writer_of
from hf_cot.plugins.task import MARK, Chain, Reasoning, Task

# Each step and the answer gets a character of its own from this private plane of Unicode.
_FIRST_MARK = 0xF0000
_MARKS = re.compile("([\U000f0000-\U000fffff])")


class Part(NamedTuple):
    """A step or the answer in a completion."""

    number: int
    """Its place in the chain, from 1. The answer comes after the last step."""
    start: int
    end: int


def _not_found(task: Task, style: str) -> HfCotError:
    return HfCotError(f"The {task.name} task does not write each step once, so they cannot be found in {style} rows.")


def find_parts(task: Task, row: Chain, reasoning: Reasoning, style: str, completion: str) -> list[Part]:
    """Those that the row's `completion` holds, in its order. Marks in their places show the text between them."""
    writer = writer_of(task, row)
    if writer.mode_of(row, reasoning) == "cot" and writer.filler(row, style):  # its dots go by the steps' own words
        direct = writer.task.write(row, "direct", style)[1]
        shift = len(completion) - len(direct)
        found = find_parts(writer.task, row, "direct", style, direct)
        return [Part(number, start + shift, end + shift) for number, start, end in found]
    values = [*map(str.rstrip, row["steps"]), row["answer"]]
    *marks, answer = map(chr, range(_FIRST_MARK, _FIRST_MARK + len(values)))
    steps = [mark + step[len(step.rstrip()) :] for mark, step in zip(marks, row["steps"], strict=True)]
    marked = task.write({**row, "steps": steps, "answer": answer}, reasoning, style)[1]
    first, *pieces = _MARKS.split(marked + MARK)
    text, at, parts = completion + MARK, len(first), []
    for mark, after in zip(pieces[::2], pieces[1::2], strict=True):
        number = ord(mark) - _FIRST_MARK + 1
        # A value runs to the next gap, and is taken as it is where that fits.
        is_as_it_is = number <= len(values) and text.startswith(values[number - 1] + after, at)
        if (end := at + len(values[number - 1]) if is_as_it_is else text.find(after, at + 1)) < 0:
            raise _not_found(task, style)
        parts.append(Part(number, at, end))
        at = end + len(after)
    if not (parts and text.startswith(first) and at == len(text)):
        raise _not_found(task, style)
    return parts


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
    completion = task.write(row, reasoning, style)[1]
    parts = find_parts(task, row, reasoning, style, completion)
    if len(parts) != 1 + (len(row["steps"]) if reasoning == "cot" else 0):
        raise _not_found(task, style)
    texts, at = [], 0
    for _, start, end in parts:
        texts += [lead := completion[at:start].rstrip(" "), completion[at + len(lead) : end]]
        at = end
    return texts

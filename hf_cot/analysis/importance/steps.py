"""Where each step of a trace ends, in its text and in its tokens."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from hf_cot.core.errors import HfCotError
from hf_cot.core.sentences import sentences
from hf_cot.data.chains import ChainDataset
from hf_cot.models.encoding import encode_following
from hf_cot.plugins.task import Chain
from hf_cot.tasks.shared.completions import cut_completion


class Step(NamedTuple):
    text: str
    """As the task reads it, or a sentence as it stands."""
    end: int
    """Its end in the trace. What lies before it, such as a label, is a part of it."""


class Prefix(NamedTuple):
    """The start of a trace."""

    text: str
    ids: list[int]


def task_steps(data: ChainDataset, style: str, row: Chain, text: str) -> list[Step] | None:
    """None unless the trace is written as the task would write those steps, apart from its spaces."""
    steps, answer = data.task.read_chain(text, row, style)
    written = {**data.form.ordered(row), "steps": steps, "answer": answer or row["answer"]}
    try:
        parts = cut_completion(data.plain_task, written, "cot", style)[: 2 * len(steps)]
    except (HfCotError, ValueError):  # a style may need as many steps as the question has hops
        return None
    letters = ["".join(part.split()) for part in parts]
    if not "".join(text.split()).startswith("".join(letters)):
        return None
    ends = [0, *(letter.end() for letter in re.finditer(r"\S", text))]
    counts = list(accumulate(map(len, letters)))[1::2]
    return [Step(step, ends[count]) for step, count in zip(steps, counts, strict=True)]


def text_steps(text: str, by_word: bool) -> list[Step]:
    parts = re.findall(r"\s*\S+", text) if by_word else sentences(text) if text.strip() else []
    return list(map(Step, parts, accumulate(map(len, parts))))


def _places_near(text: str, end: int) -> list[int]:
    """All that only white space parts from `end`, the nearest first."""
    first, last = len(text[:end].rstrip()), len(text) - len(text[end:].lstrip())
    return sorted(range(first, last + 1), key=lambda place: abs(place - end))


def prefixes(tokenizer: Any, prompt: str, text: str, ends: Sequence[int]) -> list[Prefix]:
    """The trace up to each end, with the ids that follow the prompt's.

    A cut inside a token would leave the model a text that it never meets. So each cut moves within the white space
    around it, to where the text before it has the same tokens alone as in the whole trace.
    """

    def up_to(end: int) -> Prefix:
        return Prefix(text[:end], encode_following(tokenizer, [prompt], [text[:end]], None)[0][1])

    whole, found = up_to(len(text)).ids, []
    for end in ends:
        clean = (each for each in map(up_to, _places_near(text, end)) if each.ids == whole[: len(each.ids)])
        found.append(next(clean, None) or up_to(end))
    return found

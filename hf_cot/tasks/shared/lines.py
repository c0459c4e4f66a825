"""A chain in words, for a pretrained model: a labelled line for each step, and one for the answer."""

import re
from collections.abc import Sequence

from hf_cot.plugins.task import Reading

ANSWER_MARKER = "The answer is:"
_STEP_LABEL = re.compile(r"^Step \d+: *")
# Tokens that an output may spend on each line beyond the true chain, for a wrong step that is longer.
_SPARE_TOKENS = 32


def line_starts(steps: int) -> list[str]:
    """What comes before each step and the answer. One a line, so that no punctuation can be taken for its end."""
    labels = [*(f"Step {number + 1}:" for number in range(steps)), ANSWER_MARKER]
    return [("\n" if index else " ") + label for index, label in enumerate(labels)]


def write_lines(steps: Sequence[str], answer: str) -> str:
    return "".join(f"{start} {text}" for start, text in zip(line_starts(len(steps)), [*steps, answer], strict=True))


def read_lines(output: str) -> Reading:
    steps: list[str] = []
    for line in filter(None, map(str.strip, output.split("\n"))):
        if line.startswith(ANSWER_MARKER):
            return Reading(steps, line.removeprefix(ANSWER_MARKER).strip() or None)
        steps.append(_STEP_LABEL.sub("", line))
    return Reading(steps, None)


def has_answer_line(output: str) -> bool:
    return read_lines(output.rpartition("\n")[0]).answer is not None


def token_limit(completion: str) -> int:
    """No tokenizer needs more than a token a byte."""
    return len(completion.encode()) + _SPARE_TOKENS * (completion.count("\n") + 1)

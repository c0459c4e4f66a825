"""A trace is a reply that opens with thinking. Its steps are its sentences, which keep the space between them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from hf_cot.core.replies import split_thinking
from hf_cot.core.sentences import sentences

# The column that says how many of a trace's steps were its thinking. The others were its reply.
THINKING_STEPS = "thinking_steps"


def chain_text(steps: Iterable[str]) -> str:
    """Steps in words, up to the line of the answer. One that does not end in a space of its own ends its line."""
    text = "".join(step if step[-1:].isspace() else f"{step}\n" for step in steps)
    return text and f"{text.rstrip()}\n"


def _steps(text: str) -> list[str]:
    """Those that `chain_text` joins to the text again."""
    parts = sentences(text.strip())
    spaced = (part.lstrip() + after[: len(after) - len(after.lstrip())] for part, after in pairwise([*parts, ""]))
    return [step.rstrip() if step == f"{step.rstrip()}\n" else step for step in spaced]


def trace_steps(source: str, lines: Sequence[str]) -> tuple[list[str], int | None]:
    """The steps of a reply, and how many are thinking, from those of its `lines` that a reader took for its working.

    Where the reply has no thinking, they are the lines as they are.
    """
    thinking, reply = split_thinking(source)
    if not thinking:
        return list(lines), None
    text, at = f"{thinking}\n{reply}", 0
    kept: tuple[list[str], list[str]] = [], []
    for line in lines:
        start, gap = text.find(line, at), ""
        if start >= 0:
            gap, at = text[at:start], start + len(line)
        kept[at > len(thinking)].append((gap if gap.isspace() and "\n" in gap else "\n") + line)
    thought, replied = (_steps("".join(part)) for part in kept)
    return thought + replied, len(thought) or None

"""Which part of a completion goes inside a model's block of thinking."""

from difflib import SequenceMatcher

from hf_cot.core.traces import THINKING_STEPS
from hf_cot.data.chains import ChainDataset, evenly_spaced, with_steps
from hf_cot.plugins.task import Chain, Task

_ROWS_TRIED = 64


def before_answer(task: Task, row: Chain, style: str, completion: str) -> str | None:
    """What a completion has before the direct one. None if it does not end in that."""
    answer = task.write(row, "direct", style)[1].lstrip()
    return completion.removesuffix(answer) if completion.endswith(answer) else None


def has_steps_apart(data: ChainDataset, style: str) -> bool:
    """Whether the task writes its steps first, and then what it writes for a direct answer."""
    rows = (
        row for part in data.each for row in evenly_spaced(with_steps(part.splits["train"]), _ROWS_TRIED).to_pylist()
    )
    return all(before_answer(data.task, row, style, data.task.write(row, "cot", style)[1]) is not None for row in rows)


def _reply_steps(row: Chain) -> list[str]:
    """Those that a trace had after its thinking. Noise may have dropped steps on either side."""
    steps, clean, first = row["steps"], row.get("clean_steps"), row.get(THINKING_STEPS)
    if first and clean and len(clean) != len(steps):
        blocks = SequenceMatcher(None, clean, steps, autojunk=False).get_matching_blocks()
        first = min((now + max(0, first - then) for then, now, size in blocks if then + size > first), default=None)
    return steps[first:] if first else []


def thought_length(data: ChainDataset, row: Chain, completion: str) -> int:
    """How many of the first characters of a row's completion the run writes as thinking."""
    if data.steps_in != "thinking":
        return 0
    chain = (before_answer(data.task, row, data.run_style or data.style, completion) or "").rstrip()
    # A form may have left some of them out, or written other steps last.
    for step in map(str.strip, reversed(_reply_steps(row))):
        if (rest := chain.removesuffix(step))[-1:].isspace():
            chain = rest.rstrip()
    return len(chain)

"""Making sure that a direct arm answers directly."""

from hf_cot.core.task import MARK, Chain, Task
from hf_cot.data.chains import ChainDataset, evenly_spaced

# How many tokens an output may have beyond those of the right answer, and still be an answer alone.
_SPARE_TOKENS = 16
_ROWS_COMPARED = 50


def answer_marker(data: ChainDataset, style: str) -> str:
    """What every direct completion has before its answer, such as ` The answer is: `. Empty if they differ."""
    rows = (row for table in data.splits.values() for row in evenly_spaced(table, _ROWS_COMPARED).to_pylist())
    parts = [data.task.write(row | {"answer": MARK}, "direct", style)[1].partition(MARK) for row in rows]
    marker = parts[0][0]
    return marker if all(part[:2] == (marker, MARK) for part in parts) else ""


def has_reasoned(task: Task, reply: str, row: Chain, style: str, extra_tokens: int) -> bool:
    """Whether the output has steps before its answer, or is far longer than an answer."""
    steps, answer = task.read_chain(reply, row, style)
    # A reader may take a bare answer for a step too. Then nothing follows that step.
    has_steps = steps and answer and (task.exact_steps or not reply.rstrip().endswith(steps[-1]))
    return bool(has_steps) or extra_tokens > _SPARE_TOKENS

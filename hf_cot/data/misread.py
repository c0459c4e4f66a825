"""Rows that would score as wrong even if a model wrote them word for word."""

from dataclasses import replace

from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.data.mixture import task_of
from hf_cot.plugins.task import Chain, Task

MISREAD = "rows_whose_own_chain_scores_as_wrong"
_NAMED_ROWS = 3


def scores_own_chain(task: Task, row: Chain, style: str) -> bool:
    answer = task_of(task, row).read(task.write(row, "cot", style)[1], style).answer
    return bool(answer and task.is_right(answer, row))


def with_misread_counted(data: ChainDataset) -> ChainDataset:
    """For a builder whose rows have no place of their own in its source."""
    task, style = data.task, data.style
    rows = (row for table in data.splits.values() for batch in row_batches(table) for row in batch)
    misread = [f"{row['question']!r:.60}" for row in rows if not scores_own_chain(task, row, style)]
    note = (
        f"Warning: {len(misread):,} rows would score as wrong if a model wrote them word for word: a step reads as "
        f"the answer or as a new question, or the task misreads the answer. See {'; '.join(misread[:_NAMED_ROWS])}."
    )
    notes = (*data.notes, note) if misread else data.notes
    return replace(data, counts=data.counts | {MISREAD: len(misread)}, notes=notes)

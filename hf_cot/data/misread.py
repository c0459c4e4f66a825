"""Rows that would score as wrong even if a model wrote them word for word."""

from dataclasses import replace

from hf_cot.data.chains import ChainDataset, before_noise, row_batches
from hf_cot.data.mixture import task_of
from hf_cot.plugins.step_checks import counted_faults, faults_of
from hf_cot.plugins.task import Chain, Task

MISREAD = "rows_whose_own_chain_scores_as_wrong"
_NAMED_ROWS = 3


def scores_own_chain(task: Task, row: Chain, style: str) -> bool:
    """What noise or a teacher made wrong is meant to fail, so the true chain is tried."""
    task, row = task_of(task, row), before_noise(dict(row))
    has_check = hasattr(task, "check_steps") and not task.is_fact(row)  # isinstance would be slow on every row
    steps, answer = task.read(task.write(row, "cot", style)[1], style)
    return bool(answer and task.is_right(answer, row)) and not (has_check and any(faults_of(task, row, steps)))


def with_misread_counted(data: ChainDataset) -> ChainDataset:
    """For a builder whose rows have no place of their own in its source."""
    task, style = data.task, data.style
    for part in data.each:
        counted_faults(part.task)  # refuses `step_faults` that will not do
    rows = (row for table in data.splits.values() for batch in row_batches(table) for row in batch)
    misread = [f"{row['question']!r:.60}" for row in rows if not scores_own_chain(task, row, style)]
    note = (
        f"Warning: {len(misread):,} rows would score as wrong if a model wrote them word for word: a step reads as "
        "the answer or as a new question or fails the task's check, or the task misreads the answer. "
        f"See {'; '.join(misread[:_NAMED_ROWS])}."
    )
    notes = (*data.notes, note) if misread else data.notes
    return replace(data, counts=data.counts | {MISREAD: len(misread)}, notes=notes)

"""A file of traces, as rows of a task."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.blocks import Record
from hf_cot.core.errors import HfCotError, require
from hf_cot.core.notices import notify
from hf_cot.data.cells import cell
from hf_cot.data.chains import ChainDataset, before_noise
from hf_cot.data.sources import read_source
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import START, Task
from hf_cot.plugins.task_protocols import JudgesFiles
from hf_cot.tasks.shared.saved_outputs import SavedOutput, read_outputs


def content_hash(source: str) -> str:
    digest = hashlib.sha256()
    for _, row in read_source(source, "test"):
        digest.update(json.dumps(row, default=repr).encode())
    return digest.hexdigest()[:8]


def _question(saved: SavedOutput) -> str:
    """In a file that has only prompts, it may still end in the word that starts a chain of symbols."""
    require(saved.question, f"{saved.place} has no question and no prompt. Add one, or name it with --prompt-column.")
    return str(saved.question).removesuffix(START).strip()


def _new_row(task: Task, style: str, saved: SavedOutput) -> Record:
    question = _question(saved)
    try:
        return {**task.row_for(question), "task": task.name, "style": style}
    except HfCotError as error:
        raise HfCotError(f"{saved.place}: {error}") from None


def as_dataset(source: str, columns: Mapping[str, str]) -> list[Record]:
    """The rows of the task that the file names, or else of the one that judges other programs' files."""
    named = cell(next(read_source(source, "test"), ("", {}))[1], "task")
    judge = next(task for task in TASKS.all().values() if isinstance(task, JudgesFiles))
    task = TASKS.all().get(str(named), judge)
    saved = read_outputs(source, task, **columns).rows
    return [_new_row(task, task.styles[0], each) | {"answer": each.gold} for each in saved]


def read_traces(source: str, task: Task, columns: Mapping[str, str]) -> list[SavedOutput]:
    saved = read_outputs(source, task, **columns)
    if saved.left_out:
        notify(f"Warning: {len(saved.left_out):,} rows have no gold answer and are left out, as {saved.left_out[0]}.")
    return saved.rows


def _row_of(saved: SavedOutput, rows: list[Record], data: ChainDataset) -> Record:
    """A prompt may hold more than the question, so several `rows` may have that."""

    def likeness(row: Record) -> tuple[bool, bool]:
        prompt = data.task.write(row, "cot", data.run_style or data.style)[0]
        return prompt in saved.prompt, row["answer"] == saved.gold

    return max(rows, key=likeness) if rows else _new_row(data.task, data.style, saved)


def rows_for(traces: Sequence[SavedOutput], data: ChainDataset) -> list[Record]:
    """A question of the dataset keeps what its row says of judging, such as aliases. The gold answer is the file's."""
    questions = list(map(_question, traces))
    known: dict[str, list[Record]] = defaultdict(list)
    for table in data.splits.values():
        found = table.filter(pc.is_in(table["question"], pa.array(questions, table["question"].type)))
        for row in found.to_pylist():
            known[row["question"]].append(before_noise(row))
    return [
        _row_of(saved, known[question], data)
        | {"answer": saved.gold}
        | ({"matcher": saved.matcher} if saved.matcher else {})
        for question, saved in zip(questions, traces, strict=True)
    ]

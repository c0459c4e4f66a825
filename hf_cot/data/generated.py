"""The rows that a task's `build` gives, checked and made into a dataset."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.runs import check_split_name
from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.core.task import Chain, Task, check_style
from hf_cot.data.chains import ChainDataset, evenly_spaced, table_of
from hf_cot.data.misread import with_misread_counted

TRAIN_SAMPLE_ROWS = 1000
_NEEDED = ("question", "steps", "answer")
# hf_cot fills the first ones, and SFTTrainer would drop the EOS for a column named `text`.
_RESERVED = {*CHAIN_SCHEMA.names, "text"} - set(_NEEDED)


def _text(value: Any, what: str) -> str:
    require(isinstance(value, str | int) and str(value).strip(), f"its {what} is {value!r:.60}, and must be a text")
    return str(value)


def _rows(task: Task, split: str, rows: Iterable[Chain], style: str) -> Iterator[dict[str, Any]]:
    filled, columns = dict.fromkeys(CHAIN_SCHEMA.names) | {"task": task.name, "style": style}, None
    for number, row in enumerate(rows, 1):
        try:
            require(isinstance(row, Mapping) and row.keys() >= set(_NEEDED), "it needs question, steps and answer")
            require(row.keys() == (columns := columns or set(row)), "it has other columns than the first row")
            require(_RESERVED.isdisjoint(row), f"it may have none of the columns {', '.join(sorted(_RESERVED))}")
            require(isinstance(row["steps"], list | tuple), "its steps must be a list")
            texts = {name: _text(row[name], name) for name in ("question", "answer")}
            yield filled | dict(task.checked({**row, **texts, "steps": [_text(step, "step") for step in row["steps"]]}))
        except HfCotError as error:
            raise HfCotError(f"Row {number:,} of {split} in the {task.name} task will not do: {error}.") from None


def _table(task: Task, split: str, rows: Iterable[Chain], style: str) -> pa.Table:
    check_split_name(split)
    try:
        table = table_of(_rows(task, split, rows, style))
    except (pa.ArrowException, OverflowError) as error:
        raise HfCotError(f"A column of {split} cannot be stored ({first_line(error)}). Give it as text.") from None
    require(len(table), f"The {task.name} task gave no rows for {split}. Change its settings.")
    table = table.cast(pa.schema([*CHAIN_SCHEMA, *list(table.schema)[len(CHAIN_SCHEMA) :]]))
    for column in table.schema:
        require("struct" not in str(column.type), f"The column `{column.name}` holds mappings. Give it as text.")
    return table


def without_trained(data: ChainDataset, train: pa.Table) -> ChainDataset:
    """Test questions that occur in `train` are left out, and counted. Facts are tested as they were trained."""
    splits, counts, notes = dict(data.splits), dict(data.counts), list(data.notes)
    for split, table in data.splits.items():
        if split in ("train", "train_sample"):
            continue
        seen = zip(pc.is_in(table["question"], train["question"]).to_pylist(), table.to_pylist(), strict=True)
        splits[split] = table.filter([not is_seen or data.task.is_fact(row) for is_seen, row in seen])
        require(len(splits[split]), f"Every question of {split} occurs in training. Train on fewer, or ask others.")
        counts[f"{split}_questions_left_out_as_trained"] = dropped = len(table) - len(splits[split])
        if dropped:
            notes.append(f"{dropped:,} of the {len(table):,} questions of {split} occur in training, and are left out.")
    return replace(data, splits=splits, counts=counts, notes=tuple(notes))


def _warnings(data: ChainDataset) -> Iterator[str]:
    known = set(data.task.symbols(data.splits["train"], data.style))
    for split, table in data.evaluation_splits.items():
        if known and (unknown := sorted(set(data.task.symbols(table, data.style)) - known)):
            listed = " ".join(unknown[:5])
            yield f"Warning: {len(unknown):,} words of {split} ({listed}) occur in no training row, so none is learnt."
        if split.startswith("test") and (repeats := len(table) - len(table["question"].unique())):
            yield f"Warning: {repeats:,} rows of {split} repeat a question, so its intervals are too narrow."


def generated_dataset(task: Task, built: Any, style: str) -> ChainDataset:
    require(
        isinstance(built, Mapping) and "train" in built and len(built) > 1,
        f'The `build` of {task.name} must give rows by split, as in {{"train": rows, "test_id": rows}}.',
    )
    splits = {split: _table(task, split, rows, check_style(task, style)) for split, rows in built.items()}
    train = splits["train"]
    sample = evenly_spaced(train.filter(pc.list_value_length(train["steps"]).cast(pa.bool_())), TRAIN_SAMPLE_ROWS)
    require(len(sample), f"No training row of {task.name} has steps, so CoT and direct training would be the same.")
    data = without_trained(ChainDataset({"train": train, "train_sample": sample} | splits), train)
    return with_misread_counted(replace(data, notes=(*data.notes, *_warnings(data))))

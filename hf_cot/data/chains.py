"""A dataset in memory: Arrow tables of chains by split, and what built them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import require
from hf_cot.core.registry import TASKS
from hf_cot.core.task import ROW_VERSION, Reasoning, Task

# Rows become Python objects only this many at a time, so memory does not grow with the dataset.
BATCH_ROWS = 20_000


class LeftOut(NamedTuple):
    """A row of a source that is in no split."""

    place: str
    reason: str
    ending: str


@dataclass(frozen=True)
class ChainDataset:
    splits: dict[str, pa.Table]
    build: dict[str, Any] = field(default_factory=dict)
    """`command` (the word after `hf-cot data`) and its `settings`."""

    graph_fingerprint: str | None = None
    """Of the facts, what is held out and the tests' seed. The same for any λ, noise and hop counts."""

    noise: dict[str, Any] | None = None
    """`ratio`, `target`, `seed` and the number of `rows` changed, if noise was added."""

    counts: dict[str, int] = field(default_factory=dict)
    """What became of the rows of a user's sources."""

    notes: tuple[str, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    """These two are for whoever builds the dataset. They name local files, so they are not saved."""

    row_version: int = ROW_VERSION
    """That of the run which the rows are for."""

    run_style: str | None = None
    """That run's, which need not be the dataset's."""

    @cached_property
    def task(self) -> Task:
        task = TASKS.get(self.splits["train"]["task"][0].as_py())
        return (task if self.row_version > 1 else task.in_first_release()).in_style(self.run_style or self.style)

    @property
    def style(self) -> str:
        return self.splits["train"]["style"][0].as_py()

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(table) for name, table in self.splits.items()}

    @cached_property
    def evaluation_splits(self) -> dict[str, pa.Table]:
        splits = self.splits if self.task.tests_trained_questions else self.untrained(self.splits["train"])
        return {name: table for name, table in splits.items() if name != "train"}

    def untrained(self, train: pa.Table) -> dict[str, pa.Table]:
        """The splits, less the test questions that occur in `train`. Facts are tested as they were trained."""
        splits = dict(self.splits)
        for split, table in self.splits.items():
            if split not in ("train", "train_sample"):
                seen = pc.is_in(_spaced(table["question"]), _spaced(train["question"])).to_pylist()
                rows = (row for batch in row_batches(table) for row in batch)
                splits[split] = table.filter(
                    [not was or self.task.is_fact(row) for was, row in zip(seen, rows, strict=True)]
                )
                require(
                    len(splits[split]), f"Every question of {split} occurs in training. Train on fewer, or ask others."
                )
        return splits

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every value, whatever the chunking or the Parquet writer."""
        digest = hashlib.sha256()
        for name, table in sorted(self.splits.items()):
            for column in sorted(table.column_names):
                digest.update(f"{name}/{column}/{len(table)}".encode())
                for start in range(0, len(table), 1 << 16):
                    for part in _parts(table[column].slice(start, 1 << 16).combine_chunks()):
                        digest.update(part)
        return digest.hexdigest()[:16]


def _spaced(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """With one space between words, as a model that reads words sees them."""
    return pc.binary_join(pc.utf8_split_whitespace(texts), " ")


def _parts(values: pa.Array) -> Iterator[bytes]:
    """The lengths (-1 for null) and then the content of an array, as bytes."""
    if pa.types.is_list(values.type):
        yield pc.list_value_length(values).fill_null(-1).to_numpy().astype("<i8").tobytes()
        yield from _parts(values.flatten())
        return
    text = values.cast(pa.string())
    yield pc.binary_length(text).fill_null(-1).to_numpy().astype("<i8").tobytes()
    yield pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text.fill_null("")), "")[0].as_buffer().to_pybytes()


def row_batches(table: pa.Table) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, len(table), BATCH_ROWS):
        yield table.slice(start, BATCH_ROWS).to_pylist()


def write_rows(task: Task, rows: list[dict[str, Any]], reasoning: Reasoning, style: str) -> tuple[list[str], list[str]]:
    """The prompts and the completions of some rows."""
    pairs = [task.write(row, reasoning, style) for row in rows]
    return [prompt for prompt, _ in pairs], [completion for _, completion in pairs]


def evenly_spaced(table: pa.Table, limit: int | None) -> pa.Table:
    """At most `limit` rows from all over the table, so that each hop count keeps its share."""
    if limit is None or len(table) <= limit:
        return table
    return table.take(np.arange(limit) * len(table) // limit)


def with_steps(table: pa.Table) -> pa.Table:
    return table.filter(pc.list_value_length(table["steps"]).cast(pa.bool_()))


def table_of(rows: Iterable[dict[str, Any]], schema: pa.Schema | None = None) -> pa.Table:
    """Without a schema, the columns are those of the first row, and their types are found from the values."""
    rows, tables = iter(rows), [schema.empty_table()] if schema else []
    while batch := list(islice(rows, BATCH_ROWS)):
        tables.append(pa.Table.from_pylist(batch, schema=schema))
    return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})


def before_noise(row: dict[str, Any]) -> dict[str, Any]:
    return (
        row if row.get("clean_answer") is None else row | {"steps": row["clean_steps"], "answer": row["clean_answer"]}
    )

"""The one way in which a user's questions and solutions enter a dataset."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.traces import THINKING_STEPS
from hf_cot.data.cells import Located, as_object
from hf_cot.data.chains import ChainDataset, LeftOut, with_steps
from hf_cot.data.columns import Columns, Wanted, find_columns
from hf_cot.data.misread import MISREAD
from hf_cot.data.row_texts import RowTexts, read_texts
from hf_cot.data.sameness import ORIGINAL, is_among, trained_hashes
from hf_cot.data.sources import read_source
from hf_cot.data.unused_columns import is_filled, is_working, may_be_needed, new_texts, unused_columns
from hf_cot.plugins.task import Task

# Where a dataset has this column, it marks the test rows whose question occurs in training.
IN_TRAIN = "in_train"
# A dataset keeps this column only if it has a trace.
THINKING_FIELD = pa.field(THINKING_STEPS, pa.int64())
# Each column is judged by this many of the rows that fill it.
_SAMPLE_ROWS = 200
_ENDING = 80
_NAMED_ROWS = 5
_MISREAD_CAUSE = (
    "they would score as wrong if a model wrote them word for word, as a step reads as the answer or as a new "
    "question, or the answer is not one value"
)


class Source(NamedTuple):
    name: str
    split: str
    limit: int | None
    columns: Columns
    unused: list[str]
    """The columns that are not read, less those that only repeat what is."""


def with_original(schema: pa.Schema, sources: Iterable[Source]) -> pa.Schema:
    """With a column for the question that a row rephrases, if any of the sources has one."""
    has_one = any(source.columns.original for source in sources)
    return schema.append(pa.field(ORIGINAL, pa.string())) if has_one else schema


def _sample(rows: Iterator[Located]) -> list[tuple[str, dict[str, Any]]]:
    """JSON rows need not all have the same keys, and a column may be empty in all but a table's last rows."""
    sample: list[Located] = []
    filled: Counter[str] = Counter()
    for place, row in rows:
        names = [name for name, value in as_object(place, row).items() if is_filled(value)]
        if len(sample) < _SAMPLE_ROWS or any(filled[name] < _SAMPLE_ROWS for name in names):
            sample.append((place, row))
            filled.update(names)
    return sample


@dataclass
class Importer:
    """Reads sources as questions, replies and answers, and keeps account of every row."""

    wanted: Wanted
    read: Callable[[str, str], Iterator[Located]] = read_source
    rows_read: int = 0
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def open(self, name: str, split: str, limit: int | None = None) -> Source:
        """Finds the columns, and stops if the questions may need one that is not read."""
        sample, wanted = _sample(islice(self.read(name, split), limit)), self.wanted
        require(sample, f"{name} has no rows. Name another source for --{split}.")
        columns = find_columns(name, [row for _, row in sample], wanted, lenient=split == "test")
        read = [(row, read_texts(place, row, columns, wanted.gap)) for place, row in sample]
        fit = [(row, texts) for row, texts in read if not texts.unfit]
        unused = unused_columns(fit, [*columns.used, *wanted.ignored, *wanted.other])
        if needed := [column for column, filled in unused.items() if may_be_needed(column, filled)]:
            raise HfCotError(
                f"{name} has `{'`, `'.join(needed):.300}`, which the questions may need and which would not be read: "
                f"`{needed[0]}` holds {unused[needed[0]][0][1]!r:.60}. If a column is part of the question or the "
                f"steps, {wanted.rename}. If not, leave it out with --ignore-column."
            )
        not_read = f" Not read: {', '.join(unused):.300}." if unused else ""
        self.notes.append(f"{name}, for --{split}: {columns}.{not_read}")
        return Source(name, split, limit, columns, [column for column in unused if new_texts(unused[column])])

    def rows(self, source: Source) -> Iterator[tuple[str, dict[str, Any], RowTexts]]:
        """The place, the cells and the texts of each row that has a question."""
        for place, row in islice(self.read(source.name, source.split), source.limit):
            self.rows_read += 1
            texts = read_texts(place, row, source.columns, self.wanted.gap)
            if texts.unfit:
                self.leave_out(place, *texts.unfit)
            else:
                yield place, row, texts

    def leave_out(self, place: str, cause: str, text: str) -> None:
        self.left_out.append(LeftOut(place, cause, text[-_ENDING:]))

    def leave_out_misread(self, place: str, steps: list[str], answer: str) -> None:
        self.leave_out(place, _MISREAD_CAUSE, "\n".join((*steps, answer)))

    def require_rows(self, table: pa.Table, source: Source) -> None:
        if not len(table):
            last = self.left_out[-1]
            raise HfCotError(
                f"No row of {source.name} makes a chain. In {last.place}: {last.reason} ({last.ending!r}). Fix the "
                f"rows, or check that {source.columns}."
            )

    def dataset(self, task: Task, splits: dict[str, pa.Table], source: Source) -> ChainDataset:
        """With the counts and the notes. `source` is that of the training rows."""
        if all(table[THINKING_STEPS].null_count == len(table) for table in splits.values()):
            splits = {split: table.drop_columns(THINKING_STEPS) for split, table in splits.items()}
        train, notes = splits["train"], list(self.notes)
        stepless, working = len(train) - len(with_steps(train)), list(filter(is_working, source.unused))
        require(
            stepless < len(train) or not working,
            f"No row of {source.name} has steps, and `{''.join(working[:1])}` is not read. If it holds them, "
            f"{self.wanted.rename}. If not, leave it out with --ignore-column.",
        )
        if stepless:
            notes.append(f"Warning: {stepless:,} of {len(train):,} training rows have an answer and no steps.")
        counts = {
            "rows_read": self.rows_read,
            "rows_left_out": len(self.left_out),
            "train_rows_without_steps": stepless,
            MISREAD: sum(row.reason == _MISREAD_CAUSE for row in self.left_out),
        }
        hashes = trained_hashes(task, train)
        for split in list(splits)[1:]:
            table, marks = splits[split], is_among(task, splits[split], hashes)
            if IN_TRAIN in table.column_names:
                splits = splits | {split: table.set_column(table.column_names.index(IN_TRAIN), IN_TRAIN, [marks])}
            trained = marks.nonzero()[0] + 1
            counts[f"{split}_questions_also_in_train"] = len(trained)
            if len(trained):
                rows = ", ".join(map(str, trained[:_NAMED_ROWS])) + (", ..." if len(trained) > _NAMED_ROWS else "")
                notes.append(
                    f"{len(trained):,} of {len(table):,} {split} questions also occur in training ({split} "
                    f"rows {rows}). A model that is trained on this dataset is not scored on them."
                )
        return ChainDataset(splits, counts=counts, notes=tuple(notes), left_out=tuple(self.left_out), trained=hashes)

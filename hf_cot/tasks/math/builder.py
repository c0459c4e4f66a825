"""Maths datasets (D.8): a step for each line of a solution, and a note on test questions that were trained on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.data.chains import BATCH_ROWS, ChainDataset, LeftOut
from hf_cot.data.cells import unused_text_notes
from hf_cot.data.misread import MISREAD, misread_notes, scores_own_chain
from hf_cot.data.sources import Located, hub_errors, read_source
from hf_cot.tasks.math import Math, is_matchable
from hf_cot.tasks.math.answers import is_plain_working
from hf_cot.tasks.math.gold_answers import gold_warnings
from hf_cot.tasks.math.rows import Problem, question_key, read_problem, used_columns

# `type` is the source's own. `in_train` is set on test rows.
MATH_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("type", pa.string()), ("in_train", pa.bool_())])
# The repo holds several tasks, each in a folder and none as a config.
PISSA, PISSA_FOLDER = "fxmeng/pissa-dataset", "metamath"
# A few rows without an answer are slips in a large set. More mean that the source has another form.
MAX_UNANSWERED_SHARE = 0.01
_ROWS_FOR_COLUMNS = 1000


def _rows(source: str, split: str) -> Iterator[Located]:
    path = Path(source).expanduser()
    if (path / PISSA_FOLDER).is_dir() and not any(path.glob(f"{split}.*")):
        return read_source(str(path / PISSA_FOLDER), split)
    if source != PISSA or path.exists():
        return read_source(source, split)

    import datasets

    with hub_errors(f"There is no file or folder {source}", f"Download its {PISSA_FOLDER} folder and name that."):
        rows = datasets.load_dataset(source, data_dir=PISSA_FOLDER, split=split)
    return ((f"{source}, {split} row {number}", row) for number, row in enumerate(rows, 1))


def _no_answer(place: str, more: str = "") -> HfCotError:
    return HfCotError(
        f"{place} has no final answer{more}. End each solution in `#### N`, `The answer is: N` or `\\boxed{{N}}`, "
        "or remove the row."
    )


def _batch(problems: list[Problem], in_train: list[bool] | None = None) -> pa.RecordBatch:
    n = len(problems)
    columns: dict[str, Any] = dict(zip(Problem._fields, zip(*problems, strict=True), strict=True))
    columns |= {"task": [Math.name] * n, "style": [Math.styles[0]] * n, "in_train": in_train}
    return pa.record_batch([columns.get(name) or [None] * n for name in MATH_SCHEMA.names], schema=MATH_SCHEMA)


def _scores_own_chain(problem: Problem) -> bool:
    if is_plain_working("\n".join(problem.steps)):
        return is_matchable(problem.answer or "")
    return scores_own_chain(Math(), problem._asdict(), Math.styles[0])


@dataclass
class _Reading:
    """Turns sources into problems, and keeps account of every row."""

    rows_read: int = 0
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    misread: list[str] = field(default_factory=list)

    def problems(self, source: str, split: str, limit: int | None = None) -> Iterator[tuple[str, Problem]]:
        """All but the rows that say themselves that they have no answer."""
        rows, kept = islice(_rows(source, split), limit), 0
        first = list(islice(rows, _ROWS_FOR_COLUMNS))
        require(first, f"{source} has no rows. Name another source for --{split}.")
        for place, row in chain(first, rows):
            self.rows_read += 1
            problem = read_problem(place, row)
            if problem.void:
                self.left_out.append(LeftOut(place, *problem.void))
                continue
            if problem.answer and not _scores_own_chain(problem):
                self.misread.append(place)
            kept += 1
            yield place, problem
        if not kept:
            raise _no_answer(self.left_out[-1].place, f" ({self.left_out[-1].reason}), and neither has any other row")
        used = {name for place, row in first for name in used_columns(row, place)}
        fix = "If it is part of the problem, use `hf-cot data chains` and repeat --question-column."
        self.notes += unused_text_notes(source, (row for _, row in first), used, fix)


def _notes(train: pa.Table, in_train: list[bool]) -> Iterator[str]:
    if seen := [str(row) for row, found in enumerate(in_train, 1) if found]:
        rows = ", ".join(seen[:5]) + (", ..." if seen[5:] else "")
        yield (
            f"Warning: {len(seen):,} of {len(in_train):,} test questions also occur in training (test rows {rows}). "
            "The column `in_train` marks them."
        )
    if bare := pc.sum(pc.equal(pc.list_value_length(train["steps"]), 0)).as_py():
        yield f"Warning: {bare:,} of {len(train):,} training rows have no steps, so CoT trains only their answer."


def build_math(train: str, test: str, limit: int | None = None) -> ChainDataset:
    """The first `limit` rows of `train`, and all of `test`."""
    reading = _Reading()
    located = list(reading.problems(test, "test"))  # the smaller one first, so that a mistake in it shows at once
    for place in (place for place, problem in located if problem.answer is None):
        raise _no_answer(place)
    tests = [problem for _, problem in located]
    unseen = {question_key(problem.question) for problem in tests}
    source, batches, unanswered, answers, total = reading.problems(train, "train", limit), [], [], [], 0
    while rows := list(islice(source, BATCH_ROWS)):
        total += len(rows)
        unanswered += [
            LeftOut(place, "no final answer", "".join(problem.steps[-1:])[-80:])
            for place, problem in rows
            if problem.answer is None
        ]
        if len(unanswered) > MAX_UNANSWERED_SHARE * total:
            raise _no_answer(unanswered[0].place, f" ({len(unanswered):,} of the first {total:,} rows have none)")
        answers += [(place, problem.answer) for place, problem in rows if problem.answer]
        if problems := [problem for _, problem in rows if problem.answer is not None]:
            asked = {text for problem in problems for text in (problem.question, problem.original_question) if text}
            unseen.difference_update(map(question_key, asked))
            batches.append(_batch(problems))
    in_train = [question_key(problem.question) not in unseen for problem in tests]
    splits = {"train": pa.Table.from_batches(batches), "test": pa.Table.from_batches([_batch(tests, in_train)])}
    left_out = (*reading.left_out, *unanswered)
    counts = {"rows_read": reading.rows_read, "rows_left_out": len(left_out)}
    counts |= {"test_questions_also_in_train": sum(in_train), MISREAD: len(reading.misread)}
    warnings = [
        *gold_warnings([(place, problem.answer or "") for place, problem in located], "test answers"),
        *gold_warnings(answers, "training answers"),
    ]
    notes = [*(f"Warning: {text}" for text in warnings), *dict.fromkeys(reading.notes), *misread_notes(reading.misread)]
    notes += _notes(splits["train"], in_train)
    return ChainDataset(splits, counts=counts, notes=tuple(notes), left_out=left_out)

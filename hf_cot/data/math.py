"""Maths datasets (D.8): a step for each line of a solution, and a note on test questions that were trained on."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.data.chains import BATCH_ROWS, ChainDataset, LeftOut
from hf_cot.data.folder import check_output_folder, write_dataset
from hf_cot.data.math_rows import Problem, question_key, read_problem
from hf_cot.data.noise import add_noise, check_noise
from hf_cot.data.sources import Located, hub_errors, read_source, source_labels
from hf_cot.errors import HfCotError, require
from hf_cot.tasks.base import CHAIN_SCHEMA, NoiseTarget
from hf_cot.tasks.math import Math, is_matchable

# `type` is the source's own. `in_train` is set on test rows.
MATH_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("type", pa.string()), ("in_train", pa.bool_())])
# The repo holds several tasks, each in a folder and none as a config.
PISSA, PISSA_FOLDER = "fxmeng/pissa-dataset", "metamath"
# A few rows without an answer are slips in a large set. More mean that the source has another form.
MAX_UNANSWERED_SHARE = 0.01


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


def _test_problems(source: str) -> list[Problem]:
    problems = []
    for place, row in _rows(source, "test"):
        problems.append(read_problem(place, row))
        if problems[-1].answer is None:
            raise _no_answer(place)
    require(problems, f"{source} has no rows. Name another source for --test.")
    return problems


def math_build(train: str, test: str, limit: int | None) -> dict[str, Any]:
    labels = source_labels([train, test])
    return {"command": "math", "settings": {"train": labels[train], "test": labels[test], "limit": limit}}


def _notes(train: pa.Table, tests: list[Problem], in_train: list[bool]) -> Iterator[str]:
    if lost := [row for row, problem in enumerate(tests, 1) if not is_matchable(problem.answer or "")]:
        yield (
            f"Warning: {len(lost):,} of {len(tests):,} test answers would score as wrong if a model wrote them word "
            f"for word, such as {tests[lost[0] - 1].answer!r:.60} in test row {lost[0]}. Write each as one value."
        )
    if seen := [str(row) for row, found in enumerate(in_train, 1) if found]:
        rows = ", ".join(seen[:5]) + ", ..." * (len(seen) > 5)
        yield (
            f"Warning: {len(seen):,} of {len(in_train):,} test questions also occur in training (test rows {rows}). "
            "The column `in_train` marks them."
        )
    if bare := pc.sum(pc.equal(pc.list_value_length(train["steps"]), 0)).as_py():
        yield f"Warning: {bare:,} of {len(train):,} training rows have no steps, so CoT trains only their answer."


def build_math(train: str, test: str, limit: int | None = None) -> ChainDataset:
    """The first `limit` rows of `train`, and all of `test`."""
    tests = _test_problems(test)  # the smaller one first, so that a mistake in it shows at once
    unseen = {question_key(problem.question) for problem in tests}
    source = ((place, read_problem(place, row)) for place, row in islice(_rows(train, "train"), limit))
    batches, left_out, total = [], [], 0
    while rows := list(islice(source, BATCH_ROWS)):
        total += len(rows)
        left_out += [
            LeftOut(place, "no final answer", "".join(problem.steps[-1:])[-80:])
            for place, problem in rows
            if problem.answer is None
        ]
        if len(left_out) > MAX_UNANSWERED_SHARE * total:
            raise _no_answer(left_out[0].place, f" ({len(left_out):,} of the first {total:,} rows have none)")
        if problems := [problem for _, problem in rows if problem.answer is not None]:
            asked = {text for problem in problems for text in (problem.question, problem.original_question) if text}
            unseen.difference_update(map(question_key, asked))
            batches.append(_batch(problems))
    require(batches, f"{train} has no rows. Name another source for --train.")
    in_train = [question_key(problem.question) not in unseen for problem in tests]
    splits = {"train": pa.Table.from_batches(batches), "test": pa.Table.from_batches([_batch(tests, in_train)])}
    counts = {"rows_read": total + len(tests), "rows_left_out": len(left_out)}
    counts["test_questions_also_in_train"] = sum(in_train)
    notes = tuple(_notes(splits["train"], tests, in_train))
    return ChainDataset(splits, math_build(train, test, limit), counts=counts, notes=notes, left_out=tuple(left_out))


def make_math(
    folder: Path,
    train: str,
    test: str,
    limit: int | None = None,
    noise_ratio: float = 0.0,
    noise_target: NoiseTarget = "steps",
    noise_seed: int = 0,
    overwrite: bool = False,
) -> ChainDataset:
    check_noise(noise_ratio, noise_target, noise_seed)
    check_output_folder(folder, math_build(train, test, limit), overwrite)
    data = add_noise(build_math(train, test, limit), noise_ratio, noise_target, noise_seed)
    write_dataset(data, folder, overwrite)
    return data

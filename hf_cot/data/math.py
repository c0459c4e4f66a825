"""Maths datasets (D.8): a step for each line of a solution, and a note on test questions that were trained on."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.data.chains import BATCH_ROWS, ChainDataset
from hf_cot.data.folder import check_output_folder, write_dataset
from hf_cot.data.math_rows import Problem, read_problem
from hf_cot.data.noise import add_noise, check_noise
from hf_cot.data.sources import Located, hub_errors, read_source, source_label
from hf_cot.errors import HfCotError, require
from hf_cot.tasks.base import CHAIN_SCHEMA, NoiseTarget
from hf_cot.tasks.math import Math

# `type` is the source's own. `in_train` is set on test rows.
MATH_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("type", pa.string()), ("in_train", pa.bool_())])
# The repo holds several tasks, each in a folder and none as a config.
PISSA, PISSA_FOLDER = "fxmeng/pissa-dataset", "metamath"
# A few rows without an answer are slips in a large set. More mean that the source has another form.
MAX_UNANSWERED_SHARE = 0.01


class MathData(NamedTuple):
    chains: ChainDataset
    unanswered: list[str]
    """Where the training rows are that were left out for having no final answer."""

    @property
    def overlap(self) -> list[int]:
        """The test rows, counted from 1, whose question occurs in training."""
        return [row for row, seen in enumerate(self.chains.splits["test"]["in_train"].to_pylist(), 1) if seen]

    @property
    def without_steps(self) -> int:
        return pc.sum(pc.equal(pc.list_value_length(self.chains.splits["train"]["steps"]), 0)).as_py()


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


def question_key(question: str) -> str:
    """The same for two questions that differ only in spacing, letter case or the kind of apostrophe."""
    return "".join(question.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())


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
    return {"command": "math", "settings": {"train": source_label(train), "test": source_label(test), "limit": limit}}


def read_math(train: str, test: str, limit: int | None = None) -> MathData:
    """The first `limit` rows of `train`, and all of `test`."""
    tests = _test_problems(test)  # the smaller one first, so that a mistake in it shows at once
    unseen = {question_key(problem.question) for problem in tests}
    source = ((place, read_problem(place, row)) for place, row in islice(_rows(train, "train"), limit))
    batches, unanswered, total = [], [], 0
    while rows := list(islice(source, BATCH_ROWS)):
        total += len(rows)
        unanswered += [place for place, problem in rows if problem.answer is None]
        if len(unanswered) > MAX_UNANSWERED_SHARE * total:
            raise _no_answer(unanswered[0], f" ({len(unanswered):,} of the first {total:,} rows have none)")
        if problems := [problem for _, problem in rows if problem.answer is not None]:
            asked = {text for problem in problems for text in (problem.question, problem.original_question) if text}
            unseen.difference_update(map(question_key, asked))
            batches.append(_batch(problems))
    require(batches, f"{train} has no rows. Name another source for --train.")
    test_rows = _batch(tests, [question_key(problem.question) not in unseen for problem in tests])
    splits = {"train": pa.Table.from_batches(batches), "test": pa.Table.from_batches([test_rows])}
    return MathData(ChainDataset(splits, math_build(train, test, limit)), unanswered)


def build_math(train: str, test: str, limit: int | None = None) -> ChainDataset:
    return read_math(train, test, limit).chains


def make_math(
    folder: Path,
    train: str,
    test: str,
    limit: int | None = None,
    noise_ratio: float = 0.0,
    noise_target: NoiseTarget = "steps",
    noise_seed: int = 0,
    overwrite: bool = False,
) -> MathData:
    check_noise(noise_ratio, noise_target, noise_seed)
    check_output_folder(folder, math_build(train, test, limit), overwrite)
    data = read_math(train, test, limit)
    data = data._replace(chains=add_noise(data.chains, noise_ratio, noise_target, noise_seed))
    write_dataset(data.chains, folder, overwrite)
    return data

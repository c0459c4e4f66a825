"""Any CoT dataset as chains of the maths or the text task."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.registry import TASKS
from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.core.task import Task
from hf_cot.data.chains import ChainDataset, LeftOut, row_batches, table_of
from hf_cot.data.cells import unused_text_notes
from hf_cot.data.generated import ready_for_scratch
from hf_cot.data.misread import MISREAD, misread_notes, scores_own_chain
from hf_cot.data.sources import Located, read_source
from hf_cot.tasks.math.gold_answers import MISSING, check_separators, gold_warnings, marks_missing
from hf_cot.tasks.math.rows import plain_answer
from hf_cot.tasks.shared.plain import PLAIN_STYLES
from hf_cot.tasks.text import DEFAULT_MATCHER
from hf_cot.tasks.text.answers import choice_letter
from hf_cot.tasks.text.rows import Columns, find_columns, read_parts
from hf_cot.tasks.text.settings import OOD_SPLIT, ChainsSettings
from hf_cot.tasks.text.splits import Holdout, drawn_for_test, folded

DEFAULT_TEST_FRACTION = 0.1
MATH_SHARE = 0.8
TEXT_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("matcher", pa.string())])
# JSON rows need not all have the same keys. A source's columns are those of its first rows.
_ROWS_FOR_COLUMNS = 1000
_ENDING = 80
_READ_SCHEMA = pa.schema(
    [*map(CHAIN_SCHEMA.field, ("question", "steps", "answer")), ("place", pa.string()), ("held", pa.bool_())]
)
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n=]*=[^<>\n]*>>")
_LATEX = re.compile(r"\\(?:text\w*|mbox|begin|end)\{[^{}]*\}|\\[A-Za-z]+")
# A word, or what arithmetic would misread: a code such as 007 or B12, single digits, a date, a time or a version.
_NOT_MATHS = re.compile(r"[^\W\d]{3}|^0\d|^\d(?: \d)+$|^[A-Z]+\d+$|^\d+(?:-\d+)+$|\d:\d|\d\.\d+\.\d|\d/\d+/\d")


def _objects(rows: Iterator[Located]) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, row in rows:
        if not isinstance(row, dict):
            raise HfCotError(f"{place} is not an object with columns. Give one object a line, or one array of them.")
        yield place, row


def _is_maths(answer: str) -> bool:
    return bool(re.search(r"[\d\\]", answer)) and not _NOT_MATHS.search(_LATEX.sub(" ", answer))


def _task_and_matcher(settings: ChainsSettings, answers: list[str]) -> tuple[Task, str | None]:
    given = [answer for answer in answers if not marks_missing(answer)] or answers
    is_maths = not settings.matcher and sum(map(_is_maths, given)) >= MATH_SHARE * len(given)
    task = TASKS.get(settings.task or ("math" if is_maths else "text"))
    if task.name == "math":
        return task, None
    return task, settings.matcher or ("choice" if all(map(choice_letter, answers)) else DEFAULT_MATCHER)


@dataclass
class _Conversion:
    """Turns sources into tables, and keeps account of every row."""

    settings: ChainsSettings
    rows_read: int = 0
    notes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    misread: list[str] = field(default_factory=list)
    maths_answers: list[tuple[str, str]] = field(default_factory=list)
    local_number: HfCotError | None = None
    """It is a fault only if the answers turn out to be maths."""

    def open(self, source: str, split: str) -> tuple[Iterator[tuple[str, dict[str, Any]]], Columns]:
        rows = _objects(read_source(source, split))
        first = list(islice(rows, _ROWS_FOR_COLUMNS))
        require(first, f"{source} has no rows. Name another source for --{split}.")
        named = Columns(self.settings.question_column, self.settings.steps_column, self.settings.answer_column)
        present = list(dict.fromkeys(name for _, row in first for name in row))
        columns = find_columns(source, present, named, lenient=split == "test")
        self.notes.append(f"{source}, for --{split}: {columns}.")
        used = [*columns.used, *(rule.partition("=")[0] for rule in self.settings.holdout)]
        fix = "To join columns, repeat --question-column or --steps-column."
        self.notes += unused_text_notes(source, (row for _, row in first), used, fix)
        return chain(first, rows), columns

    def read(self, rows: Iterator[tuple[str, dict[str, Any]]], columns: Columns, holdout: Holdout) -> Iterator[Any]:
        for place, row in rows:
            self.rows_read += 1
            held = bool(holdout.rules) and holdout.holds(place, row)
            parts = read_parts(place, row, columns)
            try:
                check_separators(place, row, columns.answer)
            except HfCotError as error:
                self.local_number = self.local_number or error
            if parts.problem:
                self.left_out.append(LeftOut(place, parts.problem, parts.answer[-_ENDING:]))
            else:
                yield parts._asdict() | {"place": place, "held": held}

    def chains(self, table: pa.Table, task: Task, matcher: str | None) -> Iterator[dict[str, Any]]:
        style = self.settings.style
        for row in chain.from_iterable(row_batches(table)):
            row |= {"task": task.name, "style": style, "matcher": matcher}
            if task.name == "math":
                if marks_missing(row["answer"]):
                    self.left_out.append(LeftOut(row["place"], MISSING, row["answer"]))
                    continue
                row["answer"] = plain_answer(row["answer"])
                self.maths_answers.append((row["place"], row["answer"]))
                row["steps"] = list(filter(None, (_CALCULATOR_NOTE.sub("", step).strip() for step in row["steps"])))
            elif matcher == "choice":
                if not (letter := choice_letter(row["answer"])):
                    ending = row["answer"][-_ENDING:]
                    self.left_out.append(LeftOut(row["place"], "the answer is not the letter of one choice", ending))
                    continue
                row["answer"] = letter
            if not scores_own_chain(task.in_style(style), row, style):
                self.misread.append(row["place"])
            yield row

    def require_rows(self, table: pa.Table, source: str) -> None:
        if not len(table):
            last = self.left_out[-1]
            raise HfCotError(
                f"No row of {source} makes a chain. In {last.place}: {last.reason} ({last.ending!r}). Check "
                "--question-column, --steps-column, --answer-column and --matcher."
            )

    def tables(self, holdout: Holdout) -> dict[str, pa.Table]:
        """The chains of each source, with a `held` column."""
        sources = {"train": self.settings.train, **self.settings.tests}
        # Every source is opened first, so that a wrong path or column shows at once.
        opened = {split: self.open(source, split.partition("_")[0]) for split, source in sources.items()}
        tables = {}
        for split, source in sources.items():
            rules = holdout if split in ("train", "test") else Holdout(())
            tables[split] = table_of(self.read(*opened[split], rules), _READ_SCHEMA)
            self.require_rows(tables[split], source)
            if split == "train":
                holdout.check_met(source)

        task, matcher = _task_and_matcher(self.settings, tables["train"]["answer"].to_pylist())
        if task.name == "math" and self.local_number:
            raise self.local_number
        if not self.settings.task or matcher != self.settings.matcher:
            self.notes.append(
                f"Chosen from the answers: --task {task.name}{f' --matcher {matcher}' if matcher else ''}."
            )
        answers = [answer for table in tables.values() for answer in table["answer"].to_pylist()]
        if matcher != "choice" and (letters := list(filter(choice_letter, answers))):
            self.notes.append(
                f"Warning: {len(letters):,} of {len(answers):,} answers look like the letter of a choice, such as "
                f"{letters[0]!r:.60}, but are not compared as one. If they are choices, build them as a dataset of "
                "their own with --matcher choice."
            )
        schema = (TEXT_SCHEMA if matcher else CHAIN_SCHEMA).append(_READ_SCHEMA.field("held"))
        for split, source in sources.items():
            tables[split] = table_of(self.chains(tables[split], task, matcher), schema)
            self.require_rows(tables[split], source)
        return tables


def _splits(settings: ChainsSettings, tables: dict[str, pa.Table]) -> dict[str, pa.Table]:
    splits = {split: table.filter(pc.invert(table["held"])) for split, table in tables.items()}
    require(len(splits["train"]), "--holdout takes every training row. Hold out fewer values.")
    if "test" not in splits:
        drawn = drawn_for_test(splits["train"], settings.test_fraction or DEFAULT_TEST_FRACTION, settings.seed)
        splits = {"train": splits["train"].filter(~drawn), "test": splits.pop("train").filter(drawn), **splits}
    if settings.holdout:
        splits[OOD_SPLIT] = pa.concat_tables(table.filter(table["held"]) for table in tables.values())
        require(len(splits[OOD_SPLIT]), "No row that --holdout takes has a question and an answer. Hold out others.")
    return {split: table.drop_columns("held") for split, table in splits.items() if len(table)}


def build_chains(settings: ChainsSettings) -> ChainDataset:
    conversion = _Conversion(settings)
    splits = _splits(settings, conversion.tables(Holdout(settings.holdout)))
    train, notes = splits["train"], conversion.notes
    stepless = int((pc.list_value_length(train["steps"]).to_numpy() == 0).sum())
    require(
        stepless < len(train),
        f"No row of {settings.train} has steps, so CoT and direct training would be the same. Name the column that "
        "holds the reasoning with --steps-column.",
    )
    counts = {
        "rows_read": conversion.rows_read,
        "rows_left_out": len(conversion.left_out),
        "train_rows_without_steps": stepless,
        MISREAD: len(conversion.misread),
    }
    if "test" not in settings.tests:
        notes.append(f"With no --test source, {len(splits['test']):,} rows of {settings.train} were set aside as test.")
    notes += misread_notes(conversion.misread)
    notes += (f"Warning: {warning}" for warning in gold_warnings(conversion.maths_answers, "answers"))
    trained = set(map(folded, train["question"].to_pylist()))
    for split in list(splits)[1:]:
        overlap = sum(folded(question) in trained for question in splits[split]["question"].to_pylist())
        counts[f"{split}_questions_also_in_train"] = overlap
        if overlap:
            notes.append(f"Warning: {overlap:,} of the {len(splits[split]):,} questions in {split} are also in train.")
    data = ChainDataset(splits, counts=counts, notes=tuple(notes), left_out=tuple(conversion.left_out))
    return ready_for_scratch(data) if settings.style in PLAIN_STYLES else data

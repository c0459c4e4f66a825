"""Any CoT dataset as chains of the maths or the text task."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.core.traces import THINKING_STEPS, trace_steps
from hf_cot.data.cells import column_key
from hf_cot.data.chains import ChainDataset, row_batches, table_of
from hf_cot.data.column_names import REFERENCE
from hf_cot.data.columns import Wanted
from hf_cot.data.generated import ready_for_scratch
from hf_cot.data.importer import THINKING_FIELD, Importer, Source, with_original
from hf_cot.data.misread import scores_own_chain
from hf_cot.data.sameness import ORIGINAL
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import Task
from hf_cot.tasks.math import IN_ORDER
from hf_cot.tasks.math.gold_answers import check_separators, damage, gold_warnings, marks_missing
from hf_cot.tasks.math.numbers import number_value, tidy
from hf_cot.tasks.math.phrases import split_unit
from hf_cot.tasks.math.rows import other_endings, plain_answer, unfit_answer, without_calculator_notes
from hf_cot.tasks.shared.choices import choice_letter
from hf_cot.tasks.shared.plain import PLAIN_STYLES
from hf_cot.tasks.text import DEFAULT_MATCHER
from hf_cot.tasks.text.rows import steps_and_answer
from hf_cot.tasks.text.settings import OOD_SPLIT, ChainsSettings
from hf_cot.tasks.text.splits import Holdout, drawn_for_test

DEFAULT_TEST_FRACTION = 0.1
MATH_SHARE = 0.8
TEXT_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("matcher", pa.string()), THINKING_FIELD])
_HELD = pa.field("held", pa.bool_())
_READ_SCHEMA = pa.schema(
    [*map(CHAIN_SCHEMA.field, ("question", "steps", "answer")), (ORIGINAL, pa.string()), ("place", pa.string()), _HELD]
).append(THINKING_FIELD)
_LATEX = re.compile(r"\\(?:text\w*|mbox|begin|end)\{[^{}]*\}|\\[A-Za-z]+")
# A word, or what arithmetic would misread: a code such as 00501 or B12, single digits, a date, a time or a version.
# Competitions pad their answers to three digits, so 042 is a number.
_NOT_MATHS = re.compile(r"[^\W\d]{3}|^0\d{3}|^\d(?: \d)+$|^[A-Z]+\d+$|^\d+(?:-\d+)+$|\d:\d|\d\.\d+\.\d|\d/\d+/\d")
_WITH_UNIT = re.compile(r"[-+]?\d[\d,.]* (?:(?:square|cubic) )?[a-zµμ°]\S*(?: per [a-z]+)?")
_LIST = re.compile(r"[,;]| and ")
_ASKS_FOR_ROOTS = re.compile(r"(?is)(?!.*\b(?:order|sort))(?=.*\b(?:roots|zeros|solutions)\b|(?=.*\bsolve\b).*=)")


def _is_maths(answer: str) -> bool:
    is_formula = re.search(r"[\d\\]", answer) and not _NOT_MATHS.search(_LATEX.sub(" ", answer))
    return bool(is_formula or _WITH_UNIT.fullmatch(answer))


def _are_maths(answers: list[str]) -> bool:
    given = [answer for answer in answers if not marks_missing(answer)] or answers
    if all(re.fullmatch("[01]+", answer) for answer in given) and any(re.match(r"0\d", answer) for answer in given):
        return False  # strings of bits
    # A few dates among numbers are what a spreadsheet made of fractions.
    sound = [answer for answer in given if not damage(answer)]
    judged = sound if 3 * len(sound) >= len(given) else given
    return sum(map(_is_maths, judged)) >= MATH_SHARE * len(judged)


def _keeps_order(settings: ChainsSettings, row: dict[str, Any]) -> bool:
    """Numbers alone do not show that a list is a set of roots: it may be sorted, or a path."""
    is_list = _LIST.search(row["answer"]) and number_value(split_unit(tidy(row["answer"]))[0]) is None
    return bool(is_list and not settings.task and not _ASKS_FOR_ROOTS.match(row["question"]))


def _without_notes(step: str) -> str:
    """A sentence of a trace keeps the space that follows it."""
    bare = without_calculator_notes(step).strip()
    return bare and bare + step[len(step.rstrip()) :]


def _task_and_matcher(settings: ChainsSettings, answers: list[str]) -> tuple[Task, str | None]:
    task = TASKS.get(settings.task or ("math" if not settings.matcher and _are_maths(answers) else "text"))
    if task.name == "math":
        return task, None
    return task, settings.matcher or ("choice" if all(map(choice_letter, answers)) else DEFAULT_MATCHER)


@dataclass
class _Conversion:
    """Turns sources into tables. Their answers must be read before the task is known."""

    settings: ChainsSettings
    importer: Importer
    local_number: HfCotError | None = None
    """It is a fault only if the answers turn out to be maths."""

    def read(self, source: Source, holdout: Holdout) -> Iterator[dict[str, Any]]:
        for place, row, texts in self.importer.rows(source):
            held = bool(holdout.rules) and holdout.holds(place, row)
            try:
                check_separators(place, row, texts.answer or "")
            except HfCotError as error:
                self.local_number = self.local_number or error
            steps, answer = steps_and_answer(texts)
            if answer is None:
                shown = texts.answer or texts.reply or texts.question
                self.importer.leave_out(place, "no final answer of one line", shown)
                continue
            steps, thought = trace_steps(texts.reply or texts.answer or "", steps)
            parts = {"question": texts.question, "steps": steps, "answer": answer, THINKING_STEPS: thought}
            yield parts | {ORIGINAL: texts.original, "place": place, "held": held}

    def chains(self, table: pa.Table, task: Task, matcher: str | None) -> Iterator[dict[str, Any]]:
        style, importer = self.settings.style, self.importer
        judge, maths_answers = task.in_style(style), []
        for row in chain.from_iterable(row_batches(table)):
            row |= {"task": task.name, "style": style, "matcher": matcher}
            if task.name == "math":
                if cause := unfit_answer(row["answer"]):
                    importer.leave_out(row["place"], cause, row["answer"])
                    continue
                row["answer"] = plain_answer(row["answer"])
                row["matcher"] = IN_ORDER if _keeps_order(self.settings, row) else None
                row["steps"] = list(filter(None, map(_without_notes, row["steps"])))
            elif matcher == "choice":
                if not (letter := choice_letter(row["answer"])):
                    importer.leave_out(row["place"], "the answer is not the letter of one choice", row["answer"])
                    continue
                row["answer"] = letter
            if not scores_own_chain(judge, row, style):
                importer.leave_out_misread(row["place"], row["steps"], row["answer"])
                continue
            if task.name == "math":
                maths_answers.append((row["place"], row["answer"]))
            yield row
        importer.notes += (f"Warning: {warning}" for warning in gold_warnings(maths_answers, "answers"))

    def tables(self, sources: dict[str, Source], holdout: Holdout) -> tuple[Task, dict[str, pa.Table]]:
        """The task, and the chains of each source with a `held` column."""
        tables, notes = {}, self.importer.notes
        for split, source in sources.items():
            rules = holdout if split in ("train", "test") else Holdout(())
            tables[split] = table_of(self.read(source, rules), _READ_SCHEMA)
            self.importer.require_rows(tables[split], source)
            if split == "train":
                holdout.check_met(source.name)

        task, matcher = _task_and_matcher(self.settings, tables["train"]["answer"].to_pylist())
        if task.name == "math" and self.local_number:
            raise self.local_number
        if not self.settings.task or matcher != self.settings.matcher:
            notes.append(f"Chosen from the answers: --task {task.name}{f' --matcher {matcher}' if matcher else ''}.")
        answers = [answer for table in tables.values() for answer in table["answer"].to_pylist()]
        if matcher != "choice" and (letters := list(filter(choice_letter, answers))):
            notes.append(
                f"Warning: {len(letters):,} of {len(answers):,} answers look like the letter of a choice, such as "
                f"{letters[0]!r:.60}, but are not compared as one. If they are choices, build them as a dataset of "
                "their own with --matcher choice."
            )
        schema = with_original(TEXT_SCHEMA, sources.values()).append(_HELD)
        for split, source in sources.items():
            tables[split] = table_of(self.chains(tables[split], task, matcher), schema)
            self.importer.require_rows(tables[split], source)
        if all(table["matcher"].null_count == len(table) for table in tables.values()):
            tables = {split: table.drop_columns("matcher") for split, table in tables.items()}
        return task, tables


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


def _check_gold_answers(source: Source) -> None:
    """In s1K and OpenThoughts the steps are a model's attempt, whose answer is often not that of the `solution`."""
    references = [name for name in source.unused if column_key(name) in REFERENCE]
    require(
        source.columns.answer or not references,
        f"The gold answers of {source.name} would come from its steps, while `{''.join(references[:1])}` is not read "
        "and may give others. Name the true answers with --answer-column, or another test set with --test. If the "
        "steps end in the true answer, leave that column out with --ignore-column.",
    )


def build_chains(settings: ChainsSettings) -> ChainDataset:
    holdout = Holdout(settings.holdout)
    named = settings.question_column, settings.steps_column, settings.answer_column, settings.ignore_column
    importer = Importer(Wanted(*named, other=tuple(holdout.seen)))
    # Every source is opened first, so that a wrong path or column shows at once.
    names = {"train": settings.train, **settings.tests}
    sources = {split: importer.open(name, split.partition("_")[0]) for split, name in names.items()}
    for split, source in sources.items():
        if split != "train" or settings.holdout or "test" not in sources:
            _check_gold_answers(source)
    task, tables = _Conversion(settings, importer).tables(sources, holdout)
    splits = _splits(settings, tables)
    if "test" not in sources:
        importer.notes.append(
            f"With no --test source, {len(splits['test']):,} rows of {settings.train} were set aside as test."
        )
    importer.notes += other_endings(task, splits["train"])
    data = importer.dataset(task, splits, sources["train"])
    return ready_for_scratch(data) if settings.style in PLAIN_STYLES else data

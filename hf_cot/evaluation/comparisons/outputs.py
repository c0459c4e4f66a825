"""What one seed of an arm wrote: a run's predictions, an evaluation's, or a file."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hf_cot.core.alpaca import bare_question
from hf_cot.core.blocks import Record, distinct
from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json, read_json_lines
from hf_cot.data.cells import as_object, as_text, cell, has_column
from hf_cot.data.column_names import QUESTION
from hf_cot.data.groups import rows_by_type
from hf_cot.data.sources import read_source
from hf_cot.evaluation.comparisons.parts import Part, Row, part_of
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task import Task
from hf_cot.plugins.task_protocols import JudgesFiles
from hf_cot.store.layout import EVAL_RESULTS, EVAL_SETTINGS, PREDICTIONS
from hf_cot.store.runs import RECORD, RunRecord, SavedEvaluation, saved_scores
from hf_cot.store.scores import ScoreSheet

# The split of a file, which may hold the questions of any.
UNNAMED = ""
_TRUE_OR_FALSE = dict.fromkeys(("true", "1", "yes"), True) | dict.fromkeys(("false", "0", "no"), False)


@dataclass
class Split:
    whole: Part
    groups: dict[str, Part]
    task: str | None
    mode: str | None = None
    """Whether it was asked for the chain or directly, where that is on record."""

    by_sizes: frozenset[str] = frozenset()
    """The groups that go by a task's several sizes."""


@dataclass
class Outputs:
    """Those that hf_cot saved in a folder. They are read when they are first used."""

    place: Path
    scores: ScoreSheet
    settings: Record = field(default_factory=dict)
    """An evaluation's. Those of a run's final scores are in the run's."""

    run: RunRecord | None = None
    only_split: str | None = None

    @classmethod
    def of_run(cls, run: RunRecord, saved: SavedEvaluation | None = None) -> "Outputs":
        if saved:
            return cls(saved.folder, saved.scores, saved.settings, run)
        require(run.has_scores, f"{run.folder} has no final scores. Let it finish, or compare its evaluation.")
        return cls(run.folder, run.scores(), run=run)

    @classmethod
    def of_folder(cls, folder: Path) -> "Outputs":
        if (folder / RECORD).is_file():
            return cls.of_run(RunRecord.open(folder))
        if ((owner := folder.resolve().parent.parent) / RECORD).is_file():
            run = RunRecord.open(owner)
            for saved in (saved for saved in run.later_evaluations() if saved.folder == folder.resolve()):
                return cls.of_run(run, saved._replace(folder=folder))
        settings = read_json(folder / EVAL_SETTINGS) if (folder / EVAL_SETTINGS).is_file() else {}
        return cls(folder, saved_scores(folder), settings)

    @property
    def model(self) -> str:
        """The same for all outputs of one run, whatever its checkpoint and wherever it was copied to."""
        named = self.run.id if self.run else self.settings.get("run_id") or self.settings.get("model")
        return named or str(self.place.resolve())

    @property
    def shot_seed(self) -> int | None:
        """The seed that chose its examples, if it had any."""
        return self.settings["seed"] if self.settings.get("shots") else None

    @property
    def has_seed(self) -> bool:
        """A model that is no run has none, unless that chose its examples."""
        return "model" not in self.settings or self.shot_seed is not None

    @property
    def warnings(self) -> list[str]:
        if self.run and not self.settings and self.run.judged_by_earlier_rules:
            return [f"The scores of {self.place.name} are by earlier rules, and may include trained questions."]
        return []

    def _rows(self, split: str) -> list[Row]:
        path = self.place / PREDICTIONS / f"{split}.jsonl"
        name = f"{self.place.name}/{PREDICTIONS}/{path.name}"  # a report may show it, so it is no local path
        require(path.is_file(), f"There is no {name}. Score the model again with `hf-cot evaluate`.")
        return [row | {"place": f"{name}, line {line}"} for line, row in enumerate(read_json_lines(path), 1)]

    def _split(self, split: str) -> Split:
        rows, saved = self._rows(split), self.scores.parts[split]
        damaged = f"The predictions of {split} in {self.place.name} do not give its scores. Use `hf-cot evaluate`."
        require(len(rows) == saved["n"].value and all("correct" in row for row in rows), damaged)
        task, groups = TASKS.all().get(rows[0]["task"]), {}
        require("accuracy" in (whole := part_of(rows, task, saved)).values, damaged)
        for count in (count for count in self.scores.counts if count.split == split and count.group):
            if members := [row for row in rows if count.group in row.get("groups", ())]:
                groups[count.group] = part_of(members, task, self.scores.parts[count.part])
        mode = rows[0].get("reasoning") or self.settings.get("reasoning") or (self.run.writes if self.run else None)
        by_sizes = frozenset(count.group for count in self.scores.counts if count.split == split and count.sizes)
        return Split(whole, groups, rows[0]["task"], mode, by_sizes)

    @cached_property
    def splits(self) -> dict[str, Split]:
        return {split: self._split(split) for split in self.scores.scored_splits if self.only_split in (None, split)}


def is_saved(folder: Path) -> bool:
    """Whether it is a run or an evaluation."""
    return (folder / RECORD).is_file() or (folder / EVAL_RESULTS).is_file()


def _text(place: str, row: Row, *columns: str) -> str | None:
    """That of the first of these columns that holds one."""
    values = (cell(row, column) for column in columns)
    return next(filter(None, (as_text(place, "", each) for each in values if not isinstance(each, list | dict))), None)


def _judged_row(place: str, row: Row, columns: Mapping[str, str]) -> Row:
    correct = _TRUE_OR_FALSE.get((_text(place, as_object(place, row), "correct") or "").lower())
    require(correct is not None, f"{place} has {cell(row, 'correct')!r:.40} in `correct`. Write true or false.")
    question = _text(place, row, *QUESTION, columns.get("prompt_column", "prompt"))
    kept = "verdicts", "samples", "matcher", "faults", "valid_steps", "first_fault"
    of_ours = {name: row[name] for name in kept if name in row and _is_ours(row)}
    return {
        "place": place,
        "question": question and bare_question(question),
        "question_id": _text(place, row, "question_id") if _is_ours(row) else None,
        "answer": _text(place, row, columns.get("answer_column", "answer")),
        "type": cell(row, "type"),
        "correct": correct,
        "verdicts": {},
    } | of_ours


def _is_ours(row: Row) -> bool:
    """Whether it is a prediction as hf_cot saves them."""
    return "predicted_steps" in row and isinstance(row.get("verdicts"), dict)


class FileOutputs(Outputs):
    """Those in any other file. Its `correct` column says which are right, or else a task judges them."""

    def __init__(self, path: Path, columns: Mapping[str, str]) -> None:
        super().__init__(path, ScoreSheet())
        self.columns, self.found = columns, list[str]()
        place, first = next(read_source(str(path), "test"), ("", {}))
        require(place, f"{path} has no rows. Name a file of saved outputs.")
        self.is_judged = has_column(as_object(place, first), "correct") and "output_column" not in columns
        # Other tools use `task` for a benchmark's name.
        named = _text(place, first, "task")
        self.task = named if named in TASKS.all() or _is_ours(first) else None

    @property
    def model(self) -> str:
        return hashlib.sha256(self.place.read_bytes()).hexdigest()

    @property
    def warnings(self) -> list[str]:
        return [f"{self.place}: {warning}" for warning in self.found]

    def _judges(self) -> Iterator[Any]:
        tasks = (task for name, task in TASKS.all().items() if self.task in (None, name))
        return (task for task in tasks if isinstance(task, JudgesFiles))

    def _judged(self) -> tuple[list[Row], Task | None]:
        if self.is_judged:
            rows = [_judged_row(*each, self.columns) for each in read_source(str(self.place), "test")]
            return rows, TASKS.all().get(self.task or "")
        for task in self._judges():
            rows, warnings = task.judge_file(str(self.place), self.columns)
            self.found = [f"It is judged by the rules of the {task.name} task."] * (not self.task) + warnings
            return rows, task
        raise HfCotError(
            f"{self.place} does not say which outputs are right, and the {self.task} task judges no file. "
            "Add a column `correct`, or score the model with `hf-cot evaluate`."
        )

    @cached_property
    def splits(self) -> dict[str, Split]:
        rows, task = self._judged()
        types = rows_by_type([row.get("type") for row in rows])
        groups = {name: part_of([rows[at] for at in members], task) for name, members in types.items()}
        return {UNNAMED: Split(part_of(rows, task), groups, task.name if task else self.task)}


def open_outputs(path: Path, columns: Mapping[str, str]) -> Outputs:
    """A run, an evaluation, one file of the predictions of either, or any other file."""
    if path.is_dir():
        return Outputs.of_folder(path)
    if path.resolve().parent.name == PREDICTIONS and is_saved(owner := path.resolve().parent.parent) and not columns:
        outputs = Outputs.of_folder(owner)
        if path.suffix == ".jsonl" and path.stem in outputs.scores.scored_splits:
            outputs.only_split = path.stem
            return outputs
    return FileOutputs(path, columns)


def share_task(every: list[Outputs]) -> None:
    """A file that names no task has that of the outputs that it is compared with."""
    unnamed = [each for each in every if isinstance(each, FileOutputs) and not each.task]
    named = (each.task for each in every if isinstance(each, FileOutputs) and each.task)
    saved = (split.task for each in every if not isinstance(each, FileOutputs) for split in each.splits.values())
    tasks = distinct(filter(None, (*named, *saved))) if unnamed else []
    for each in unnamed if tasks else ():
        each.task = next((name for name in tasks if isinstance(TASKS.all().get(name), JudgesFiles)), tasks[0])

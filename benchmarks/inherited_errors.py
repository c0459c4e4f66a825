"""python -m benchmarks.inherited_errors SWEEP

How often the students of a sweep make their teachers' very mistakes, from the saved predictions of a task with exact
steps. A mistake is the first wrong step or answer of a chain, with its place.

`repeats` is of the wrong rows that a student was trained on. The others are of the test questions on which a teacher
errs. `chance` gives the student's mistakes at that place to other questions. `other seeds` are the arm's students of
the other teachers, which were trained on the same noise.
"""

import argparse
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

from hf_cot.core.blocks import spread
from hf_cot.core.files import read_json_lines
from hf_cot.core.printing import print_table
from hf_cot.plugins.builds import teachers_of
from hf_cot.store.layout import PREDICTIONS
from hf_cot.store.runs import RunRecord
from hf_cot.store.study import open_study

TESTS = ("test_id", "test_mixed", "test_ood")
# By question, the place of a chain's first mistake and what was written there.
Mistakes = dict[str, tuple[int, str | None]]


def predictions(run: RunRecord, split: str) -> list[dict[str, Any]]:
    return list(read_json_lines(run.folder / PREDICTIONS / f"{split}.jsonl"))


def written_and_label(row: dict[str, Any]) -> tuple[list[str], list[str]]:
    return [*row["predicted_steps"], row["predicted_answer"]], [*row["steps"], row["answer"]]


def mistakes(run: RunRecord) -> Mistakes:
    found: Mistakes = {}
    for row in (row for split in TESTS for row in predictions(run, split)):
        for place, (written, true) in enumerate(zip_longest(*written_and_label(row))):
            if written != true:
                found.setdefault(row["question"], (place, written))
    return found


def same(teacher: Mistakes, student: Mistakes) -> float:
    return fmean(student.get(question) == mistake for question, mistake in teacher.items())


def by_chance(teacher: Mistakes, student: Mistakes) -> float:
    """The expected `same`, if each mistake of the student were drawn from all that it makes at that place."""
    made, places = Counter(student.values()), Counter(place for place, _ in student.values())
    return fmean(
        made[mistake] / places[mistake[0]] if question in student and student[question][0] == mistake[0] else 0
        for question, mistake in teacher.items()
    )


def repeats(student: RunRecord) -> list[float]:
    """Empty if its sample has no wrong row."""
    wrong = [written_and_label(row) for row in predictions(student, "train_sample") if "clean_steps" in row]
    return [fmean(written == label for written, label in wrong)] if wrong else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    study = open_study(parser.parse_args().sweep)
    errors = {run.id: mistakes(run) for _, run in study.runs()}
    rows = [["students", "repeats", "teacher's mistakes", "the same mistake", "chance", "other seeds"]]
    for cell in (cell for cell in study.cells if teachers_of(cell.runs[0].dataset["build"])):
        teachers = [errors[teachers_of(run.dataset["build"])[-1]["run"]["id"]] for run in cell.runs]
        students = [errors[run.id] for run in cell.runs]
        others = [
            fmean(same(teacher, student) for student in students if student is not own)
            for teacher, own in zip(teachers, students, strict=True)
        ]
        shares = list(map(same, teachers, students)), list(map(by_chance, teachers, students)), others
        repeated = spread([share for run in cell.runs for share in repeats(run)])
        rows.append([cell.label, repeated, ", ".join(str(len(each)) for each in teachers), *map(spread, shares)])
    print_table("Mean ± standard deviation over seeds", rows)


if __name__ == "__main__":
    main()

"""Test questions that a teacher was trained on. Its student is not tested on them, as a later run of its own is not."""

import numpy as np
import pyarrow as pa

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.sameness import is_among
from hf_cot.labelling.teacher import Teacher
from hf_cot.store.split_names import is_training


def _tests(data: ChainDataset) -> dict[str, tuple[ChainDataset, pa.Table]]:
    """Each test's rows, with the part of the dataset that they are of."""
    return {name: (part, rows) for part in data.each for name, rows in part.splits.items() if not is_training(name)}


def check_unseen_tests(teacher: Teacher) -> None:
    """Before the long work."""
    tests = _tests(teacher.source).values()
    require(
        not len(teacher.trained)
        or any(part.without_facts(rows, ~is_among(part.task, rows, teacher.trained)).any() for part, rows in tests),
        f"{teacher.saved.typed} was trained on every test question of the dataset, so its student could be scored on "
        "none. Use another teacher, or other tests.",
    )


def seen_by_teacher(data: ChainDataset, trained: np.ndarray) -> dict[str, np.ndarray]:
    """For each test that has any, the rows that the teacher was `trained` on and a student would be scored on."""
    found = {}
    for name, (part, rows) in _tests(data).items():
        seen = is_among(part.task, rows, trained) & ~is_among(part.task, rows, data.trained_questions)
        found[name] = part.without_facts(rows, seen)
    return {name: seen for name, seen in found.items() if seen.any()}

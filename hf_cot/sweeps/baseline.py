"""A sweep's `baseline`, and whether each arm can be set against it."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.folder import locate_dataset, read_dataset
from hf_cot.evaluation.comparisons.baseline import Place, baseline_for, is_baseline, named_baseline
from hf_cot.evaluation.comparisons.pairing import Paired, Unpaired
from hf_cot.evaluation.comparisons.parts import Asked, Part
from hf_cot.store.study import cell_label
from hf_cot.sweeps.datasets import Datasets


def _pairs(baseline: Place, places: Sequence[Place]) -> Iterator[tuple[Place, Place]]:
    for arm in (place for place in places if not is_baseline(place, baseline)):
        if (found := baseline_for(arm, baseline, places)) is None:
            raise HfCotError(
                f"No arm is the baseline ({cell_label(baseline)}) and has the other settings of {cell_label(arm)}. "
                "Name the baseline's variant too, and its value on each axis that only that variant has."
            )
        yield arm, found


def read_baseline(given: Any, places: Sequence[Place]) -> Place:
    """`given` is a word, or labels by axis. The result is empty for a sweep that names none."""
    if given is None:
        return {}
    require(
        given and isinstance(given, str | dict),
        "`baseline` takes a variant's name, or values of the grid as in {reasoning: direct}.",
    )
    baseline = named_baseline([given] if isinstance(given, str) else given, places)
    list(_pairs(baseline, places))
    return baseline


def check_shared_questions(baseline: Place, runs: Sequence[Any], datasets: Datasets) -> None:
    """Refuse an arm whose dataset has none of the test questions of its baseline's."""

    def folder(place: Place) -> Path | None:
        """None for the demo's graph, and for a dataset that fails, which its runs will report."""
        run = next(run for run in runs if run.cell == place)
        name, revision, variant = (run.train.get(f"dataset_{key}") for key in ("name", "revision", "config"))
        try:
            return (
                datasets.folder(run.data)
                if run.data is not None
                else name and locate_dataset(name, revision, variant)[0]
            )
        except HfCotError:
            return None

    @cache
    def tests(path: Path) -> list[Part]:
        tables = (table for split, table in read_dataset(path).splits.items() if split.startswith("test"))
        columns = (zip(table["question"].to_pylist(), table["answer"].to_pylist(), strict=True) for table in tables)
        return [Part([Asked("", question, answer) for question, answer in rows], {}) for rows in columns]

    def can_pair(one: Part, other: Part) -> bool:
        try:
            return bool(Paired([one], [other], None))
        except Unpaired:
            return False

    places = list({cell_label(run.cell): run.cell for run in runs}.values())
    for arm, base in _pairs(baseline, places) if baseline else ():
        if (one := folder(base)) and (other := folder(arm)) and one != other:
            require(
                any(can_pair(first, second) for first in tests(one) for second in tests(other)),
                f"{cell_label(arm)} is tested on other questions than its baseline, {cell_label(base)}, so the two "
                "cannot be paired. Name a baseline on an axis that keeps the tests, or leave it out.",
            )

"""Accuracy by the size of a question: hops, digits, or whatever the task counts."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hf_cot.core.blocks import Block, Picture, Table
from hf_cot.evaluation.scores import best_shortcut
from hf_cot.figures.sizes import size_figure
from hf_cot.store.scores import over_seeds
from hf_cot.store.study import Cell, Study


class _Series(NamedTuple):
    """What the settings on one figure have in common."""

    title: str
    unit: str
    trained: tuple[int, int]
    points: tuple[tuple[int, str], ...]
    """Each size, with the name of its scores."""


def _series(cell: Cell) -> Iterator[_Series]:
    """Tests that have no size in common, as in arithmetic, make one curve. Those of a graph each make their own."""
    about, scores = cell.runs[0].dataset["size"], cell.results[0]
    if not about:
        return
    tests: dict[str, dict[int, str]] = defaultdict(dict)
    for split, size in about["splits"].items():
        tests[split][size] = split
    for row in scores.counts:
        if row.size is not None:
            tests[row.split][row.size] = row.part
    tests = {split: tests[split] for split in scores.scored_splits if split in tests and split.startswith("test")}
    joined = {size: name for points in tests.values() for size, name in points.items()}
    if len(joined) == sum(map(len, tests.values())):
        tests = {" and ".join(tests): joined}
    for title, points in tests.items():
        if len(points) > 1:
            yield _Series(title, about["unit"], tuple(about["trained"]), tuple(sorted(points.items())))


def by_size(study: Study) -> Iterator[Block]:
    figures: dict[_Series, list[Cell]] = defaultdict(list)
    for cell in (cell for cell in study.cells if cell.results):
        for series in _series(cell):
            figures[series].append(cell)
    for (title, unit, trained, points), cells in figures.items():
        best = [{size: best_shortcut(cell.runs[0].shortcuts, name) or 0 for size, name in points} for cell in cells]
        shortcut = {size: max(each[size] for each in best) for size, _ in points}
        lines = {
            str(cell.label): [{size: scores.value(name) for size, name in points} for scores in cell.results]
            for cell in cells
        }
        yield Picture(f"by-size-{title}", title, size_figure(lines, shortcut, trained, unit, title))
        columns = [[over_seeds(cell.results, name) for _, name in points] for cell in cells]
        counts = (f"{min(cell.results[0].value(name, 'n') for cell in cells):,}" for _, name in points)
        rows = [
            [str(size), "yes" if trained[0] <= size <= trained[1] else "no", *texts, f"{shortcut[size]:.3f}"]
            for size, *texts in zip(shortcut, counts, *columns, strict=True)
        ]
        header = [f"{unit}s", "in the trained range", "n", *(cell.label for cell in cells), "best shortcut"]
        yield Table(f"by-size-{title}", f"Answer accuracy on {title}", [header, *rows], labels=2)

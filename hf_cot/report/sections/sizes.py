"""Accuracy by the size of a question: hops, digits, or whatever the task counts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hf_cot.core.blocks import Block, Picture, Record, Table
from hf_cot.evaluation.scores import best_shortcut
from hf_cot.figures.sizes import size_figure
from hf_cot.figures.style import ID_OR_OOD
from hf_cot.report.arms import is_test
from hf_cot.store.scores import ScoreSheet, over_seeds
from hf_cot.store.study import Study

# By split and size, the name of its scores.
Tests = dict[str, dict[int, str]]


class _Line(NamedTuple):
    label: str
    results: list[ScoreSheet]
    sizes: Record
    """What its run records of them, or of those of one part of a mixture. An evaluation alone records nothing."""

    shortcuts: Record


class _Series(NamedTuple):
    """What the settings on one figure have in common."""

    title: str
    unit: str
    trained: tuple[int, ...]
    """Empty where that is not known."""

    points: tuple[tuple[int, str], ...]
    """Each size, with the name of its scores."""


def _joined(tests: Tests) -> Tests | None:
    """Tests that have no size in common, as in arithmetic, make one curve. Those of a graph each make their own."""
    points = {size: name for own in tests.values() for size, name in own.items()}
    return {" and ".join(tests): points} if len(points) == sum(map(len, tests.values())) else None


def _curves(tests: Tests) -> Tests:
    """Where there are several kinds, `test_id_sums` is still joined to `test_ood_sums`."""
    kinds: dict[str, Tests] = defaultdict(dict)
    for split, points in tests.items():
        kinds[ID_OR_OOD.sub("", split)][split] = points
    return _joined(tests) or {title: each for own in kinds.values() for title, each in (_joined(own) or own).items()}


def _trained(sizes: Record) -> tuple[int, ...]:
    least, most = sizes.get("trained", (1, 0))
    return tuple(size for size in range(least, most + 1) if size not in sizes.get("gaps", ()))


def _series(line: _Line) -> Iterator[_Series]:
    tests: Tests = defaultdict(dict)
    scores, units = line.results[0], {}
    for split, size in line.sizes.get("splits", {}).items():
        tests[split][size] = split
    for row in scores.counts:
        if row.size is not None and row.split in line.sizes.get("tests", [row.split]):
            tests[row.split][row.size] = row.part
            units[row.part] = re.sub(r"^\d+|(_type)+$", "", row.group)
    tests = {split: tests[split] for split in scores.scored_splits if split in tests and is_test(split)}
    for title, points in _curves(tests).items():
        if len(points) > 1:
            unit = next((units[name] for name in points.values() if name in units), None) or line.sizes["unit"]
            yield _Series(title, unit, _trained(line.sizes), tuple(sorted(points.items())))


def _blocks(series: _Series, lines: list[_Line]) -> Iterator[Block]:
    title, unit, trained, points = series
    found = {size: [best_shortcut(line.shortcuts, name) for line in lines] for size, name in points}
    shortcut = {size: max(known) for size, each in found.items() if (known := [x for x in each if x is not None])}
    curves = {
        line.label: [
            {size: row.value for size, name in points if (row := each.get(name, "accuracy"))} for each in line.results
        ]
        for line in lines
    }
    yield Picture(f"by-size-{title}", title, size_figure(curves, shortcut, trained, unit, title))
    columns = {f"{unit}s": [str(size) for size, _ in points]}
    columns |= {"in the trained range": ["yes" if size in trained else "no" for size, _ in points]} if trained else {}
    labels = len(columns)
    columns["n"] = [f"{min(line.results[0].value(name, 'n') for line in lines):,}" for _, name in points]
    table = [[name, *cells] for name, cells in columns.items()]
    table += [[line.label, *(over_seeds(line.results, name) for _, name in points)] for line in lines]
    if shortcut:
        table.append(["best shortcut", *(f"{shortcut[size]:.3f}" if size in shortcut else "" for size, _ in points)])
    yield Table(
        f"by-size-{title}", f"Answer accuracy on {title}", list(map(list, zip(*table, strict=True))), labels=labels
    )


def by_size(study: Study) -> Iterator[Block]:
    lines = [
        _Line(cell.label, cell.results, sizes, cell.runs[0].shortcuts)
        for cell in study.cells
        if cell.results and (recorded := cell.runs[0].dataset["size"])
        for sizes in recorded.get("parts", [recorded])
    ]
    figures: dict[_Series, list[_Line]] = defaultdict(list)
    for line in lines or [_Line(each.label, [each.scores], {}, {}) for each in study.evaluations]:
        for series in _series(line):
            figures[series].append(line)
    for series, own in figures.items():
        yield from _blocks(series, own)

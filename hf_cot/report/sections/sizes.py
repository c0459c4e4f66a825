"""Accuracy by the size of a question: hops, digits, or whatever the task counts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from statistics import fmean
from typing import NamedTuple, TypeVar

from hf_cot.core.blocks import Block, Picture, Record, Rows, Table, spread
from hf_cot.figures.size_map import Cell, size_map
from hf_cot.figures.sizes import size_figure
from hf_cot.figures.style import ID_OR_OOD
from hf_cot.report.arms import is_test
from hf_cot.report.size_grid import Grid, pooled_accuracy, pooled_count, pooled_shortcut, smallest_groups
from hf_cot.store.scores import ScoreSheet
from hf_cot.store.study import Study

_Size = TypeVar("_Size", int, Cell)
# By split and size, the name of its scores.
Tests = dict[str, dict[_Size, str]]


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

    points: tuple[tuple[int, tuple[str, ...]], ...]
    """Each size, with the names of the scores that are pooled for it."""

    held: str = ""
    """For a task that has several sizes, what a title says of the others."""


def _joined(tests: Tests[_Size]) -> Tests[_Size] | None:
    """Tests that have no size in common, as in arithmetic, make one curve. Those of a graph each make their own."""
    points = {size: name for own in tests.values() for size, name in own.items()}
    return {" and ".join(tests): points} if len(points) == sum(map(len, tests.values())) else None


def _curves(tests: Tests[_Size]) -> Tests[_Size]:
    """Where there are several kinds, `test_id_sums` is still joined to `test_ood_sums`."""
    kinds: dict[str, Tests[_Size]] = defaultdict(dict)
    for split, points in tests.items():
        kinds[ID_OR_OOD.sub("", split)][split] = points
    return _joined(tests) or {title: each for own in kinds.values() for title, each in (_joined(own) or own).items()}


def _trained(sizes: Record) -> tuple[int, ...]:
    least, most = sizes.get("trained", (1, 0))
    return tuple(size for size in range(least, most + 1) if size not in sizes.get("gaps", ()))


def _series(line: _Line) -> Iterator[_Series]:
    tests: Tests[int] = defaultdict(dict)
    scores, units = line.results[0], {}
    for split, size in line.sizes.get("splits", {}).items():
        tests[split][size] = split
    for row in scores.counts:
        if row.size is not None and not row.sizes and row.split in line.sizes.get("tests", [row.split]):
            tests[row.split][row.size] = row.part
            units[row.part] = re.sub(r"^\d+|(_type)+$", "", row.group)
    tests = {split: tests[split] for split in scores.scored_splits if split in tests and is_test(split)}
    for title, points in _curves(tests).items():
        if len(points) > 1:
            unit = next((units[name] for name in points.values() if name in units), None) or line.sizes["unit"]
            yield _Series(title, unit, _trained(line.sizes), tuple((size, (points[size],)) for size in sorted(points)))


def _grids(line: _Line) -> Iterator[Grid]:
    """Those of a task that has several sizes."""
    by_units: dict[tuple[str, ...], Tests[Cell]] = defaultdict(lambda: defaultdict(dict))
    for split, name, sizes in smallest_groups(line.results[0]):
        if is_test(split) and split in line.sizes.get("tests", [split]):
            by_units[tuple(sizes)][split][tuple(sizes.values())] = name
    trained = frozenset(map(tuple, line.sizes.get("trained_cells", ())))
    for units, tests in by_units.items():
        yield from (Grid(title, units, cells, trained) for title, cells in _curves(tests).items())


def _grid_series(grid: Grid) -> Iterator[_Series]:
    """One for each unit. There is none unless it is known which of the other sizes were trained."""
    for at, unit in enumerate(grid.units) if grid.trained else ():
        points = tuple((size, names) for (size,), names in grid.along([at]).items())
        if len(points) > 1:
            trained = tuple(sorted({cell[at] for cell in grid.trained}))
            yield _Series(grid.title, unit, trained, points, grid.held([at]))


def _blocks(series: _Series, lines: list[_Line]) -> Iterator[Block]:
    tests, unit, trained, points, held = series
    name, title = f"by-size-{tests}{f'-{unit}' if held else ''}", tests + held
    found = {
        size: [pooled_shortcut(line.shortcuts, line.results[0], names) for line in lines] for size, names in points
    }
    shortcut = {size: max(known) for size, each in found.items() if (known := [x for x in each if x is not None])}
    curves = {
        line.label: [
            {size: value for size, names in points if (value := pooled_accuracy(each, names)) is not None}
            for each in line.results
        ]
        for line in lines
    }
    yield Picture(name, title, size_figure(curves, shortcut, trained, unit, title))
    columns = {f"{unit}s": [str(size) for size, _ in points]}
    columns |= {"in the trained range": ["yes" if size in trained else "no" for size, _ in points]} if trained else {}
    labels = len(columns)
    columns["n"] = [f"{min(pooled_count(line.results[0], names) for line in lines):,}" for _, names in points]
    table = [[header, *cells] for header, cells in columns.items()]
    for line in lines:
        seeds = curves[line.label]
        table.append([line.label, *(spread([seed[size] for seed in seeds if size in seed]) for size, _ in points)])
    if shortcut:
        table.append(["best shortcut", *(f"{shortcut[size]:.3f}" if size in shortcut else "" for size, _ in points)])
    yield Table(name, f"Answer accuracy on {title}", list(map(list, zip(*table, strict=True))), labels=labels)


def _maps(grids: list[tuple[_Line, Grid]]) -> Iterator[Block]:
    """For each setting and each pair of units. A cell is the mean over the seeds, where all of them have it."""
    tables: dict[tuple[str, ...], Rows] = defaultdict(list)
    for line, grid in grids:
        for pair in combinations(range(len(grid.units)), 2):
            units, trained = [grid.units[at] for at in pair], {tuple(cell[at] for at in pair) for cell in grid.trained}
            means = {}
            for cell, names in grid.along(pair).items():
                seeds = [value for each in line.results if (value := pooled_accuracy(each, names)) is not None]
                if len(seeds) == len(line.results):
                    means[cell], count = fmean(seeds), pooled_count(line.results[0], names)
                    is_trained = ("yes" if cell in trained else "no") if trained else ""
                    row = [line.label, *map(str, cell), is_trained, f"{count:,}", spread(seeds)]
                    tables[grid.title, *units].append(row)
            if means:
                title = f"{line.label}, {grid.title}{grid.held(pair)}"
                name = "-".join(["size-map", grid.title, *units, line.label])
                yield Picture(name, title, size_map(means, trained, units, title))
    for (title, *units), rows in tables.items():
        header = ["setting", *(f"{unit}s" for unit in units), "trained", "n", "accuracy"]
        about = f"Answer accuracy on {title}, by {' and '.join(header[1:3])}"
        yield Table("-".join(["size-map", title, *units]), about, [header, *rows], labels=4, shown=False)


def _lines(study: Study) -> Iterator[_Line]:
    """An arm that was only evaluated goes by the record of a run on its dataset, and so shares that run's figures."""
    for cell in (cell for cell in study.arms if cell.results):
        alike = (run for _, run in study.runs() if run.finished and cell.evaluations[0].is_on_data_of(run))
        if not (run := cell.runs[0] if cell.runs else next(alike, None)):
            yield _Line(cell.label, cell.results, {}, {})
        elif recorded := run.dataset["size"]:
            parts = recorded.get("parts", [recorded])
            yield from (_Line(cell.label, cell.results, sizes, run.shortcuts) for sizes in parts)


def by_size(study: Study) -> Iterator[Block]:
    lines = list(_lines(study))
    grids = [(line, grid) for line in lines for grid in _grids(line)]
    yield from _maps(grids)
    every = [(line, series) for line in lines for series in _series(line)]
    every += [(line, series) for line, grid in grids for series in _grid_series(grid)]
    figures: dict[_Series, list[_Line]] = defaultdict(list)
    for line, series in every:
        figures[series].append(line)
    for series, own in figures.items():
        yield from _blocks(series, own)

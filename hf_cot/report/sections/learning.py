"""Accuracy against steps, tokens and rows, and how much of each it takes to learn a split."""

import math
from collections.abc import Iterator
from statistics import median_high

from hf_cot.core.blocks import Block, Numbers, Picture, Table, distinct, each_seed
from hf_cot.figures.accuracy import Across, curves_side_by_side
from hf_cot.figures.curves import Points, accuracy_points, learning_curves
from hf_cot.report.arms import Arm, arm_figures, compared_tests, is_test
from hf_cot.report.costs import LEARNT, ROWS, SECONDS, STEPS, TOKENS, Cost, first_learnt, last_point
from hf_cot.store.runs import RunRecord
from hf_cot.store.study import Cell, Record, Study

_MOST_PANELS = 16
_TITLES = {
    STEPS: "The first evaluated step",
    ROWS: "The rows seen, each as often as it was drawn,",
    TOKENS: "The tokens trained on and sampled",
    SECONDS: "The seconds of training, without evaluation,",
}

# Each run of a setting, with its evaluations.
Seeds = list[tuple[RunRecord, list[Record]]]


def _curves(cell: Cell) -> Seeds:
    """Empty unless it was evaluated more than once during training."""
    seeds = [(run, points) for run in cell.runs if (points := run.evaluations())]
    return seeds if any(points[1:] for _, points in seeds) else []


def _earlier_runs(cells: list[Cell]) -> str:
    labels = "; ".join(cell.label for cell in cells if cell.runs[0].settings["init_from"])
    return (
        labels
        and f" These start from an earlier run, whose tokens are counted and whose other costs are not: {labels}."
    )


def _points(seeds: Seeds, test: str, cost: Cost) -> Points:
    curves = [points for _, points in seeds]
    return accuracy_points(curves, test, lambda seed, point: cost.of(seeds[seed][0], point))


def _against(cost: Cost, arms: list[tuple[Cell, Seeds]]) -> Iterator[Block]:
    """Nothing is drawn where all arms would be one point at the same place."""
    tests = compared_tests(seeds[0][1][-1]["scores"] for _, seeds in arms)
    found = [Arm(cell.settings, {test: _points(seeds, test, cost) for test in tests}) for cell, seeds in arms]
    drawn = [arm for arm in found if any(arm.tests.values())]
    unknown = [
        cell.label
        for cell, seeds in arms
        if any(cost.of(run, point) is None for run, points in seeds for point in points)
    ]
    if unknown:
        yield f"Where their {cost.words} are not on record, these are left out of that figure: {'; '.join(unknown)}."
    if len({place for arm in drawn for points in arm.tests.values() for place, _ in points}) > 1:
        has_earlier = cost == TOKENS and any(cell.runs[0].settings["init_from"] for cell, _ in arms)
        words = f"{cost.words}, with earlier runs" if has_earlier else cost.words
        for figure in arm_figures(drawn, Across(words)):
            yield Picture(f"accuracy-by-{cost.name}", f"Accuracy against {words}", figure)


def _spent(seeds: Seeds, split: str, cost: Cost) -> list[float | None]:
    """By each seed when it first had the split right often enough. It is infinite if that has not happened."""
    firsts = ((run, first_learnt(points, split)) for run, points in seeds)
    return [cost.of(run, point) if point else math.inf for run, point in firsts]


def _text(spent: float | None, seeds: Seeds) -> str:
    if spent == math.inf:
        return "never" if all(run.finished for run, _ in seeds) else "not yet"
    return "not recorded" if spent is None else f"{spent:,.0f}"


def _median(spent: list[float | None]) -> float | None:
    """The least that was enough for more than half of the seeds."""
    known = [value for value in spent if value is not None]
    return median_high(known) if len(known) == len(spent) or 2 * known.count(math.inf) >= len(spent) else None


def _with_split(seeds: Seeds, split: str) -> Seeds:
    return [(run, points) for run, points in seeds if split in points[-1]["scores"].scored_parts]


def _needs(arms: list[tuple[Cell, Seeds]]) -> Table:
    rows = [["setting", "split", "seeds that reach it", "steps", *(cost.words for cost in (ROWS, TOKENS, SECONDS))]]
    for test in compared_tests(seeds[0][1][-1]["scores"] for _, seeds in arms):
        for cell, seeds in ((cell, scored) for cell, seeds in arms if (scored := _with_split(seeds, test))):
            reached = sum(math.inf != step for step in _spent(seeds, test, STEPS))
            count = Numbers(f"{reached} of {len(seeds)}", {"": reached, "of": len(seeds)})
            rows.append(
                [cell.label, test, count, *(_text(_median(_spent(seeds, test, cost)), seeds) for cost in _TITLES)]
            )
    note = (
        "Each is the median over all seeds, at the first evaluation that reaches it. A seed that never does counts as "
        f"the slowest, so more than half must reach it.{_earlier_runs([cell for cell, _ in arms])}"
    )
    return Table("learnt", f"What it takes to reach {LEARNT:.2f} accuracy", rows, note, labels=2)


def _needs_of_each_seed(arms: list[tuple[Cell, Seeds]], cost: Cost) -> Table:
    seen = distinct(split for _, seeds in arms for split in seeds[0][1][-1]["scores"].main_parts)
    splits = [split for split in seen if split.startswith("train_sample") or is_test(split)]
    rows = [["setting", *splits]]
    for cell, seeds in arms:
        rows.append([cell.label])
        for split in splits:
            scored = _with_split(seeds, split)
            spent = zip(scored, _spent(scored, split, cost), strict=True)
            rows[-1].append(each_seed({run.settings["seed"]: _text(value, scored) for (run, _), value in spent}))
    title = f"{_TITLES[cost]} at {LEARNT:.2f} accuracy, for each seed"
    note = _earlier_runs([cell for cell, _ in arms]).strip()
    return Table(f"learnt-{cost.name}", title, rows, note, shown=cost in (STEPS, TOKENS))


def _every_split(cells: list[Cell]) -> Iterator[Picture]:
    if len(cells) == 1:
        yield Picture(f"curves-{cells[0].label}", cells[0].label, learning_curves(cells[0].curves, cells[0].label))
        return
    for start in range(0, len(cells), _MOST_PANELS):
        figure = curves_side_by_side({cell.label: cell.curves for cell in cells[start : start + _MOST_PANELS]})
        yield Picture("curves", "Every split of each setting", figure)


def learning(study: Study) -> Iterator[Block]:
    each = [(cell, _curves(cell)) for cell in study.cells]
    curved = [(cell, seeds) for cell, seeds in each if seeds]
    ends = ((cell, seeds or [(run, [last_point(run)]) for run in cell.runs if run.finished]) for cell, seeds in each)
    arms = [(cell, seeds) for cell, seeds in ends if seeds]
    compared = [block for cost in (STEPS, TOKENS, ROWS) if arms[1:] for block in _against(cost, arms)]
    if curved:
        rows = max(row.n for _, seeds in curved for row in seeds[0][1][0]["scores"].counts)
        yield f"A line is the mean over seeds, and its band spans them. Curves use up to {rows:,} rows of each split."
    if compared and len(curved) < len(arms):
        yield "A setting that was not evaluated during training is one point: its final score, with the range of seeds."
    yield from compared
    if curved:
        yield _needs(curved)
        yield from (_needs_of_each_seed(curved, cost) for cost in _TITLES)
        yield from _every_split([cell for cell, _ in curved])

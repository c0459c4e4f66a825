"""Learning curves, and how soon each split is learnt."""

import re
from collections import defaultdict
from collections.abc import Iterator

from hf_cot.core.blocks import Block, Picture, Table, distinct, each_seed
from hf_cot.figures.curves import compared_curves, learning_curves
from hf_cot.store.runs import RunRecord
from hf_cot.store.study import Cell, Record, Study, cell_label

LEARNT = 0.9
_COMPARED = ("test_id", "test_ood", "test")


def _has(points: list[Record], split: str) -> bool:
    return bool(points) and split in points[0]["scores"].scored_parts


def first_learnt(points: list[Record], split: str) -> Record | None:
    scored = (point for point in points if split in point["scores"].scored_parts)
    return next((point for point in scored if point["scores"].value(split) >= LEARNT), None)


def _comparisons(cells: list[Cell]) -> Iterator[Picture]:
    """Cells that differ only in their last axis share a figure."""
    groups = defaultdict(list)
    for cell in cells:
        axes = list(cell.settings.items())
        groups[cell_label(dict(axes[:-1]))].append((cell_label(dict(axes[-1:])), cell.curves))
    for shared, members in groups.items():
        splits = [split for split in _COMPARED if all(_has(curves[0], split) for _, curves in members)]
        for split in splits if len(members) > 1 else ():
            title = f"{split}: {shared}" if shared else split
            yield Picture(f"compared-{title}", title, compared_curves(members, split, title))


def _when(run: RunRecord, points: list[Record], split: str, key: str) -> str:
    if not _has(points, split):
        return ""
    point = first_learnt(points, split)
    return f"{point[key]:,.0f}" if point else "never" if run.finished else "not yet"


def _how_soon(cells: list[Cell]) -> Iterator[Table]:
    seen = distinct(split for cell in cells for split in cell.curves[0][0]["scores"].main_parts)
    splits = [split for split in seen if re.fullmatch(r"train_sample|test(?!_mixed).*", split)]
    histories = [[(run, run.evaluations()) for run in cell.runs] for cell in cells]
    for unit, key in (("step", "step"), ("seconds", "train_seconds")):
        rows = [["setting", *splits]]
        for cell, runs in zip(cells, histories, strict=True):
            firsts = (
                {run.settings["seed"]: _when(run, points, split, key) for run, points in runs} for split in splits
            )
            rows.append([cell.label, *(each_seed(seeds) if any(seeds.values()) else "" for seeds in firsts)])
        when = "The first evaluated step" if unit == "step" else "Seconds of training, without evaluation,"
        yield Table(f"learnt-{unit}", f"{when} at {LEARNT:.2f} accuracy, for each seed", rows)


def learning(study: Study) -> Iterator[Block]:
    cells = [cell for cell in study.cells if any(len(points) > 1 for points in cell.curves)]
    if not cells:
        return
    rows = max(row.n for cell in cells for row in cell.curves[0][0]["scores"].counts)
    yield f"A line is the mean over seeds, and its band spans them all. Curves use up to {rows:,} rows of each split."
    yield from _comparisons(cells)
    yield from _how_soon(cells)
    for cell in cells:
        yield Picture(f"curves-{cell.label}", cell.label, learning_curves(cell.curves, cell.label))

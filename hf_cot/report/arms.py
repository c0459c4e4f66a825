"""Several arms in one figure, with a panel for each test."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from hf_cot.core.blocks import distinct
from hf_cot.figures.accuracy import MOST_COLUMNS, Across, accuracy_figure
from hf_cot.figures.curves import Points
from hf_cot.figures.style import DASHES, ID_OR_OOD, in_order, line_looks, ordered_colours, split_looks
from hf_cot.store.scores import ScoreSheet
from hf_cot.store.study import cell_label

# More arms than this get rows of panels, if their settings allow it.
_MOST_LINES = 6
_MOST_ROWS = 6


class Arm(NamedTuple):
    settings: dict[str, str]
    """What sets it apart from the others."""

    tests: Mapping[str, Points]


def is_test(part: str) -> bool:
    """Whatever it is called, unless it is of the training rows or the facts."""
    return part.startswith("test") or not re.search(r"(^|_)(train|atomic)(_|$)", part)


def compared_tests(sheets: Iterable[ScoreSheet]) -> list[str]:
    """Every test that any of them has, and its groups by type. An ID or OOD test of mixed hops gives its hop counts."""
    found = []
    for scores in sheets:
        counts = [row for row in scores.counts if row.part in scores.main_parts and is_test(row.split)]
        by_hops = {row.split for row in counts if row.size is not None and ID_OR_OOD.match(row.split)}
        found += [row.part for row in counts if (row.group if row.split in by_hops else row.size is None)]
    return in_order(distinct(found))


def as_number(value: Any) -> float | None:
    is_number = re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", str(value))
    return float(value) if is_number else None


def _colours(values: list[str]) -> dict[str, dict[str, Any]]:
    """Numbers go from dark to light."""
    if len(values) > 2 and None not in map(as_number, values):
        ordered = zip(sorted(values, key=float), ordered_colours(len(values)), strict=True)
        return {value: {"color": colour} for value, colour in ordered}
    return dict(zip(values, line_looks(), strict=False))


def _panels(arms: Mapping[str, Arm], tests: list[str], about: str = "") -> dict[str, dict[str, Points]]:
    lines = {test: {label: arm.tests[test] for label, arm in arms.items() if arm.tests.get(test)} for test in tests}
    return {f"{about}: {test}" if about else test: own for test, own in lines.items()}


def arm_figures(arms: list[Arm], across: Across) -> Iterator[Figure]:
    """One figure, unless the arms are too many for a page.

    The setting with the most values gives the colours. The others give the dashes or, with many arms, the rows.
    """
    tests = in_order(distinct(test for arm in arms for test, points in arm.tests.items() if points))
    if len(arms) == 1:
        lines = {test: arms[0].tests[test] for test in tests}
        yield accuracy_figure({cell_label(arms[0].settings): lines}, split_looks(tests), across)
        return
    choices = Counter(axis for axis, _ in dict.fromkeys(item for arm in arms for item in arm.settings.items()))
    main = max(reversed(choices), key=choices.__getitem__)
    colours = _colours(distinct(arm.settings[main] for arm in arms if main in arm.settings))
    groups: dict[str, list[Arm]] = defaultdict(list)
    for arm in arms:
        groups[cell_label({axis: value for axis, value in arm.settings.items() if axis != main})].append(arm)

    if len(arms) > _MOST_LINES and len(tests) <= MOST_COLUMNS and all(main in arm.settings for arm in arms):
        looks = {cell_label({main: value}): look for value, look in colours.items()}
        rows = [
            _panels({cell_label({main: arm.settings[main]}): arm for arm in members}, tests, about)
            for about, members in groups.items()
        ]
        for start in range(0, len(rows), _MOST_ROWS):
            panels = {title: lines for row in rows[start : start + _MOST_ROWS] for title, lines in row.items()}
            yield accuracy_figure(panels, looks, across, len(tests) if tests[1:] else None)
        return
    if len(groups) <= len(DASHES) and len(colours) <= _MOST_LINES and all(main in arm.settings for arm in arms):
        looks = {
            cell_label(arm.settings): colours[arm.settings[main]] | {"linestyle": dashes}
            for members, dashes in zip(groups.values(), cycle(DASHES))
            for arm in members
        }
    else:
        looks = dict(zip((cell_label(arm.settings) for arm in arms), line_looks(), strict=False))
    yield accuracy_figure(_panels({cell_label(arm.settings): arm for arm in arms}, tests), looks, across)

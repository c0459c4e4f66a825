"""Final accuracy against each number that a study varies, and against the size of its training set."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from hf_cot.core.blocks import Block, Picture, Rows, Table, distinct, each_seed
from hf_cot.figures.accuracy import Across
from hf_cot.figures.curves import Points
from hf_cot.plugins.builds import source_names
from hf_cot.report.arms import Arm, arm_figures, as_number, compared_tests
from hf_cot.report.costs import LEARNT
from hf_cot.store.fairness import like_runs
from hf_cot.store.scores import ScoreSheet, over_seeds
from hf_cot.store.study import APART, Cell, Study, cell_label

# These only name a group of settings, or a dataset. What they stand for has columns of its own.
_NAMES = ("variant", "dataset", "dataset_name")
# Many settings of a dataset change its size a little. It is what is studied only from this factor on.
_LEAST_GROWTH = 1.5

# By the settings that a line's points share, and then by the number: the cells at that point.
Lines = dict[tuple[tuple[str, str], ...], dict[float, list[Cell]]]
# By the number and the seed. One that depends on no seed is under None, and holds for all.
Accuracies = dict[float, dict[int | None, float]]


def _others(cell: Cell, column: str | None, is_axis: bool) -> dict[str, str]:
    """What must be the same along a line. Variants and folders of runs have no axis for the column."""
    if is_axis:
        return {axis: value for axis, value in cell.settings.items() if cell.column_of(axis) != column}
    columns = {name: str(value) for name, value in cell.columns.items() if name not in (column, *_NAMES)}
    return columns | ({APART: cell.settings[APART]} if APART in cell.settings else {})


def _are_seeds(cells: list[Cell]) -> bool:
    """In a folder of runs, each is a cell of its own. They share a point only if nothing else sets them apart."""
    runs = [run for cell in cells for run in cell.runs]
    is_one_dataset = len({run.dataset["fingerprint"] for run in runs}) == 1
    return is_one_dataset and len({run.settings["seed"] for run in runs}) == len(runs) and len(like_runs(runs)) == 1


def _lines(cells: list[Cell], column: str | None, number: Callable[[Cell], float | None]) -> Lines:
    """Empty unless some cells differ in the column alone. Beside an axis of the grid, a line may be a single point."""
    is_axis = any(cell.column_of(axis) == column for cell in cells for axis in cell.settings)
    lines: Lines = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if (place := number(cell)) is not None:
            lines[tuple(_others(cell, column, is_axis).items())][place].append(cell)
    lines = {key: line for key, line in lines.items() if is_axis or len(line) > 1}
    points = [cells for line in lines.values() for cells in line.values()]
    if len(points) == len(lines) or not all(len(cells) == 1 or _are_seeds(cells) for cells in points):
        return {}
    shared = set.intersection(*map(set, lines))
    return {
        tuple(item for item in key if item not in shared): dict(sorted(line.items())) for key, line in lines.items()
    }


def _may_set_size(cell: Cell, column: str) -> bool:
    """Whether it is a number or a source of the data. Any other setting makes another task of it."""
    build, value = cell.runs[0].dataset["build"], cell.columns[column]
    is_size = as_number(value) is not None or value in source_names(build)
    return is_size and column.removeprefix("data.") in build["settings"]


def _by_rows(cells: list[Cell]) -> tuple[str | None, Lines]:
    """The setting of the data that changes its size the most, and the lines along it."""

    def growth(lines: Lines) -> float:
        return max((max(line) / min(line) for line in lines.values()), default=1)

    columns = [name for name in cells[0].columns if all(_may_set_size(cell, name) for cell in cells)]
    found = {column: _lines(cells, column, lambda cell: cell.runs[0].train_rows) for column in (*columns, None)}
    column = max(found, key=lambda column: growth(found[column]))
    return (column, found[column]) if growth(found[column]) >= _LEAST_GROWTH else (None, {})


def _swept(cells: list[Cell]) -> Iterator[tuple[str, str, Lines]]:
    """Each with its name and its words. A seed is no quantity, and one that is the number of rows is drawn once."""
    trained = [cell for cell in cells if cell.runs]
    cause, by_rows = _by_rows(trained) if trained else (None, {})
    rows_words = "training rows"
    for column in (name for name in cells[0].columns if not name.endswith("seed") and name not in _NAMES):
        lines = _lines(cells, column, lambda cell: as_number(cell.columns[column]))  # noqa: B023
        if column == cause and lines == by_rows:
            continue
        words = column.replace("_", " ")
        rows_words += f" (as set by {words})" if column == cause else ""
        if lines:
            yield column, words, lines
    if by_rows:
        yield "training_rows", rows_words, by_rows


def _scores(cells: list[Cell]) -> list[tuple[int | None, ScoreSheet]]:
    return [pair for cell in cells for pair in zip(cell.seeds, cell.results, strict=True)]


def _accuracies(line: dict[float, list[Cell]], test: str) -> Accuracies:
    found = {
        place: {seed: row.value for seed, scores in _scores(cells) if (row := scores.get(test, "accuracy"))}
        for place, cells in line.items()
    }
    return {place: seeds for place, seeds in found.items() if seeds}


def _points(line: dict[float, list[Cell]], test: str) -> Points:
    return [(place, list(seeds.values())) for place, seeds in _accuracies(line, test).items()]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) else str(value)


def _enough(accuracies: Accuracies, choose: Callable[[list[float]], float]) -> str:
    """For each seed, one of the places at which it ends high enough. That is not known if it lacks some runs."""
    texts = {}
    for seed in sorted({seed for seeds in accuracies.values() for seed in seeds if seed is not None}) or [0]:
        reached = [place for place, seeds in accuracies.items() if seeds.get(seed, seeds.get(None, 0)) >= LEARNT]
        is_whole = all(seed in seeds or None in seeds for seeds in accuracies.values())
        texts[seed] = "runs missing" if not is_whole else _number(choose(reached)) if reached else "none"
    return each_seed(texts)


def _tables(name: str, words: str, lines: Lines, tests: list[str]) -> Iterator[Table]:
    labels = {key: cell_label(dict(key)) or "all" for key in lines}
    enough: Rows = [["setting", "split", "least", "most"]]
    for test in tests:
        for key, line in lines.items():
            if accuracies := _accuracies(line, test):
                enough.append([labels[key], test, _enough(accuracies, min), _enough(accuracies, max)])
    title = f"The values of {words} that end at {LEARNT:.2f} accuracy or more, for each seed"
    yield Table(
        f"learnt-by-{name}", title, enough, "Only the values that were run count, and some between may fail.", 2
    )
    means: Rows = [["setting", name, "seeds", *tests]]
    for key, line in lines.items():
        for place, cells in line.items():
            sheets = [scores for _, scores in _scores(cells)]
            means.append([labels[key], _number(place), str(len(sheets)), *(over_seeds(sheets, test) for test in tests)])
    yield Table(f"accuracy-by-{name}", f"Answer accuracy against {words}", means, shown=False)


def by_setting(study: Study) -> Iterator[Block]:
    cells = [cell for cell in study.arms if not cell.stands_alone and all(run.finished for run in cell.runs)]
    tests = compared_tests(scores for cell in cells for scores in cell.results)
    for name, words, lines in _swept(cells) if tests else ():
        arms = [Arm(dict(key), {test: _points(line, test) for test in tests}) for key, line in lines.items()]
        drawn = [cell for line in lines.values() for point in line.values() for cell in point]
        across = Across(name.replace("_", " "), is_swept=True)
        title = f"Final accuracy against {words}: the mean over seeds, within their range"
        if left_out := distinct(cell.label for cell in cells if not any(cell is other for other in drawn)):
            title += f". Left out, as they have no number for it or differ in more: {'; '.join(left_out)}"
        yield from (Picture(f"accuracy-by-{name}", title, each) for each in arm_figures(arms, across))
        yield from _tables(name, words, lines, tests)

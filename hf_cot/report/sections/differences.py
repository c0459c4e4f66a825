"""Each arm's difference from the study's baseline."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hf_cot.core.blocks import Block, Label, Picture, Record, Rows, Table, distinct, text_rows
from hf_cot.core.errors import HfCotError
from hf_cot.evaluation.comparisons.arms import Arm
from hf_cot.evaluation.comparisons.baseline import baseline_for, is_baseline
from hf_cot.evaluation.comparisons.outputs import Outputs
from hf_cot.evaluation.comparisons.result import Comparison
from hf_cot.evaluation.comparisons.tables import difference_table, solved_table
from hf_cot.evaluation.settings import setting_words
from hf_cot.figures.differences import difference_figure
from hf_cot.report.sections.scores import further_of, sets_apart
from hf_cot.store.runs import RunRecord, SavedEvaluation
from hf_cot.store.study import Cell, Study, cell_label

_SIDES = ("baseline", "arm")
# With more lines than this, each split gets a figure of its own.
_MOST_LINES = 12


class _Scoring(NamedTuple):
    """How a run was scored. Both are empty for its final scores."""

    dataset: str = ""
    words: tuple[str, ...] = ()


class _Found(NamedTuple):
    arm: Label
    baseline: str
    is_final: bool
    differences: list[Record]
    sampled: list[Record]
    notes: list[str]
    main_parts: list[str]
    seeds_are_paired: bool = False


def _scoring(study: Study, run: RunRecord, saved: SavedEvaluation) -> _Scoring:
    dataset, own = saved.dataset, run.dataset["fingerprint"]
    words = sets_apart(study, run, saved._replace(settings=saved.settings | {"dataset_fingerprint": own}))
    return _Scoring("" if own.startswith(dataset) else dataset, tuple(words))


def _scorings(study: Study, cell: Cell) -> dict[_Scoring, Arm]:
    """Its seeds, for each way in which they were scored."""
    found: dict[_Scoring, dict[str, Outputs]] = defaultdict(dict)  # an end and its checkpoint are one seed
    for run in (run for run in cell.runs if run.has_scores):
        found[_Scoring()][str(run.folder)] = Outputs.of_run(run)
        for saved in run.later_evaluations():
            found[_scoring(study, run, saved)].setdefault(str(run.folder), Outputs.of_run(run, saved))
    for each in cell.evaluations:
        for words, scored in [((), each), *further_of(each).items()]:
            found[_Scoring("", words)][str(each.folder)] = Outputs(scored.folder, scored.scores, scored.settings)
    return {scoring: Arm(cell.label, list(seeds.values())) for scoring, seeds in found.items()}


def _scored_as(scoring: _Scoring, cell: Cell, scorings: dict[_Scoring, Arm]) -> Arm | None:
    """What is another dataset for one arm may be the own dataset of the other, whose final scores are then of it."""
    if scoring in scorings or not cell.runs:
        return scorings.get(scoring)
    if scoring.dataset != (run := cell.runs[0]).dataset["source"]["fingerprint"][:8]:
        return scorings.get(scoring)
    limits = {"max_samples": run.settings["max_eval_samples"], "max_new_tokens": run.settings["max_new_tokens"]}
    return scorings.get(_Scoring("", () if list(scoring.words) == setting_words(limits) else scoring.words))


def _compared(
    study: Study, cell: Cell, baseline: Cell, of_baseline: dict[_Scoring, Arm], count: int
) -> Iterator[_Found]:
    own = _scorings(study, cell)
    for scoring in own | of_baseline:
        first, second = _scored_as(scoring, baseline, of_baseline), _scored_as(scoring, cell, own)
        if not (first and second):
            continue
        words = [*([study.tested_on(scoring.dataset)] if scoring.dataset else []), *scoring.words]
        about = Label(", ".join([cell.label, *words]), cell.columns), str(baseline.label), not words
        try:
            found = Comparison(first, second, count)
        except HfCotError as error:
            yield _Found(*about, [], [], [f"It is not compared. {error}"], [])
            continue
        parts = [part for arm in found.arms for part in arm.seeds[0].scores.main_parts if part.startswith("test")]
        yield _Found(*about, found.differences, found.sampled, found.notes, parts, found.seeds_are_paired)


def _stacked(tables: list[tuple[_Found, Rows]], several_baselines: bool) -> Rows:
    def against(name: str) -> list[str]:
        return [name] if several_baselines else []

    rows = [[found.arm, *against(found.baseline), *row] for found, own in tables for row in own[1:]]
    return [["setting", *against("against"), *tables[0][1][0]], *rows] if rows else []


def _main_rows(found: _Found, start: str) -> list[Record]:
    """Those of its tests whose measure starts so."""
    return [row for row in found.differences if row["split"] in found.main_parts and row["measure"].startswith(start)]


def _tables(every: list[_Found], count: int) -> Iterator[Table]:
    several = len({found.baseline for found in every}) > 1
    note = "The arm minus its baseline, on the same questions. The interval and p cover questions and seeds"
    note += f", and have Bonferroni's correction for {count} arms." if count > 1 else "."
    if paired := [str(found.arm) for found in every if found.seeds_are_paired]:
        which = "Seeds" if len(paired) == len(every) else f"For {'; '.join(paired)}, seeds"
        note += f" {which} are paired with the baseline's that have the same origin."
    for name, title, start in (
        ("differences", "Answer accuracy", "accuracy"),
        ("differences-sampled", "pass@k", "pass_"),
    ):
        if rows := _stacked([(found, difference_table(_main_rows(found, start), _SIDES)) for found in every], several):
            yield Table(name, title, rows, note, labels=3 + several)
    tested = [(found, [each for each in found.sampled if each["split"] in found.main_parts]) for found in every]
    if rows := _stacked([(found, solved_table(sampled, _SIDES)) for found, sampled in tested], several):
        note = "An arm solves a question if, in half of its seeds or more, some sample has the right answer."
        yield Table("solved", "Questions that are solved", rows, note, labels=2 + several)


def _figures(every: list[_Found]) -> Iterator[Picture]:
    lines = [(found.arm, row) for found in every if found.is_final for row in _main_rows(found, "accuracy")]
    label, title = "accuracy minus the baseline's", "Differences from the baseline, with 95% intervals"
    if 0 < len(lines) <= _MOST_LINES:
        yield Picture("differences", title, difference_figure({f"{arm}, {r['split']}": r for arm, r in lines}, label))
        return
    for split in distinct(row["split"] for _, row in lines):
        rows = {str(arm): row for arm, row in lines if row["split"] == split}
        yield Picture(f"differences-{split}", f"{title}, on {split}", difference_figure(rows, label, split))


def _notes(every: list[_Found]) -> Iterator[Table]:
    arms = defaultdict(list)
    for found in every:
        for note in found.notes:
            arms[note].append(found.arm)
    if rows := [["all" if len(names) == len(every) > 1 else "; ".join(names), note] for note, names in arms.items()]:
        sides = "The first is the baseline, and the second the arm."
        yield Table("differences-notes", "Before you quote these", [["setting", "note"], *rows], sides, labels=2)


def differences(study: Study) -> Iterator[Block]:
    """The study must have a baseline."""
    cells = [cell for cell in study.arms if cell.results and cell.settings]
    places, arms_of = [cell.settings for cell in cells], defaultdict(list)
    yield f"The baseline is {cell_label(study.baseline)}."
    for cell in (cell for cell in cells if not is_baseline(cell.settings, study.baseline)):
        if place := baseline_for(cell.settings, study.baseline, places):
            arms_of[places.index(place)].append(cell)
        else:
            yield f"{cell.label} is not compared: no baseline that shares its other settings has finished."
    count, every = sum(map(len, arms_of.values())), list[_Found]()
    for at, arms in arms_of.items():
        of_baseline = _scorings(study, cells[at])
        every += [found for cell in arms for found in _compared(study, cell, cells[at], of_baseline, count)]
    yield from _tables(every, count)
    yield from _figures(every)
    yield from _notes(every)
    named = [(found, row) for found in every for row in found.differences]
    if named:
        header, *rows = text_rows([{"against": found.baseline} | row for found, row in named], rounded=False)
        rows = [[found.arm, *row] for (found, _), row in zip(named, rows, strict=True)]
        title = "Every difference, on each split, group and measure"
        yield Table("differences-results", title, [["setting", *header], *rows], labels=4, shown=False)

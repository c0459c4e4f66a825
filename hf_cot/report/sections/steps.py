"""For a task that checks steps: how many are valid, and how chains first go wrong."""

from collections.abc import Iterator
from statistics import fmean

from hf_cot.core.blocks import Block, Picture, Rows, Table, distinct
from hf_cot.evaluation.scores import STEP_TITLES, fault_titles
from hf_cot.evaluation.step_scores import FIRST_WRONG_STEP, VALID_CHAIN
from hf_cot.figures.faults import fault_figure
from hf_cot.report.arms import is_test
from hf_cot.store.scores import ScoreSheet, over_seeds
from hf_cot.store.study import Study

# By a part of a test and then by setting, the scores of its seeds.
Checked = dict[str, dict[str, list[ScoreSheet]]]


def _checked(study: Study) -> Checked:
    arms = [(cell.label, cell.results) for cell in study.arms if cell.results]
    found: Checked = {}
    for label, seeds in arms:
        for part in filter(is_test, seeds[0].main_parts):
            if own := [scores for scores in seeds if scores.get(part, VALID_CHAIN)]:
                found.setdefault(part, {})[label] = own
    return found


def _rows(checked: Checked, titles: dict[str, str]) -> Rows:
    rows = [["setting", "split", *titles.values()]]
    for part, arms in checked.items():
        rows += [[label, part, *(over_seeds(seeds, part, name) for name in titles)] for label, seeds in arms.items()]
    return rows


def _shares(seeds: list[ScoreSheet], part: str) -> dict[str, float]:
    """By kind of fault, the mean over the seeds."""
    return {
        title: fmean(score.value for scores in seeds if (score := scores.get(part, measure)))
        for measure, title in fault_titles(seeds[0], part).items()
    }


def steps(study: Study) -> Iterator[Block]:
    if not (checked := _checked(study)):
        return
    titles = {"accuracy": "answer", "chain_accuracy": "whole chain", **STEP_TITLES}
    titles[FIRST_WRONG_STEP] = "mean first wrong step"
    note = "The task checks each step, so any valid chain counts. A whole chain is valid and has the right answer."
    yield Table("steps", "Checked steps", _rows(checked, titles), note, labels=2)
    sheets = [(part, seeds[0]) for part, arms in checked.items() for seeds in arms.values()]
    kinds = {measure: title for part, scores in sheets for measure, title in fault_titles(scores, part).items()}
    rows = _rows(checked, {VALID_CHAIN: "no fault", **kinds})
    yield Table("faults", "The first fault of each chain", rows, "Each is a share of the outputs.", labels=2)
    for split in distinct(part for part, scores in sheets if part in scores.scored_splits):
        if any((shares := {label: _shares(seeds, split) for label, seeds in checked[split].items()}).values()):
            yield Picture(f"faults-{split}", f"The first fault of each chain on {split}", fault_figure(shares, split))

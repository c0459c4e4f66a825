"""What each run cost, and its scores at the end of each stage."""

from collections.abc import Iterator
from statistics import fmean

from hf_cot.core.blocks import Block, Record, Table, distinct
from hf_cot.report.arms import is_test
from hf_cot.store.runs import RunRecord
from hf_cot.store.scores import ScoreSheet, over_seeds
from hf_cot.store.study import Study


def _tests(results: list[ScoreSheet]) -> list[str]:
    return distinct(split for scores in results for split in scores.main_parts if is_test(split))


def _mean(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{fmean(known):,.0f}" if len(known) == len(values) else "not recorded"


def _costs(study: Study) -> Table:
    cells = [cell for cell in study.cells if cell.results]
    splits = _tests([cell.results[0] for cell in cells])
    totals = [False, True] if any(run.settings["init_from"] for _, run in study.runs()) else [False]
    names = [f"{name}{', with earlier runs' * total}" for total in totals for name in ("tokens", "seconds")]
    rows = [["setting", "method", "reasoning", *splits, "steps", *names]]
    for cell in cells:
        runs = [run for run in cell.runs if run.finished]
        costs = (_mean([run.cost(total)[name] for run in runs]) for total in totals for name in ("tokens", "seconds"))
        accuracies = (over_seeds(cell.results, split) for split in splits)
        steps = _mean([run.train_results()["train_steps"] for run in runs])
        rows.append([cell.label, runs[0].method, runs[0].settings["reasoning"], *accuracies, steps, *costs])
    note = (
        "Means over seeds. Tokens are those trained on and those sampled, each once, however many passes or loops it "
        "takes. Seconds leave out evaluation, and compare only runs on one machine. A run that shared a GPU has none."
    )
    return Table("cost", "Answer accuracy and cost", rows, note, labels=3)


def stage_ends(run: RunRecord) -> dict[int, Record]:
    """The last evaluation of each stage. One before the first step is of none."""
    return {entry["stage"]: entry for entry in run.evaluations() if "stage" in entry and entry["step"]}


def _stages(study: Study) -> Iterator[Table]:
    ends = [(cell, [stage_ends(run) for run in cell.runs]) for cell in study.cells]
    splits = _tests([entry["scores"] for _, seeds in ends for entry in seeds[0].values()])
    rows = [["setting", "stage", "step", *splits]]
    for cell, seeds in ends:
        for stage, entry in seeds[0].items():
            reached = [own[stage]["scores"] for own in seeds if stage in own]
            accuracies = (over_seeds(reached, split) for split in splits)
            rows.append([cell.label, str(stage), f"{entry['step']:,}", *accuracies])
    if rows[1:]:
        note = "On the sample of each split that is scored during training."
        yield Table("stages-of-training", "Answer accuracy at the end of each stage", rows, note)


def methods(study: Study) -> Iterator[Block]:
    if any(cell.results for cell in study.cells):
        yield _costs(study)
    yield from _stages(study)

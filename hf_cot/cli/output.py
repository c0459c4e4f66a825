"""Scores on stdout."""

from typing import Any

from hf_cot.core.notices import is_first_rank
from hf_cot.core.printing import print_json, print_table
from hf_cot.core.runs import RunRecord
from hf_cot.core.scores import ScoreSheet
from hf_cot.evaluation.scores import sampling_table, score_notes, score_table


def print_scores(title: str, scores: ScoreSheet, shortcuts: dict[str, Any] | None = None) -> None:
    print_table(title, score_table(scores, shortcuts))
    if (sampled := sampling_table(scores))[1:]:
        print_table("Sampled outputs (95% intervals)", sampled, labels=2)
    for note in score_notes(scores):
        print(note)


def print_run(run: RunRecord, as_json: bool = False) -> None:
    """A finished run's scores. Under a launcher, only the first process prints."""
    if not is_first_rank():
        return
    if as_json:
        print_json(run.scores().keyed())
    else:
        steps = run.train_results()["train_steps"]
        print_scores(f"{run.folder}: {run.kind}, {steps:,} steps", run.scores(), run.shortcuts)

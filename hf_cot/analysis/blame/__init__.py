"""Blaming the noise (D.7)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hf_cot.analysis.shared.checks import TrainingSetAnalysis
from hf_cot.core.blocks import Record, Rows, Table, share_text
from hf_cot.plugins.analysis import measured
from hf_cot.plugins.registry import register_analysis
from hf_cot.store.runs import RunRecord

_EXAMPLES = 5


def _table(record: Record) -> Rows:
    rows = [["split", "n", "wrong chains", "not a wrong tail", "explained by a noisy row", "by chance"]]
    for split, found in record["splits"].items():
        others = sum(not error["wrong_tail"] for error in found["errors"])
        chance = "" if found["chance"] is None else f"{found['chance']:.3f}"
        rows.append(
            [
                split,
                f"{found['n']:,}",
                f"{len(found['errors']):,}",
                f"{others:,}",
                share_text(found["explained"]),
                chance,
            ]
        )
    return rows


def _examples(record: Record) -> Rows:
    rows = [["question", "fact", "output", "a noisy row that teaches it", "P(true)", "P(output)"]]
    errors = [error for found in record["splits"].values() for error in found["errors"] if error["noisy_rows"]]
    for error in errors[:: max(1, len(errors) // _EXAMPLES)][:_EXAMPLES]:
        question, lesson = error["shown"]
        odds = (f"{value:.3f}" for value in error["probability"].values())
        rows.append([question, " ".join(error["fact"]), error["output"], lesson, *odds])
    return rows


class Blame(TrainingSetAnalysis):
    """For each wrong chain, find the noisy training rows that teach its first wrong entity."""

    name, title = "blame", "Blaming the noise"

    @dataclass(frozen=True)
    class Settings:
        split: tuple[str, ...] = ()
        """A split to analyse; repeat for more. Default: all but the training rows."""

    def applies_to(self, run: RunRecord) -> bool:
        return bool(run.dataset["noise"])

    def compute(self, run: Any, settings: Settings) -> Record:
        from hf_cot.analysis.blame.lessons import blame_noise

        return blame_noise(run, settings.split)

    def rows(self, result: Record) -> list[Record]:
        return [
            measured(split, name, found[name])
            for split, found in result["splits"].items()
            for name in ("explained", "chance")
        ]

    def tables(self, result: Record) -> Iterator[Table]:
        note = "An error is explained if a noisy training row shows that wrong tail for that fact."
        yield Table("blame", "Errors that the noise explains, with 95% intervals", _table(result), note)
        yield Table("blame-examples", "Some of them", _examples(result), labels=4)


register_analysis(Blame())

"""A score is a row. The flat `eval_<split>_<measure>` keys are made from rows here, and are never read back."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from hf_cot.core.blocks import Record, spread
from hf_cot.core.errors import require

# The normal quantile at 0.975.
Z = 1.959963984540054
# Counts of outputs that are among the scores only where they are not 0.
RARE_COUNTS = ("no_room", "no_end_token", "unknown_words", "reasoned", "asked_again", "noisy_shots")
# Counts of a split's rows that were left out, likewise.
NOT_SCORED = ("trained", "repeated")
# The count of a test's rows whose own chain noise has changed.
NOISY_LABELS = "noisy_labels"
# The intervals of these measures are in their rows, and have no keys.
_NO_KEYS_FOR_INTERVAL = re.compile(r"(chain|hop\d+)_accuracy")


def wilson_interval(right: float, n: int) -> tuple[float, float]:
    """For a share of n independent rows. Unlike the normal interval, it has a width at 0 and at 1."""
    p, scale = right / n, 2 * (n + Z**2)
    middle, margin = (2 * n * p + Z**2) / scale, Z / scale * math.sqrt(4 * n * p * (1 - p) + Z**2)
    return 0.0 if right == 0 else middle - margin, 1.0 if right == n else middle + margin


def score_key(part: str, measure: str, prefix: str = "eval") -> str:
    return "_".join(filter(None, (prefix, part, measure)))


def direct_split(split: str) -> str:
    """The name of a split's scores in the direct mode, for a run that is scored in both."""
    return f"{split}_direct" if split else "direct"


class Score(NamedTuple):
    measure: str
    value: float
    n: int
    """The questions that it was measured on."""

    low: float | None = None
    high: float | None = None
    """The ends of its 95% interval, if it has one."""

    split: str = ""
    group: str = ""
    """The rows of the split that have one size or type, such as `2hop`. Empty for the whole split."""

    size: int | None = None
    """That of the group's questions, if it is a group by one size."""

    sizes: dict[str, int] | None = None
    """For a group by size in a task that has several: by unit, those that its questions share."""

    @property
    def part(self) -> str:
        """The name of its split and group together, such as `test_id_2hop`."""
        return "_".join(filter(None, (self.split, self.group)))

    def record(self) -> Record:
        about = {"split": self.split, "group": self.group}
        return about | {name: value for name, value in self._asdict().items() if value is not None}

    def tidy(self) -> Record:
        row = {"split": self.part} | {name: getattr(self, name) for name in ("measure", "value", "low", "high", "n")}
        return row | {f"size_{unit}": size for unit, size in (self.sizes or {}).items()}


class ScoreSheet:
    """The scores of one evaluation. Each part, a split or a group of its rows, has a score `n`."""

    def __init__(self, rows: Iterable[Score] = ()) -> None:
        self.rows = list(rows)
        self.parts: dict[str, dict[str, Score]] = {}
        """By the part's name, and then by measure."""
        for row in self.rows:
            self.parts.setdefault(row.part, {})[row.measure] = row

    @classmethod
    def from_records(cls, records: Iterable[Record]) -> "ScoreSheet":
        return cls(Score(**record) for record in records)

    def records(self) -> list[Record]:
        return [row.record() for row in self.rows]

    def get(self, part: str, measure: str) -> Score | None:
        return self.parts.get(part, {}).get(measure)

    def value(self, part: str, measure: str = "accuracy") -> float:
        return self.parts[part][measure].value

    @property
    def counts(self) -> list[Score]:
        """The score `n` of each part. It is 0 for a split whose every question was trained."""
        return [row for row in self.rows if row.measure == "n"]

    @property
    def scored_parts(self) -> list[str]:
        return [row.part for row in self.counts if row.n]

    @property
    def scored_splits(self) -> list[str]:
        """Each has a file of predictions."""
        return [row.split for row in self.counts if row.n and not row.group]

    @property
    def listed_parts(self) -> list[str]:
        """Those that get a row in a table. Where a task has several sizes, a map takes the place of their rows."""
        return [row.part for row in self.counts if row.n and not row.sizes]

    @property
    def main_parts(self) -> list[str]:
        """Those that get a column in a table. Hop counts are few, but sizes in other units are too many for that."""
        return [part for part in self.listed_parts if not self.get(part, "size")]

    def tidy(self) -> list[Record]:
        return [row.tidy() for row in self.rows if row.measure != "n"]

    def keyed(self, prefix: str = "eval") -> dict[str, float]:
        """For logs, eval_results.json and `--json`. Two scores that would have one key are refused."""
        found: dict[str, float] = {}
        for row in self.rows:
            key = score_key(row.part, row.measure, prefix)
            require(
                key not in found,
                f"With these splits' names, {key} would stand for two scores. Give one of the splits another name.",
            )
            found[key] = row.value
            if row.low is not None and row.high is not None and not _NO_KEYS_FOR_INTERVAL.fullmatch(row.measure):
                found |= {f"{key}_low": row.low, f"{key}_high": row.high}
        return found


def over_seeds(sheets: Iterable[ScoreSheet], part: str, measure: str = "accuracy") -> str:
    """A table's cell, from the seeds that have this score."""
    return spread([score.value for sheet in sheets if (score := sheet.get(part, measure))])

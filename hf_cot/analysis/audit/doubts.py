"""A model's doubt of each step of a dataset's training rows, asked in place or one hop at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hf_cot.analysis.audit.cut import HIGHEST_CUT
from hf_cot.analysis.audit.passages import Passages
from hf_cot.analysis.audit.reader import Doubt, Reader
from hf_cot.core.notices import progress_bar
from hf_cot.data.chains import row_batches
from hf_cot.plugins.task import Chain

Advance = Callable[[float], Any]
_COLUMNS = {"row": int, "step": int, "suspicion": float, "rival": int}
# One point of training may doubt a right step by chance, and the mean of all falls as a run gets longer.
_HIGHEST = 2


class InPlace:
    """The model reads each row as it is trained on it."""

    def __init__(self, passages: Passages, reader: Reader) -> None:
        self.passages, self.reader = passages, reader

    def doubts(self, rows: list[Any], advance: Advance) -> list[list[Doubt]]:
        return self.reader.read(list(map(self.passages.of, rows)), advance)


class HopByHop(InPlace):
    """Each hop is asked as a fact. A model may have learnt a wrong row by heart, and still know the facts in it."""

    def __init__(self, passages: Passages, reader: Reader) -> None:
        super().__init__(passages, reader)
        self.known: dict[tuple[str, str], list[Doubt]] = {}

    def _of_hops(self, hops: list[Chain], advance: Advance) -> list[list[Doubt]]:
        """Many rows share a hop, and the model reads it once."""
        keys = [(hop["question"], hop["answer"]) for hop in hops]
        new = {key: hop for key, hop in zip(keys, hops, strict=True) if key not in self.known}
        self.known.update(zip(new, super().doubts(list(new.values()), advance), strict=True))
        return [self.known[key] for key in keys]

    def doubts(self, rows: list[Any], advance: Advance) -> list[list[Doubt]]:
        """A row is followed until a hop is surely wrong. The next would start from the wrong place."""
        found: list[list[Doubt]] = [[] for _ in rows]
        going, number = list(range(len(rows))), 1
        while going:
            hops = [self.passages.hop(rows[at], number) for at in going]
            for at, doubts in zip(going, self._of_hops(hops, advance if number == 1 else lambda _: None), strict=True):
                found[at] = [*found[at], Doubt(number, *doubts[-1][1:])] if doubts else []
            longer = (at for at in going if found[at] and number <= len(rows[at]["steps"]))
            going, number = [at for at in longer if found[at][-1].suspicion <= HIGHEST_CUT], number + 1
        return found


def _advance(bar: Any, rows: int, share: float) -> None:
    bar.update(int(share * rows))


def step_doubts(asker: InPlace, train: pa.Table, numbers: np.ndarray) -> pd.DataFrame:
    """A line for each step that was read, of the rows with these numbers. The record of noise is taken out first."""
    rows_alone = train.drop_columns([name for name in train.column_names if name.startswith("clean_")])
    rows_alone = rows_alone if len(numbers) == len(train) else rows_alone.take(numbers)
    parts, done = [], 0
    with progress_bar("Auditing", len(numbers), "row") as bar:
        for rows in row_batches(rows_alone):
            found = asker.doubts(rows, partial(_advance, bar, len(rows)))
            lines = [(numbers[at], *doubt) for at, doubts in enumerate(found, done) for doubt in doubts]
            parts.append(pd.DataFrame(lines, columns=list(_COLUMNS)).astype(_COLUMNS))
            done += len(rows)
            bar.update(done - bar.n)
    return pd.concat(parts, ignore_index=True)


def over_training(readings: list[pd.DataFrame]) -> pd.DataFrame:
    """From the `step_doubts` of several weights, the mean of each step's two highest, with the rival of the highest."""
    if len(readings) == 1:
        return readings[0]
    falling = pd.concat(readings).sort_values("suspicion", ascending=False, kind="stable")
    highest = falling.groupby(["row", "step"]).head(_HIGHEST)
    return highest.groupby(["row", "step"], as_index=False).agg({"suspicion": "mean", "rival": "first"})

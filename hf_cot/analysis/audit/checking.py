"""How well an audit did, where the noise is on record. Nothing else of it reads the `clean_` columns."""

from itertools import zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, logit
from scipy.stats import rankdata

from hf_cot.analysis.audit.tables import PASSED, SUSPECT
from hf_cot.core.blocks import Record
from hf_cot.data.chains import row_batches
from hf_cot.data.noise import changed_rows
from hf_cot.evaluation.intervals import share
from hf_cot.store.scores import Z


def auroc(suspicions: np.ndarray, is_wrong: np.ndarray) -> Record:
    """The chance that a wrong row ranks above a right one, shaped as a `share`. Its interval is DeLong's, in logits."""
    wrong, right, ranks = suspicions[is_wrong], suspicions[~is_wrong], rankdata(suspicions)
    fewer = min(len(wrong), len(right))
    if not fewer:
        return share(0, 0)
    beats = (ranks[is_wrong] - rankdata(wrong)) / len(right)
    is_beaten = 1 - (ranks[~is_wrong] - rankdata(right)) / len(wrong)
    area = float(beats.mean())
    error = np.sqrt(beats.var(ddof=1) / len(wrong) + is_beaten.var(ddof=1) / len(right)) if fewer > 1 else 0
    if not error:  # DeLong's would have no width. This is that of so many pairs that share no row.
        return share(area * fewer, fewer) | {"n": len(suspicions)}
    low, high = expit(logit(area) + np.array([-Z, Z]) * error / (area * (1 - area))).tolist()
    return {"n": len(suspicions), "share": area, "low": low, "high": high}


def _first_changed(row: Record, reads_steps: bool, every: int) -> int:
    """The number of the first step that was read and that noise changed, or 0. One may stand for a dropped one."""
    if row["clean_answer"] is None:
        return 0
    pairs = enumerate(zip_longest(row["steps"], row["clean_steps"]), 1) if reads_steps else ()
    of_answer = len(row["steps"]) + 1 if row["answer"] != row["clean_answer"] else 0
    return next((number for number, (step, clean) in pairs if step != clean and not number % every), of_answer)


def against_record(
    frame: pd.DataFrame, train: pa.Table, reads_steps: bool, every: int, knows_place: bool = True
) -> Record | None:
    """On the rows that were read and are no facts. None unless noise has changed something that was read.

    One step in `every` was read. Without `knows_place`, the record does not say which step of a wrong row is at fault.
    """
    columns = ["steps", "answer", "clean_steps", "clean_answer"]
    if not changed_rows(train):
        return None
    judged = frame[frame["verdict"].isin([SUSPECT, PASSED])]
    changed = [_first_changed(row, reads_steps, every) for rows in row_batches(train.select(columns)) for row in rows]
    first = np.array(changed)[judged["row"]]
    wrong, suspect = first > 0, (judged["verdict"] == SUSPECT).to_numpy()
    if not wrong.any():
        return None

    def share_of(values: np.ndarray) -> Record:
        return share(int(values.sum()), len(values))

    return {
        "auroc": auroc(judged["suspicion"].to_numpy(), wrong),
        "precision": share_of(wrong[suspect]),
        "recall": share_of(suspect[wrong]),
        "right_rows_suspected": share_of(suspect[~wrong]),
        "precision_of_top": share_of(wrong[: wrong.sum()]),
        "step_accuracy": share_of((judged["step"].to_numpy(int) == first)[wrong & knows_place]),
    }

"""The table of an audit: a line for each training row, the most suspect first."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.analysis.audit.tables import BY_HEART, FACT, PASSED, SUSPECT, UNREAD


def _step_texts(train: pa.Table, steps: pd.Series) -> tuple[list[str | None], list[str | None]]:
    """What each row's step is called, and what it says."""
    names: list[str | None] = []
    texts: list[str | None] = []
    for number, chain, answer in zip(
        steps.tolist(), *train.select(["steps", "answer"]).to_pydict().values(), strict=True
    ):
        is_read = number is not pd.NA
        names.append(("answer" if number > len(chain) else f"step {number}") if is_read else None)
        texts.append([*chain, answer][number - 1] if is_read else None)
    return names, texts


def ranked(
    doubts: pd.DataFrame, train: pa.Table, facts: np.ndarray, by_heart: np.ndarray, cut: float, tokenizer: Any
) -> pd.DataFrame:
    """A row's step is its first above the cut, since a wrong step makes later ones look wrong, or else its worst."""
    worst = doubts.groupby("row")["suspicion"].transform("max")
    named = doubts[(doubts["suspicion"] > cut) | (doubts["suspicion"] == worst)].assign(suspicion=worst)
    found = named.drop_duplicates("row").set_index("row").reindex(range(len(train)))
    suspicion, steps = found["suspicion"], found["step"].astype("Int64")
    names, texts = _step_texts(train, steps)
    rivals = {token: tokenizer.decode([int(token)]) for token in found["rival"].dropna().unique()}
    frame = pd.DataFrame(
        {
            "row": np.arange(len(train)),
            "step": steps,
            "suspicion": suspicion,
            "verdict": np.select(
                [by_heart, suspicion.isna(), facts, suspicion > cut], [BY_HEART, UNREAD, FACT, SUSPECT], PASSED
            ),
            "part": names,
            "text": texts,
            "model_prefers": found["rival"].map(rivals),
            "question": train["question"].to_pandas(),
            "steps": pc.binary_join(train["steps"], "\n").to_pandas(),
            "answer": train["answer"].to_pandas(),
        }
    ).sort_values("suspicion", ascending=False, kind="stable", ignore_index=True)
    frame.insert(0, "rank", pd.Series(frame.index + 1, dtype="Int64").where(frame["suspicion"].notna()))
    return frame

"""What a run had spent at each of its evaluations, and the first at which it had learnt a split."""

from collections.abc import Callable
from typing import NamedTuple

from hf_cot.core.blocks import Record
from hf_cot.store.runs import RunRecord

LEARNT = 0.9


class Cost(NamedTuple):
    name: str
    """As in the names of files."""

    words: str
    of: Callable[[RunRecord, Record], float | None]
    """From a run and one of its evaluations. It gives None where the cost is not on record."""


def _tokens(run: RunRecord, point: Record) -> float | None:
    """Those trained on and those sampled, with those of the runs that it started from."""
    if "train_tokens" not in point and point["step"] == run.final_step:  # a history may lack what the totals have
        point = run.train_results()
    earlier: float | None = 0
    if run.settings["init_from"]:
        earlier = run.train_results().get("earlier_tokens") if run.finished else None
    if point.get("train_tokens") is None or earlier is None:
        return None
    return point["train_tokens"] + point.get("sampled_tokens", 0) + earlier


def _rows(run: RunRecord, point: Record) -> float:
    """A row counts each time that it is drawn. Packs differ in their rows, so those are counted by the epoch."""
    return point["epoch"] * run.train_rows if run.settings.get("packing") else point["step"] * run.batch_rows


STEPS = Cost("step", "training step", lambda run, point: point["step"])
TOKENS = Cost("tokens", "tokens", _tokens)
ROWS = Cost("rows", "rows seen", _rows)
SECONDS = Cost("seconds", "seconds", lambda run, point: point.get("train_seconds"))


def last_point(run: RunRecord) -> Record:
    """The final scores of a finished run, in the shape of an evaluation during training."""
    results = run.train_results()
    return results | {"step": results["train_steps"], "scores": run.scores()}


def first_learnt(points: list[Record], split: str) -> Record | None:
    scored = (point for point in points if split in point["scores"].scored_parts)
    return next((point for point in scored if point["scores"].value(split) >= LEARNT), None)

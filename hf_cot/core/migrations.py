"""Records of earlier formats, in today's shape. The files themselves stay as they are."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from hf_cot.core.files import read_json
from hf_cot.core.scores import Score, ScoreSheet, wilson_interval


def _run_from_1(record: dict[str, Any]) -> dict[str, Any]:
    """It does not say which code or base model gave the run, and the first ones have no id."""
    made = json.dumps([record["settings"], record["dataset"]])
    run_id = record.get("id") or hashlib.sha256(made.encode()).hexdigest()[:32]
    return {"extended_from": []} | record | {"format_version": 2, "id": run_id, "sources": {}, "scoring": 1}


_RUN_STEPS = {1: _run_from_1}


def migrated_run(record: dict[str, Any]) -> dict[str, Any]:
    while step := _RUN_STEPS.get(record["format_version"]):
        record = step(record)
    return record


def migrated_checkpoint(record: dict[str, Any]) -> dict[str, Any]:
    """In format 1, `sft` has no stages, and counts its tokens only if it tunes a pretrained model."""
    if record["format_version"] > 1 or "progress" not in record:
        return record
    progress = record["progress"]
    counts = {"train_tokens": progress["tokens"]} if "tokens" in progress else {}
    defaults = {"stage": 0, "stage_steps": None, "counts": counts, "is_evaluation_due": False}
    return record | {"format_version": 2, "progress": defaults | progress}


def scores_from_keys(flat: Mapping[str, Any], splits: Collection[str]) -> ScoreSheet:
    """Format 1 stores only `eval_<split>_<group>_<measure>`. One split's name may start with another's."""
    parts = [key[len("eval_") : -len("_n")] for key in flat if key.startswith("eval_") and key.endswith("_n")]
    rows = []
    for key, value in flat.items():
        part = max((part for part in parts if key.startswith(f"eval_{part}_")), key=len, default=None)
        if part is None or key.endswith(("_low", "_high")):
            continue
        split = max((split for split in splits if f"{part}_".startswith(f"{split}_")), key=len, default=part)
        group, measure = part[len(split) + 1 :], key.removeprefix(f"eval_{part}_")
        hops, hop = re.fullmatch(r"(\d+)hop", group), re.fullmatch(r"hop(\d+)_accuracy", measure)
        size = int(hops[1]) if hops else flat.get(f"eval_{part}_size")
        # Hop k was scored on the rows that have k hops or more.
        shorter = (flat.get(f"eval_{part}_{count}hop_n", 0) for count in range(1, int(hop[1]) if hop else 0))
        n = flat[f"eval_{part}_n"] - sum(shorter)
        low, high = flat.get(f"{key}_low"), flat.get(f"{key}_high")
        if low is None and measure.endswith("accuracy"):
            low, high = wilson_interval(round(value * n), n)
        rows.append(Score(measure, value, n, low, high, split, group, size))
    return ScoreSheet(rows)


def earlier_scores(folder: Path, splits: Iterable[str]) -> ScoreSheet:
    """Those of an evaluation of format 1. It may be of another dataset, whose splits its predictions name."""
    predicted = (path.stem for path in folder.glob("predictions/*.jsonl"))
    return scores_from_keys(read_json(folder / "eval_results.json"), {*splits, *predicted})


def migrated_log(log: dict[str, Any], splits: Collection[str]) -> dict[str, Any]:
    """A line of a history. A run that was begun in format 1 and then resumed has lines of both formats."""
    return log if "scores" in log else log | {"scores": scores_from_keys(log, splits).records()}


_SETTINGS_IN_A_NAME: dict[str, tuple[str, Callable[[str], Any]]] = {
    "max_samples": (r"(\d+)rows", int),
    "max_new_tokens": (r"(\d+)tokens", int),
    "samples": (r"(\d+)samples", int),
    "temperature": (r"temperature_([\d.]+)", float),
    "seed": (r"seed_(\d+)", int),
    "attn_implementation": (r"attention_(\w+)", str),
    "server_id": (r"server_(\w+)", str),
    "hops_at_once": (r"(\d+)hops-at-once", int),
}


def earlier_settings(name: str, fingerprint: str, final_step: int | None) -> dict[str, Any]:
    """Format 1 says how a run was evaluated only in the folder's name, as in `checkpoint-50-a89a5708-20rows`."""
    weights, *words = name.split("-")
    step = final_step if weights == "final" else int(words.pop(0))
    # A run from the Hub has its commit before the dataset's hash.
    hashes = [fingerprint, *(word for word in words if re.fullmatch(r"[0-9a-f]{8}", word))]
    settings = {"step": step, "of_checkpoint": weights == "checkpoint", "dataset_fingerprint": hashes[-1]}
    for setting, (pattern, kind) in _SETTINGS_IN_A_NAME.items():
        if found := re.search(f"-{pattern}", name):
            settings[setting] = kind(found[1])
    return settings | {"sources": {}, "scoring": 1}

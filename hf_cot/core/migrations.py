"""Records of earlier formats, in today's shape. The files themselves stay as they are."""

import hashlib
import json
from typing import Any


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

"""The one module that knows of earlier formats. It gives their records today's shape, and leaves the files as they are.

Format 1 was written by two releases. The records of the second have a `row_version` of 2. Those of the first have
none, or have 1 if the second went on with the run.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.files import read_json, read_record
from hf_cot.store.scores import Score, ScoreSheet, wilson_interval

Record = dict[str, Any]

# Format 1 does not say which flags were given. These followed from the machine, so any value may be a default.
_BY_MACHINE = ("bf16", "dtype", "fp16", "optim", "torch_compile", "torch_compile_mode", "use_cpu")


def _has_first_rows(dataset: Record) -> bool:
    return dataset.get("row_version", 1) == 1


def _saved_positions(folder: Path) -> int | None:
    """Those of the GPT-2 in a run's folder, or in any of its checkpoints. Some of these may be damaged."""
    for path in (folder / "config.json", *folder.glob("checkpoint-*/config.json")):
        with suppress(HfCotError, OSError):
            return read_json(path)["n_positions"]
    return None


def _first_ways(record: Record, folder: Path) -> Record:
    """How the first release made rows and models, in today's flags. Its GPT-2 fitted the training rows alone."""
    settings = record["settings"]
    if not settings["model_name_or_path"]:
        return {} if settings.get("model_config") else {"n_positions": _saved_positions(folder)}
    is_chat, is_text = settings["chain_style"] == "chat", record["dataset"]["task"] == "text"
    return {"same_rows": False, "same_prompt": is_chat and is_text, "close_thinking": not is_chat}


def _settings_from_1(record: Record, folder: Path) -> Record:
    settings = {"method": "sft", "init_from": None, "optimizer": "adamw"} | record["settings"]
    settings |= {"noise_carried": False, "clean_rows_only": False}
    settings |= {"loss_type": "dapo"} if settings["method"] == "grpo" else {}  # it recorded the default of `sft`
    settings |= {"merged_step": settings.get("merged_step", 0)} if "merged_from" in settings else {}
    defaults: Record = {"same_rows": True, "same_prompt": False, "close_thinking": True, "max_length": 512}
    defaults |= {"chain_form": "full", "keep_every": 2, "cot_share": None, "steps_in": "reply"}
    if not settings["model_name_or_path"]:
        defaults |= {"n_positions": None, "max_length": settings["max_length"]}
    ways = _first_ways(record, folder) if _has_first_rows(record["dataset"]) else {}
    if settings["init_from"] and not (settings["model_name_or_path"] or settings.get("model_config")):
        ways |= {"n_positions": _saved_positions(folder)}  # its GPT-2 never grew
    settings = defaults | settings | ways
    left = [name for name, value in (defaults | ways).items() if settings[name] == value]
    return settings | {"left_to_default": [*_BY_MACHINE, *left]}


def _rows_from_1(dataset: Record, folder: Path) -> Record:
    results = folder / "train_results.json"
    is_counted = "rows_trained" not in dataset and results.is_file()
    later = {
        "counts": {},
        "credits": [],
        "example": {"prompt": None, "max_new_tokens": 0},
        "method_flags": [],
        "shortcuts": {},
        "size": None,
        "rows_trained": read_json(results)["train_rows"] if is_counted else dataset["splits"]["train"],
    }
    kept = {key: value for key, value in dataset.items() if key != "row_version"}
    return later | kept | {"source": {"variant": None} | dataset["source"]}


def migrated_run(record: Record, folder: Path) -> Record:
    """Format 1 does not say which code or base model gave the run, and its oldest runs have no id."""
    if record["format_version"] > 1:
        return record
    made = json.dumps([record["settings"], record["dataset"]])
    return record | {
        "id": record.get("id") or hashlib.sha256(made.encode()).hexdigest()[:32],
        "extended_from": record.get("extended_from", []),
        "sources": {},
        "scoring": 1,
        "settings": _settings_from_1(record, folder),
        "dataset": _rows_from_1(record["dataset"], folder),
    }


def check_facts(path: Path, task: Any, rows: Iterable[Record]) -> None:
    """Refuse to go on with the run of this record if it drew its batches in the one way that no flag gives.

    From scratch, the first release took every row without steps for a fact. `rows` are those that it trains on.
    """
    record = read_json(path)
    settings = record["settings"]
    if record["format_version"] == 1 and _has_first_rows(record["dataset"]) and settings.get("atomic_share"):
        kinds = {(not row["steps"], task.is_fact(row)) for row in rows}
        # If all rows are of one kind, or none is, all are drawn evenly.
        require(
            len(kinds) == 1 or all(then == now for then, now in kinds),
            f"The run in {path.parent} cannot go on: its batches took every row without steps for a fact, and the "
            f'{task.name} task does not. Give the task an `is_fact(self, row)` that returns `not row["steps"]`.',
        )


def migrated_train_results(results: Record) -> Record:
    """The first release did not count the tokens of a run from scratch."""
    return {"train_tokens": None} | results


def migrated_dataset(manifest: Record) -> Record:
    return manifest if manifest["format_version"] > 1 else {"counts": {}} | manifest


def was_built_otherwise(manifest: Record, has_sources: bool) -> bool:
    """Whether the same settings and sources may give other rows than this dataset's: their readers have changed."""
    return manifest["format_version"] == 1 and (has_sources or _has_first_rows(manifest))


def migrated_analysis(result: Record, analysis: Any) -> Record:
    """A result of the first release lacks its rows and figures, and has at its top those settings that it records."""
    if analysis.name == "faithfulness":  # format 1 tested only replies
        result = result | {"splits": {name: {"in_thinking": 0} | own for name, own in result["splits"].items()}}
    if "analysis" in result:
        return result
    about = {"name": analysis.name, "settings": result.get("settings", {}), "rows": analysis.rows(result)}
    for split in result["splits"].values() if analysis.name == "blame" else ():
        for error in (error for error in split["errors"] if error["noisy_rows"]):
            error["shown"] = [error["question"], " ->".join(error["noisy_rows"][0].values())]
    return result | {"analysis": about | {"figures": list(analysis.figures(result))}}


def migrated_about(about: Record, folder: Path) -> Record:
    """What a result says of itself under `analysis`. In format 1, only its folder's name tells a checkpoint's."""
    return {"of_checkpoint": folder.name.startswith("checkpoint-")} | about


def migrated_checkpoint(record: Record) -> Record:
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


def migrated_scores(path: Path, newest_version: int, splits: Iterable[str]) -> ScoreSheet:
    """Format 1 has no file of rows. Its evaluation may be of another dataset, whose splits its predictions name."""
    if path.is_file():
        return ScoreSheet.from_records(read_record(path, newest_version)["scores"])
    predicted = (each.stem for each in path.parent.glob("predictions/*.jsonl"))
    return scores_from_keys(read_json(path.with_name("eval_results.json")), {*splits, *predicted})


def migrated_log(log: Record, splits: Collection[str]) -> Record:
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


def migrated_settings(path: Path, fingerprint: str, final_step: int | None) -> Record:
    """Format 1 says how a run was evaluated only in the folder's name, as in `checkpoint-50-a89a5708-20rows`."""
    if path.with_name("eval_scores.json").is_file():
        return read_json(path)
    weights, *words = path.parent.name.split("-")
    step = final_step if weights == "final" else int(words.pop(0))
    # A run from the Hub has its commit before the dataset's hash.
    hashes = [fingerprint, *(word for word in words if re.fullmatch(r"[0-9a-f]{8}", word))]
    settings = {"step": step, "of_checkpoint": weights == "checkpoint", "dataset_fingerprint": hashes[-1]}
    for setting, (pattern, kind) in _SETTINGS_IN_A_NAME.items():
        if found := re.search(f"-{pattern}", path.parent.name):
            settings[setting] = kind(found[1])
    return settings | {"sources": {}, "scoring": 1}


def migrated_own_settings(path: Path) -> Record:
    """Those of an evaluation that is read without its run. In format 1, that of a run records only its server."""
    stored = read_json(path) if path.is_file() else {}
    return {"step": 0 if "model" in stored else None, "sources": {}, "scoring": 1} | stored

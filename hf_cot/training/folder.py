"""Taking a run folder: new, to resume, to extend, or refused."""

import shutil
import uuid
from pathlib import Path
from typing import Any

from hf_cot import runs
from hf_cot.errors import require
from hf_cot.files import visible_entries
from hf_cot.runs import Run

# These change what is shown and kept, or how fast it goes, but no weight and no final score.
_FREE = [
    "dataset_name",
    "dataset_revision",
    "dataset_config",
    "push_to_hub",
    "hub_model_id",
    "hub_private_repo",
    "hub_strategy",
    "hub_always_push",
    "hub_revision",
    "logging_strategy",
    "logging_steps",
    "logging_first_step",
    "log_level",
    "log_level_replica",
    "log_on_each_node",
    "disable_tqdm",
    "report_to",
    "run_name",
    "project",
    "eval_strategy",
    "eval_steps",
    "eval_delay",
    "eval_on_start",
    "save_strategy",
    "save_steps",
    "save_total_limit",
    "per_device_eval_batch_size",
    "ddp_timeout",
    "dataset_num_proc",
    "dataloader_num_workers",
    "dataloader_pin_memory",
    "torch_empty_cache_steps",
    "skip_memory_metrics",
    "activation_checkpointing",
    "gradient_checkpointing",
]
_LENGTH = ("max_steps", "num_train_epochs")
_OWN_FILES = (
    *(runs.HISTORY, runs.EVAL_RESULTS, runs.TRAIN_RESULTS, runs.PREDICTIONS, runs.EVALUATIONS, runs.ANALYSES),
    "gradient_norms.json",
    *("config.json", "generation_config.json", "adapter_config.json", "adapter_model.safetensors"),
    *("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
)


def _flat(dataset: dict[str, Any]) -> dict[str, Any]:
    noise = {f"noise {key}": value for key, value in (dataset["noise"] or {"ratio": 0}).items() if key != "rows"}
    return {"task": dataset["task"], **dataset["build"]["settings"], **noise}


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    # A key that only one side has comes from another version of a library.
    return [(key, old[key], value) for key, value in new.items() if key in old and old[key] != value]


def _length(settings: dict[str, Any]) -> tuple[str, float]:
    key = "max_steps" if settings["max_steps"] > 0 else "num_train_epochs"
    return key, settings[key]


def differences(old: Run, new: Run) -> list[str]:
    """Why `new` cannot go on from `old`. More steps are no reason."""
    found = [
        f"--{key} was {before} and is now {now}"
        for key, before, now in _changes(old.settings, new.settings)
        if key not in (*_FREE, *_LENGTH, "world_size")
    ]
    if old.settings["world_size"] != new.settings["world_size"]:
        found.append(f"it ran on {old.settings['world_size']} processes and now on {new.settings['world_size']}")
    (old_unit, before), (unit, now) = _length(old.settings), _length(new.settings)
    if unit != old_unit or now < before:
        found.append(f"its length was --{old_unit} {before} and is now --{unit} {now}")
    if old.dataset["fingerprint"] != new.dataset["fingerprint"]:
        changes = _changes(_flat(old.dataset), _flat(new.dataset))
        details = ", ".join(f"{key} was {before} and is now {now}" for key, before, now in changes)
        found.append(f"the dataset has other rows ({details or 'its source has changed'})")
    return found


def is_done(new: Run, overwrite: bool) -> bool:
    """Whether the folder already holds this very run, finished. Raises if it holds anything that `new` would spoil."""
    entries = visible_entries(new.folder)
    if not entries:
        return False
    require(
        runs.RECORD in entries,
        f"{new.folder} holds other work ({', '.join(entries[:3])}), not an hf_cot run. Choose a new or empty folder.",
    )
    if overwrite:
        return False
    old = Run.open(new.folder)
    found = differences(old, new)
    require(
        not found,
        f"{new.folder} holds another run: {'; '.join(found)}. "
        "Restore the settings, choose another folder, or pass --overwrite to discard that run.",
    )
    return old.finished and _length(old.settings) == _length(new.settings)


def run_id(new: Run, overwrite: bool) -> str:
    """A resumed run keeps its id. One that starts again is another run, even with the same settings."""
    return Run.open(new.folder).id if (new.folder / runs.RECORD).exists() and not overwrite else uuid.uuid4().hex


def _remove(paths: list[Path]) -> None:
    for path in paths:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def start(new: Run, overwrite: bool) -> None:
    """Record the run as unfinished. Files that hf_cot did not write stay, even with `overwrite`."""
    folder = new.folder
    if overwrite and (folder / runs.RECORD).exists():
        # In this order, a kill at any point leaves neither a finished run without files nor another run's checkpoints.
        Run(folder, new.settings | {"seed": "discarded"}, new.dataset).save()
        _remove([*runs.checkpoint_folders(folder).values(), *(p for name in _OWN_FILES for p in folder.glob(name))])
    new.save()
    # A run that is given more steps no longer has the scores of its earlier end.
    _remove([folder / runs.EVAL_RESULTS, folder / runs.TRAIN_RESULTS, folder / runs.PREDICTIONS])
    _remove([*folder.glob(f"{runs.EVALUATIONS}/final-*"), *folder.glob(f"{runs.ANALYSES}/final*")])

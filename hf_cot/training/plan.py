"""What a run's settings stand for before anything is trained: its rows, and its record."""

import hashlib
import inspect
import json
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.form_checks import check_form, rows_with_chain
from hf_cot.data.mixture import PART, task_of
from hf_cot.data.noise import add_noise
from hf_cot.data.provenance import SourcedDataset, open_source
from hf_cot.models.coupled import task_positions
from hf_cot.models.identity import base_identity
from hf_cot.models.symbols import named_config
from hf_cot.plugins.builds import builders
from hf_cot.plugins.registry import METHODS
from hf_cot.plugins.settings import settings_of
from hf_cot.plugins.task import COUPLED, Reasoning, check_style
from hf_cot.plugins.task_protocols import positioned
from hf_cot.store.runs import RunRecord
from hf_cot.store.sources import TEACHER, plugin_code
from hf_cot.training.checks import check_noise_is_seen
from hf_cot.training.earlier_run import EarlierRun
from hf_cot.training.steps_in import steps_in
from hf_cot.training.teachers import teachers_of

_LIBRARIES = ("hf_cot", "torch", "transformers", "trl", "peft", "accelerate", "numpy")


@cache
def library_versions() -> dict[str, str]:
    """Each is parsed from a long file, and a process keeps the libraries that it has imported."""
    return {name: version(name) for name in _LIBRARIES}


def dataset_for(settings: dict[str, Any], folder: Path) -> SourcedDataset:
    name = settings["dataset_name"]
    ratio, target, seed, carried = (settings[f"noise_{key}"] for key in ("ratio", "target", "seed", "carried"))
    data = open_source(name, settings["dataset_revision"], folder, settings["dataset_config"])
    if noise := data.chains.added_noise:
        check_noise_is_seen(settings, noise["ratio"], noise["target"], f"The dataset {name}")
    if noise := data.chains.noise:
        require(
            ratio or (target in ("steps", noise["target"]) and seed in (0, noise["seed"])),
            f"{name} has its own noise, which --noise_target and --noise_seed cannot change. Use a clean dataset.",
        )
        require(
            ratio or not carried or "carried" in noise,
            f"{name} has its own noise, which --noise_carried cannot carry on. Use a clean dataset.",
        )
    return replace(data, chains=add_noise(data.chains, ratio, target, seed, carried))


def _example(data: ChainDataset, reasoning: Reasoning, style: str) -> dict[str, Any]:
    """The first test question, for the run's card."""
    split = next((name for name in data.splits if name.startswith("test")), "train")
    row = data.splits[split].slice(0, 1).to_pylist()[0]
    task = data.task
    prompt = task.write(row, reasoning, style)[0]
    example = {
        "question": row["question"],
        "prompt": prompt,
        "max_new_tokens": task.max_new_tokens(row | {"style": style}),
    }
    example |= {"part": row[PART]} if data.is_mixture else {}
    example |= {"direct_prompt": task.write(row, "direct", style)[0]} if data.form.has_modes else {}
    if style != COUPLED:
        return example
    rule = inspect.cleandoc(positioned(task_of(task, row)).positions.__doc__ or "")
    return example | {"positions": task_positions(task, prompt.split(), reasoning), "positions_rule": rule}


def _style(settings: dict[str, Any], data: ChainDataset) -> str:
    """The dataset's, unless that has no vocabulary to train from scratch on and its builder knows one that has.

    An earlier run's style is handed on only to a task that has it.
    """
    asked, earlier = settings["chain_style"], settings["init_from"]
    if earlier and asked not in data.task.styles and asked == EarlierRun.open(earlier).record.settings["chain_style"]:
        asked = None
    style, first = asked or data.style, data.splits["train"].slice(0, 1)
    if not (asked or settings["model_name_or_path"] or data.task.symbols(first, style)):
        makers = (builders().get(part.build.get("command", ""), part.task) for part in data.each)
        style = next((maker.scratch_style for maker in makers if maker.scratch_style), style)
    return check_style(data.task, style)


def planned_run(settings: dict[str, Any], folder: Path, data: SourcedDataset) -> RunRecord:
    settings = settings | {"chain_style": (style := _style(settings, data.chains))}
    versions = dict(library_versions())
    check_form(written := data.chains.written_for(settings), style)
    settings = settings | {"steps_in": steps_in(settings, written)}
    example = _example(written, settings.get("writes", settings["reasoning"]), style)
    method = METHODS.get(settings["method"])
    example |= {"needs_hf_cot": True} if method.can("runner") else {}
    flags = [name for name, each in settings_of(method.Settings).items() if each.rules.recorded]
    record = data.record() | {"example": example, "method_flags": flags}
    record |= {"shortcuts": {}, "size": None, "rows_trained": data.chains.sizes["train"]}  # until training starts
    record |= {"rows_with_chain": rows_with_chain(written)} if written.form.has_modes else {}
    if settings.get("model_config") and not settings["init_from"]:  # the file may be edited under the same name
        contents = named_config(settings["model_config"]).to_diff_dict()
        contents = {
            key: value for key, value in contents.items() if key not in ("transformers_version", "_name_or_path")
        }
        digest = hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:16]
        settings = settings | {"model_config_hash": digest}
    sources = plugin_code(*data.chains.task_names, method=method.name)
    # A run that goes on from all the weights of another never reads the base model.
    if (base := settings["model_name_or_path"]) and (settings["use_peft"] or not settings["init_from"]):
        sources |= base_identity(base, settings["model_revision"])
    if teachers := teachers_of(settings):
        places = {Path(each.place).resolve() for each in teachers.values()}
        places |= {each.record.folder.resolve() for each in teachers.values() if each.record}
        require(folder.resolve() not in places, f"{folder} holds the model to learn from. Choose another --output_dir.")
        settings = settings | {flag: each.name for flag, each in teachers.items()}
        record |= {"teacher_flags": list(teachers)}
        sources |= {TEACHER: "+".join(each.digest for each in teachers.values())}
    return RunRecord(folder, settings, record, versions=versions, sources=sources)

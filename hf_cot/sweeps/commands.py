"""The `hf-cot` commands that a sweep still has to run: training, what follows it, and scoring before tuning."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hf_cot.analysis.circuits.finder import CircuitSettings
from hf_cot.analysis.subject import check_can_be_analysed
from hf_cot.errors import require
from hf_cot.evaluation.saved_runs import evaluation_folder
from hf_cot.evaluation.windows import check_windows
from hf_cot.folders import remove_files
from hf_cot.runs import EVAL_RESULTS, EVAL_SETTINGS, RECORD, Run
from hf_cot.saved_analyses import results_of
from hf_cot.sweeps.datasets import model_of
from hf_cot.sweeps.grid import Sweep
from hf_cot.training.config import recorded_settings, resolve
from hf_cot.training.flags import flag_words, typed_settings
from hf_cot.training.folder import earlier_start, is_done
from hf_cot.training.own_files import evaluation_files
from hf_cot.training.plan import dataset_for, planned_run

Command = list[str]


def _is_the_sweeps(record: dict[str, Any], run: Run) -> bool:
    """With the default options, on the run's own rows. The first release recorded options only for circuits."""
    usual = asdict(CircuitSettings()).items() <= record.get("settings", asdict(CircuitSettings())).items()
    return usual and not record.get("options") and record["dataset"] == run.dataset["fingerprint"]


def _follow_ups(sweep: Sweep, run: Run) -> list[tuple[Command, bool]]:
    """Each with whether its result is there. What the run could never give is refused here, before it trains."""
    settings, commands = run.settings, []
    # A grid may mix clean runs with noisy ones, and direct with CoT.
    applies = {"blame": bool(run.dataset["noise"]), "mask": settings["reasoning"] == "cot"}
    trust = ["--trust-remote-code"] * bool(settings["trust_remote_code"])
    for name in sweep.analyses:
        check_can_be_analysed(run, name)
        if applies.get(name, True):
            words = [name, *(trust if name == "circuit" else ()), "--", str(run.folder)]
            commands.append((words, any(_is_the_sweeps(record, run) for record in results_of(run, name))))
    # A direct run can take only single hops. With none of those, it is refused.
    usable = [hops for hops in sweep.hops_at_once if hops == 1 or settings["reasoning"] == "cot"]
    for hops in usable or sweep.hops_at_once:
        check_windows(run.dataset["task"], settings["reasoning"], hops)
        rows = settings["max_eval_samples"]
        saved = evaluation_folder(run, run.folder, run.dataset["fingerprint"], rows, settings["max_new_tokens"], hops)
        limit = [f"--max-samples={rows}"] if rows else []
        words = ["evaluate", f"--hops-at-once={hops}", *limit, *trust, "--", str(run.folder)]
        commands.append((words, (saved / EVAL_RESULTS).exists()))
    return commands


def run_commands(sweep: Sweep, flags: dict[str, Any], folder: Path) -> list[Command]:
    """Empty if all is done already, with these very settings and rows."""
    flags = flags | {"output_dir": str(folder)}
    train = ["train", *(word for name, value in flags.items() for word in flag_words(name, value))]
    settings = recorded_settings(resolve(typed_settings(flags, "train")), world_size=1)
    if not ((folder / RECORD).exists() or sweep.analyses or sweep.hops_at_once):
        return [train]
    run = planned_run(settings, folder, dataset_for(settings, folder))
    follow_ups = _follow_ups(sweep, run)
    if is_done(earlier_start(run, overwrite=False), run):
        return [words for words, done in follow_ups if not done]
    return [train, *(words for words, _ in follow_ups)]


def untuned_commands(flags: dict[str, Any], parent: Path) -> tuple[Path, list[Command]]:
    """Scoring a run's model before tuning, with the CoT prompt. Runs that would ask the same share one folder."""
    values = resolve(typed_settings(flags, "train"))
    require(values["model_name_or_path"], "`untuned` is for pretrained models. Name one, or remove it.")
    parts = ("", "dataset_name"), (":", "dataset_config"), ("@", "dataset_revision")
    options = {
        "dataset": "".join(f"{mark}{values[key]}" for mark, key in parts if values[key]),
        "style": values["chain_style"],
        "max-samples": values["max_eval_samples"],
        "max-new-tokens": values["max_new_tokens"],
    }
    model = model_of(values)
    rows = dataset_for(values | {"noise_ratio": 0}, parent).chains
    identity = json.dumps([model, options | {"dataset": rows.fingerprint}])
    folder = parent / f"{Path(values['model_name_or_path']).name}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    if (folder / EVAL_SETTINGS).exists():  # it is written last
        return folder, []
    remove_files(folder, evaluation_files(folder, list(rows.splits)))
    options |= {"batch-size": values["per_device_eval_batch_size"], "out": folder}
    words = [f"--{name}={value}" for name, value in options.items() if value]
    return folder, [["evaluate", *words, *["--trust-remote-code"] * bool(values["trust_remote_code"]), "--", model]]

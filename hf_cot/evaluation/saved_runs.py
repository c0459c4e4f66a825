"""Evaluating a run, a checkpoint or an untuned model from its files. Training ends with this too."""

import hashlib
from dataclasses import replace
from pathlib import Path

import torch

from hf_cot.data.chains import ChainDataset
from hf_cot.data.folder import locate_dataset, read_dataset
from hf_cot.data.provenance import other_dataset, recorded_dataset
from hf_cot.errors import require
from hf_cot.evaluation.evaluator import Evaluation, Evaluator
from hf_cot.evaluation.windows import WindowEvaluator, check_windows
from hf_cot.files import visible_entries, write_json, write_json_lines
from hf_cot.models.loading import default_device, load_model, load_tokenizer
from hf_cot.models.saved import load_run_model, open_weights
from hf_cot.models.symbols import check_symbols
from hf_cot.runs import AT_ONCE, EVAL_RESULTS, EVAL_SETTINGS, EVALUATIONS, PREDICTIONS, Run
from hf_cot.tasks import Reasoning, check_style


def evaluate_weights(
    run: Run,
    weights: Path,
    data: ChainDataset,
    device: torch.device,
    max_samples: int | None,
    max_new_tokens: int | None,
    batch_size: int,
    progress: bool,
    trust_remote_code: bool = False,
    hops_at_once: int | None = None,
) -> Evaluation:
    model, tokenizer = load_run_model(run, weights, device, trust_remote_code)
    reasoning, style = run.settings["reasoning"], run.settings["chain_style"]
    check_symbols(tokenizer, data.task.symbols(data.splits["train"], style), str(weights))
    options = data, tokenizer, reasoning, style, batch_size, max_samples, max_new_tokens
    evaluator = WindowEvaluator(*options, hops_at_once) if hops_at_once else Evaluator(*options)
    return evaluator.run(model, progress=progress)


def save_evaluation(evaluation: Evaluation, folder: Path) -> None:
    (folder / PREDICTIONS).mkdir(parents=True, exist_ok=True)
    for split, rows in evaluation.predictions.items():
        write_json_lines(folder / PREDICTIONS / f"{split}.jsonl", rows)
    write_json(folder / EVAL_RESULTS, evaluation.metrics)


def _limit_words(max_samples: int | None, max_new_tokens: int | None) -> list[str]:
    return [f"{value}{unit}" for value, unit in ((max_samples, "rows"), (max_new_tokens, "tokens")) if value]


def _require_empty(out: Path) -> None:
    require(not visible_entries(out), f"{out} holds other work. Choose a new or empty folder for --out.")


def evaluation_folder(
    run: Run, weights: Path, rows: str, max_samples: int | None, max_new_tokens: int | None, hops_at_once: int | None
) -> Path:
    """`rows` is the dataset's fingerprint."""
    words = [run.name_of(weights), rows[:8], *_limit_words(max_samples, max_new_tokens)]
    return run.results_folder / EVALUATIONS / "-".join([*words, f"{hops_at_once}{AT_ONCE}"] if hops_at_once else words)


def evaluate_run(
    folder: Path,
    dataset: str | None = None,
    max_samples: int | None = None,
    max_new_tokens: int | None = None,
    batch_size: int | None = None,
    out: Path | None = None,
    trust_remote_code: bool = False,
    hops_at_once: int | None = None,
) -> tuple[Evaluation, Path]:
    """The scores, and the folder where they were saved. The results that training saved are never replaced."""
    run = open_weights(folder)
    data = other_dataset(dataset, run.dataset) if dataset else recorded_dataset(run.dataset, run.folder)
    max_new_tokens = max_new_tokens or run.settings["max_new_tokens"]
    if hops_at_once:
        check_windows(data.task.name, run.settings["reasoning"], hops_at_once)
    if out is None:
        out = evaluation_folder(run, folder, data.fingerprint, max_samples, max_new_tokens, hops_at_once)
    else:
        _require_empty(out)
    out.mkdir(parents=True, exist_ok=True)
    batch_size = batch_size or run.settings["per_device_eval_batch_size"]
    limits = max_samples, max_new_tokens, batch_size
    evaluation = evaluate_weights(run, folder, data, default_device(), *limits, True, trust_remote_code, hops_at_once)
    save_evaluation(evaluation, out)
    return evaluation, out


def evaluate_model(
    name: str,
    dataset: str,
    reasoning: Reasoning | None = None,
    style: str | None = None,
    max_samples: int | None = None,
    max_new_tokens: int | None = None,
    batch_size: int | None = None,
    out: Path | None = None,
    trust_remote_code: bool = False,
) -> tuple[Evaluation, Path]:
    """The same for a Hub model or a plain model folder."""
    if out is not None:
        _require_empty(out)
    data = read_dataset(locate_dataset(dataset)[0])
    tests = replace(data, splits={split: rows for split, rows in data.splits.items() if split != "train_sample"})
    tokenizer = load_tokenizer(name, trust_remote_code=trust_remote_code)
    asked: Reasoning = reasoning or "cot"
    style = check_style(data.task, style or data.style)
    check_symbols(tokenizer, data.task.symbols(data.splits["train"], style), name)
    evaluator = Evaluator(tests, tokenizer, asked, style, batch_size or 32, max_samples, max_new_tokens)
    if out is None:
        # Two models may share the last part of their names.
        identity = hashlib.sha256(f"{name}\n{data.fingerprint}".encode()).hexdigest()[:8]
        words = [Path(name).name, asked, style, identity, *_limit_words(max_samples, max_new_tokens)]
        out = Path("outputs", EVALUATIONS, "-".join(words))
    out.mkdir(parents=True, exist_ok=True)
    device = default_device()
    model = load_model(name, trust_remote_code, dtype="float32" if device.type == "cpu" else "auto").to(device)
    evaluation = evaluator.run(model, progress=True)
    save_evaluation(evaluation, out)
    settings = {"model": name, "dtype": str(model.dtype).removeprefix("torch."), "reasoning": asked, "style": style}
    limits = {"max_samples": max_samples, "max_new_tokens": max_new_tokens}
    write_json(out / EVAL_SETTINGS, {**settings, "dataset": dataset, "dataset_fingerprint": data.fingerprint, **limits})
    return evaluation, out

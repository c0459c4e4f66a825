"""Evaluating a run, a checkpoint or an untuned model from its files. Training ends with this too."""

import hashlib
import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from hf_cot.data.chains import ChainDataset
from hf_cot.data.folder import locate_dataset, read_dataset
from hf_cot.data.provenance import other_dataset, recorded_dataset
from hf_cot.evaluation.evaluator import Evaluation, Evaluator
from hf_cot.evaluation.windows import WindowEvaluator, check_windows
from hf_cot.files import write_json, write_json_lines
from hf_cot.folders import claimed
from hf_cot.models.loading import default_device, load_model, load_tokenizer
from hf_cot.models.saved import load_run_model, open_weights
from hf_cot.models.symbols import check_symbols
from hf_cot.notices import notify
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
    attention: str | None = None,
) -> Evaluation:
    model, tokenizer = load_run_model(run, weights, device, trust_remote_code, attention)
    reasoning, style = run.settings["reasoning"], run.settings["chain_style"]
    check_symbols(tokenizer, data.task.symbols(data.splits["train"], style), str(weights))
    options = data, tokenizer, reasoning, style, batch_size, max_samples, max_new_tokens
    evaluator = WindowEvaluator(*options, hops_at_once) if hops_at_once else Evaluator(*options)
    evaluator.check_fits(model)
    return evaluator.run(model, progress=progress)


def save_evaluation(evaluation: Evaluation, folder: Path) -> None:
    (folder / PREDICTIONS).mkdir(parents=True, exist_ok=True)
    for split, rows in evaluation.predictions.items():
        write_json_lines(folder / PREDICTIONS / f"{split}.jsonl", rows)
    write_json(folder / EVAL_RESULTS, evaluation.metrics)


def _option_words(max_samples: int | None, max_new_tokens: int | None, attention: str | None) -> list[str]:
    limits = [f"{value}{unit}" for value, unit in ((max_samples, "rows"), (max_new_tokens, "tokens")) if value]
    return limits + (["attention_" + re.sub(r"\W", "_", attention)] if attention else [])


def evaluation_folder(
    run: Run,
    weights: Path,
    rows: str,
    max_samples: int | None,
    max_new_tokens: int | None,
    hops_at_once: int | None,
    attention: str | None = None,
) -> Path:
    """`rows` is the dataset's fingerprint."""
    words = [run.name_of(weights), rows[:8], *_option_words(max_samples, max_new_tokens, attention)]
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
    attention: str | None = None,
) -> tuple[Evaluation, Path]:
    """The scores, and the folder where they were saved. The results that training saved are never replaced."""
    run = open_weights(folder)
    with claimed(out) if out else nullcontext():
        data = other_dataset(dataset, run.dataset) if dataset else recorded_dataset(run.dataset, run.folder)
        limits = max_samples, max_new_tokens or run.settings["max_new_tokens"]
        if hops_at_once:
            check_windows(data.task.name, run.settings["reasoning"], hops_at_once)
        out = out or evaluation_folder(run, folder, data.fingerprint, *limits, hops_at_once, attention)
        out.mkdir(parents=True, exist_ok=True)
        batch_size = batch_size or run.settings["per_device_eval_batch_size"]
        evaluation = evaluate_weights(
            run, folder, data, default_device(), *limits, batch_size, True, trust_remote_code, hops_at_once, attention
        )
        save_evaluation(evaluation, out)
    return evaluation, out


def _warn_if_prompts_are_alike(data: ChainDataset, style: str) -> None:
    row = data.splits["train"].slice(0, 1).to_pylist()[0]
    if data.task.write(row, "cot", style)[0] == data.task.write(row, "direct", style)[0]:
        notify(
            f"Warning: the {data.task.name} task has one prompt for CoT and for direct answers, so --reasoning does "
            "not change what a model writes. Only training tells the two apart."
        )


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
    attention: str | None = None,
) -> tuple[Evaluation, Path]:
    """The same for a Hub model or a plain model folder."""
    with claimed(out) if out else nullcontext():
        data = read_dataset(locate_dataset(dataset)[0])
        tests = replace(data, splits={split: rows for split, rows in data.splits.items() if split != "train_sample"})
        tokenizer = load_tokenizer(name, trust_remote_code=trust_remote_code)
        asked: Reasoning = reasoning or "cot"
        style = check_style(data.task, style or data.style)
        check_symbols(tokenizer, data.task.symbols(data.splits["train"], style), name)
        if reasoning:
            _warn_if_prompts_are_alike(data, style)
        evaluator = Evaluator(tests, tokenizer, asked, style, batch_size or 32, max_samples, max_new_tokens)
        # Two models may share the last part of their names.
        identity = hashlib.sha256(f"{name}\n{data.fingerprint}".encode()).hexdigest()[:8]
        words = [Path(name).name, asked, style, identity, *_option_words(max_samples, max_new_tokens, attention)]
        out = out or Path("outputs", EVALUATIONS, "-".join(words))
        out.mkdir(parents=True, exist_ok=True)
        device = default_device()
        dtype = "float32" if device.type == "cpu" else "auto"
        model = load_model(name, trust_remote_code, dtype=dtype, attn_implementation=attention).to(device)
        evaluator.check_fits(model)
        evaluation = evaluator.run(model, progress=True)
        save_evaluation(evaluation, out)
        settings = {"model": name, "dtype": str(model.dtype).removeprefix("torch."), "reasoning": asked, "style": style}
        settings |= {"dataset": dataset, "dataset_fingerprint": data.fingerprint}
        limits = {"max_samples": max_samples, "max_new_tokens": max_new_tokens}
        write_json(out / EVAL_SETTINGS, settings | limits | ({"attn_implementation": attention} if attention else {}))
    return evaluation, out

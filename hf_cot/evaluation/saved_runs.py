"""Evaluating a run, a checkpoint or an untuned model from its files. Training ends with this too."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from hf_cot.core.errors import require
from hf_cot.core.files import write_json, write_json_lines
from hf_cot.core.folders import claimed_if_named, replacing
from hf_cot.core.hub.names import model_name
from hf_cot.core.hub.pull import pulled_run
from hf_cot.core.notices import is_first_rank
from hf_cot.core.runs import (
    EVAL_FORMAT_VERSION,
    EVAL_RESULTS,
    EVAL_SCORES,
    EVAL_SETTINGS,
    EVALUATIONS,
    PREDICTIONS,
    SCORING,
    SERVER_OUTPUTS,
    RunRecord,
)
from hf_cot.core.sources import changed_code, code_in_use
from hf_cot.core.task import COUPLED, check_style
from hf_cot.data.chains import ChainDataset
from hf_cot.data.folder import locate_dataset, read_dataset
from hf_cot.evaluation.any_model import result_identity, sources_of_model
from hf_cot.evaluation.evaluator import Evaluation, Evaluator
from hf_cot.evaluation.lineage import for_other_model
from hf_cot.evaluation.run import Run, Scores
from hf_cot.evaluation.sampling import with_samples
from hf_cot.evaluation.served import ServedModel
from hf_cot.evaluation.settings import EvaluationSettings, setting_words
from hf_cot.evaluation.windows import WindowEvaluator, check_windows
from hf_cot.models.loading import default_device, load_for_inference, load_tokenizer
from hf_cot.models.saved import belongs_to_run, holds_model, load_run_model, open_weights
from hf_cot.models.symbols import check_symbols


def _scored(evaluator: Evaluator, model: PreTrainedModel, asked: EvaluationSettings, progress: bool) -> Evaluation:
    evaluator.check_fits(model)
    greedy = evaluator.run(model, progress=progress)
    if not asked.samples:
        return greedy
    return with_samples(greedy, evaluator, model, asked.samples, asked.temperature or 1, asked.seed or 0, progress)


def _run_evaluator(run: RunRecord, weights: Path, data: ChainDataset, tokenizer: Any, asked: EvaluationSettings) -> Any:
    reasoning, style = run.writes, run.settings["chain_style"]
    check_symbols(tokenizer, data.task.symbols(data.splits["train"], style), str(weights))
    batch_size = asked.batch_size or run.settings["per_device_eval_batch_size"]
    options = data, tokenizer, reasoning, style, batch_size, asked.max_samples, asked.max_new_tokens
    return WindowEvaluator(*options, hops=asked.hops_at_once) if asked.hops_at_once else Evaluator(*options)


def evaluate_weights(
    run: RunRecord, weights: Path, data: ChainDataset, device: torch.device, asked: EvaluationSettings, progress: bool
) -> Evaluation:
    model, tokenizer = load_run_model(run, weights, device, asked.trust_remote_code, asked.attn_implementation)
    return _scored(_run_evaluator(run, weights, data, tokenizer, asked), model, asked, progress)


def _server_record(model: ServedModel) -> dict[str, str]:
    return {"server": model.client.url, "server_model": model.client.model}


def save_evaluation(evaluation: Evaluation, folder: Path, settings: dict[str, Any]) -> None:
    predictions = {f"{PREDICTIONS}/{split}.jsonl": rows for split, rows in evaluation.predictions.items()}
    with replacing(folder, [*predictions, EVAL_SETTINGS, EVAL_SCORES, EVAL_RESULTS], EVAL_RESULTS) as staged:
        (staged / PREDICTIONS).mkdir()
        for name, rows in predictions.items():
            write_json_lines(staged / name, rows)
        write_json(staged / EVAL_SETTINGS, settings)
        write_json(staged / EVAL_SCORES, {"format_version": EVAL_FORMAT_VERSION, "scores": evaluation.scores.records()})
        write_json(staged / EVAL_RESULTS, evaluation.scores.keyed())
    (folder / SERVER_OUTPUTS).unlink(missing_ok=True)


def evaluation_folder(run: RunRecord, weights: str, fingerprint: str, asked: EvaluationSettings) -> Path:
    """By the name of the weights, the dataset, any code that the run did not have, and the settings."""
    words = [weights, fingerprint[:8], *changed_code(run).values(), *setting_words(asked.record())]
    return run.results_folder / EVALUATIONS / "-".join(words)


def _settings_record(asked: EvaluationSettings, data: ChainDataset, sources: dict[str, str]) -> dict[str, Any]:
    return {"dataset_fingerprint": data.fingerprint, "sources": sources, "scoring": SCORING} | asked.record()


def run_settings_record(run: Run, data: ChainDataset, asked: EvaluationSettings) -> dict[str, Any]:
    """What an evaluation of a run, or of one of its checkpoints, stores as its settings."""
    record = run.record
    weights = {"run_id": record.id, "step": run.step, "of_checkpoint": record.step_of(run.folder) is not None}
    return weights | _settings_record(asked, data, record.sources | code_in_use(record))


def _evaluate_run(
    typed: str, weights: Path, dataset: str | None, asked: EvaluationSettings, out: Path | None
) -> Scores:
    """The results that training saved are never replaced."""
    record = open_weights(weights)
    for flag, trained in (("reasoning", record.writes), ("style", record.settings["chain_style"])):
        require(getattr(asked, flag) in (None, trained), f"{weights} was trained with {trained}. Leave out --{flag}.")
    run = Run(weights, tests=dataset)
    data = run.chains
    data.check_tests()
    asked = replace(asked, max_new_tokens=asked.max_new_tokens or record.settings["max_new_tokens"])
    if asked.hops_at_once:
        check_windows(data.task, record.writes, asked.hops_at_once)
    settings = run_settings_record(run, data, asked)
    (out or record.results_folder / EVALUATIONS).mkdir(parents=True, exist_ok=True)
    if asked.server:
        tokenizer = load_tokenizer(str(weights), trust_remote_code=asked.trust_remote_code)
        so_far = out or evaluation_folder(record, run.results_name(), data.fingerprint, asked)
        so_far.mkdir(parents=True, exist_ok=True)
        served = ServedModel(str(weights), typed, tokenizer, asked, so_far)
        settings |= _server_record(served)
        evaluation = _scored(_run_evaluator(record, weights, data, tokenizer, asked), served, asked, is_first_rank())
    else:
        evaluation = evaluate_weights(record, weights, data, default_device(), asked, progress=is_first_rank())
    out = out or evaluation_folder(record, run.results_name(), data.fingerprint, asked)
    if is_first_rank():
        save_evaluation(evaluation, out, settings)
    return Scores(evaluation.scores, out)


def _evaluate_model(typed: str, name: str, dataset: str, asked: EvaluationSettings, out: Path | None) -> Scores:
    data = read_dataset(locate_dataset(dataset)[0])
    style = check_style(data.task, asked.style or data.style)
    require(style != COUPLED, f"Only a run has coupled positions, and {name} is none. Choose another --style.")
    data = replace(data, run_style=style)
    tokenizer = load_tokenizer(name, trust_remote_code=asked.trust_remote_code)
    reasoning = asked.reasoning or "cot"
    check_symbols(tokenizer, data.task.symbols(data.splits["train"], style), name)
    limits = {"max_samples": asked.max_samples, "max_new_tokens": asked.max_new_tokens}
    evaluator = Evaluator(
        for_other_model(data), tokenizer, reasoning, style, asked.batch_size or 32, **limits, is_run=False
    )
    sources = sources_of_model(name, data)
    identity = result_identity(name, data, sources)
    out = out or Path(
        "outputs", EVALUATIONS, "-".join([Path(name).name, reasoning, style, identity, *setting_words(asked.record())])
    )
    out.mkdir(parents=True, exist_ok=True)
    if asked.server:
        model = ServedModel(name, typed, tokenizer, asked, out)
        source = _server_record(model)
    else:
        model = local = load_for_inference(name, asked.trust_remote_code, asked.attn_implementation)
        source = {"dtype": str(local.dtype).removeprefix("torch.")}
    evaluation = _scored(evaluator, model, asked, is_first_rank())
    settings = {"model": name, **source, "reasoning": reasoning, "style": style}
    if is_first_rank():
        save_evaluation(evaluation, out, settings | {"dataset": dataset} | _settings_record(asked, data, sources))
    return Scores(evaluation.scores, out)


def evaluate_saved(model: str, dataset: str | None, asked: EvaluationSettings, out: Path | None) -> Scores:
    """A run or one of its checkpoints, or else any model, in a folder or on the Hub."""
    on_hub, folder = model_name(model), pulled_run(model) or Path(model).expanduser()
    has_weights = holds_model(folder)
    with claimed_if_named(out):
        if belongs_to_run(folder) or not (has_weights or on_hub):
            return _evaluate_run(model, folder, dataset, asked, out)
        require(not asked.hops_at_once, f"--hops-at-once is for runs on a graph, and {model} is no run. Leave it out.")
        cause = f"{model} is not an hf_cot run" if has_weights or "/" in model else f"There is no run folder {model}"
        require(dataset, f"{cause}. Check the path or, to evaluate any other model, name a dataset with --dataset.")
        return _evaluate_model(model, str(folder.resolve()) if has_weights else model, str(dataset), asked, out)

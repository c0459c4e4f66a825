"""Evaluating a run, a checkpoint or an untuned model from its files. Training ends with this too."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_cot.core.errors import require
from hf_cot.core.files import write_json, write_json_lines
from hf_cot.core.folders import claimed_if_named, remove_files, replacing
from hf_cot.core.hub.names import model_name
from hf_cot.core.hub.pull import pulled_run
from hf_cot.core.notices import is_first_rank
from hf_cot.core.runs import (
    EVAL_FORMAT_VERSION,
    EVAL_RESULTS,
    EVAL_SCORES,
    EVAL_SETTINGS,
    EVALUATIONS,
    KEPT_OUTPUTS,
    PREDICTIONS,
    SCORING,
    RunRecord,
)
from hf_cot.core.sources import changed_code, code_in_use
from hf_cot.core.task import COUPLED, check_style
from hf_cot.data.chains import ChainDataset
from hf_cot.evaluation.any_model import AnyModel
from hf_cot.evaluation.evaluator import Evaluation, Evaluator
from hf_cot.evaluation.run import Run, Scores
from hf_cot.evaluation.sampling import with_samples
from hf_cot.evaluation.settings import EvaluationSettings, setting_words
from hf_cot.evaluation.windows import WindowEvaluator
from hf_cot.generation.generator import Generator
from hf_cot.generation.saved_model import SavedModel
from hf_cot.generation.settings import BATCH_SIZE
from hf_cot.models.saved import belongs_to_run, holds_model, open_weights
from hf_cot.models.symbols import check_symbols


def open_evaluator(saved: SavedModel, data: ChainDataset, asked: EvaluationSettings) -> tuple[Evaluator, Generator]:
    """A run is asked as it was trained, and any other model as the settings say."""
    name, limit = saved.name, asked.max_new_tokens
    if run := saved.run:
        reasoning, style, limit = run.writes, run.settings["chain_style"], limit or run.settings["max_new_tokens"]
        for flag, trained in (("reasoning", reasoning), ("style", style)):
            require(getattr(asked, flag) in (None, trained), f"{name} was trained with {trained}. Leave out --{flag}.")
    else:
        reasoning, style = asked.reasoning or "cot", check_style(data.task, asked.style or data.style)
        require(style != COUPLED, f"Only a run has coupled positions, and {name} is none. Choose another --style.")
        data = replace(data, run_style=style)
    check_symbols(saved.tokenizer, data.task.symbols(data.splits["train"], style), name)
    options = data, saved.tokenizer, reasoning, style, BATCH_SIZE, asked.max_samples, limit, bool(run)
    evaluator = WindowEvaluator(*options, hops=asked.hops_at_once) if asked.hops_at_once else Evaluator(*options)
    return evaluator, saved.generator(asked, data.task.name, style)


def evaluate_weights(
    saved: SavedModel, data: ChainDataset, asked: EvaluationSettings, progress: bool, share_work: bool = True
) -> Evaluation:
    evaluator, generator = open_evaluator(saved, data, asked)
    generator.will_sample = bool(asked.samples)
    evaluator.check_fits(generator.model)
    greedy = evaluator.run(generator, share_work, progress)
    if not asked.samples:
        return greedy
    return with_samples(greedy, evaluator, generator, asked.samples, asked.temperature or 1, asked.seed or 0, progress)


def save_evaluation(evaluation: Evaluation, folder: Path, settings: dict[str, Any]) -> None:
    predictions = {f"{PREDICTIONS}/{split}.jsonl": rows for split, rows in evaluation.predictions.items()}
    with replacing(folder, [*predictions, EVAL_SETTINGS, EVAL_SCORES, EVAL_RESULTS], EVAL_RESULTS) as staged:
        (staged / PREDICTIONS).mkdir()
        for name, rows in predictions.items():
            write_json_lines(staged / name, rows)
        write_json(staged / EVAL_SETTINGS, settings | evaluation.source)
        write_json(staged / EVAL_SCORES, {"format_version": EVAL_FORMAT_VERSION, "scores": evaluation.scores.records()})
        write_json(staged / EVAL_RESULTS, evaluation.scores.keyed())
    (folder / KEPT_OUTPUTS).unlink(missing_ok=True)


def evaluation_folder(run: RunRecord, weights: str, fingerprint: str, asked: EvaluationSettings) -> Path:
    """By the name of the weights, the dataset, any code that the run did not have, and the settings."""
    words = [weights, fingerprint[:8], *changed_code(run).values(), *setting_words(asked.record())]
    return run.results_folder / EVALUATIONS / "-".join(words)


def _settings_record(asked: EvaluationSettings, fingerprint: str, sources: dict[str, str]) -> dict[str, Any]:
    return {"dataset_fingerprint": fingerprint, "sources": sources, "scoring": SCORING} | asked.record()


def run_settings_record(run: Run, data: ChainDataset, asked: EvaluationSettings) -> dict[str, Any]:
    """What an evaluation of a run, or of one of its checkpoints, stores as its settings."""
    record = run.record
    weights = {"run_id": record.id, "step": run.step, "of_checkpoint": record.step_of(run.folder) is not None}
    return weights | _settings_record(asked, data.fingerprint, record.sources | code_in_use(record))


def _evaluate_run(
    typed: str, weights: Path, dataset: str | None, asked: EvaluationSettings, out: Path | None
) -> Scores:
    """The results that training saved are never replaced."""
    record, run = open_weights(weights), Run(weights, tests=dataset)
    data = run.chains
    data.check_tests()
    asked = replace(asked, max_new_tokens=asked.max_new_tokens or record.settings["max_new_tokens"])
    settings = run_settings_record(run, data, asked)
    so_far = out or evaluation_folder(record, run.results_name(), data.fingerprint, asked)
    saved = SavedModel(str(weights), asked.trust_remote_code, record, typed, asked.attn_implementation)
    saved.kept_in = so_far / KEPT_OUTPUTS
    evaluation = evaluate_weights(saved, data, asked, is_first_rank())
    out = out or evaluation_folder(record, run.results_name(), data.fingerprint, asked)
    if is_first_rank():
        save_evaluation(evaluation, out, settings)
        remove_files(so_far, [KEPT_OUTPUTS])  # another folder, if the run has gone on meanwhile
    return Scores(evaluation.scores, out)


def _evaluate_model(typed: str, dataset: str, asked: EvaluationSettings, out: Path | None) -> Scores:
    model = AnyModel(typed, dataset, asked.trust_remote_code, asked.style)
    reasoning, style, record = asked.reasoning or "cot", asked.style or model.chains.style, model.record
    words = [Path(model.name).name, reasoning, style, model.identity, *setting_words(asked.record())]
    out = out or Path("outputs", EVALUATIONS, "-".join(words))
    model.saved.attention, model.saved.kept_in = asked.attn_implementation, out / KEPT_OUTPUTS
    evaluation = evaluate_weights(model.saved, model.chains, asked, is_first_rank())
    settings = {"model": model.name, "reasoning": reasoning, "style": style, "dataset": dataset}
    settings |= _settings_record(asked, record.dataset["fingerprint"], record.sources)
    if is_first_rank():
        save_evaluation(evaluation, out, settings)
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
        return _evaluate_model(model, str(dataset), asked, out)

"""Evaluating a run, a checkpoint or an untuned model from its files. Training ends with this too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_cot.core.errors import require
from hf_cot.core.files import write_json, write_json_lines
from hf_cot.core.notices import is_first_rank
from hf_cot.data.chains import ChainDataset
from hf_cot.data.other_tests import stored_fingerprint
from hf_cot.evaluation.any_model import AnyModel, is_other_model, result_identity
from hf_cot.evaluation.evaluator import Evaluation, Evaluator
from hf_cot.evaluation.run import Run, Scores
from hf_cot.evaluation.sampling import with_samples
from hf_cot.evaluation.settings import EvaluationSettings, setting_words
from hf_cot.evaluation.windows import WindowEvaluator
from hf_cot.generation.generator import Generator
from hf_cot.generation.opening import open_generator
from hf_cot.generation.settings import BATCH_SIZE
from hf_cot.models.identity import model_identity
from hf_cot.models.loading import saved_runner
from hf_cot.models.saved import SavedModel, open_weights
from hf_cot.models.symbols import check_symbols, reads_whole_words
from hf_cot.plugins.task import COUPLED, check_style
from hf_cot.store.folders import claimed_if_named, remove_files, replacing
from hf_cot.store.layout import EVAL_RESULTS, EVAL_SCORES, EVAL_SETTINGS, EVALUATIONS, KEPT_OUTPUTS, PREDICTIONS
from hf_cot.store.pull import pulled_run
from hf_cot.store.runs import EVAL_FORMAT_VERSION, SCORING, RunRecord
from hf_cot.store.sources import changed_code, code_in_use


def _check_takes_shots(saved: SavedModel) -> None:
    require(
        not reads_whole_words(saved.tokenizer),
        f"{saved.name} was trained from scratch, and has never read one question after another. Leave out --shots.",
    )
    require(
        not saved_runner(saved.name),
        f"The method of {saved.name} runs it in a way that an example cannot show. Leave out --shots.",
    )


def open_evaluator(saved: SavedModel, data: ChainDataset, settings: EvaluationSettings) -> tuple[Evaluator, Generator]:
    """A run is asked as it was trained, and any other model as the settings say."""
    name, limit = saved.name, settings.max_new_tokens
    if run := saved.run:
        reasoning = settings.reasoning if settings.reasoning and settings.reasoning in run.modes else run.writes
        style, limit = run.settings["chain_style"], limit or run.settings["max_new_tokens"]
        for flag, trained in (("reasoning", reasoning), ("style", style)):
            require(
                getattr(settings, flag) in (None, trained), f"{name} was trained with {trained}. Leave out --{flag}."
            )
    else:
        reasoning, style = settings.reasoning or "cot", check_style(data.task, settings.style or data.style)
        require(style != COUPLED, f"Only a run has coupled positions, and {name} is none. Choose another --style.")
        data = replace(data, run_style=style)
    check_symbols(saved.tokenizer, data.task.symbols(data.splits["train"], style), name)
    if settings.shots:
        _check_takes_shots(saved)
    options = data, saved.tokenizer, reasoning, style, BATCH_SIZE, settings.max_samples, limit, bool(run)
    evaluator: Evaluator
    if settings.hops_at_once:
        evaluator = WindowEvaluator(*options, hops=settings.hops_at_once)
    else:
        shots, seed = settings.shots, settings.seed or 0
        evaluator = Evaluator(*options, every_mode=not settings.reasoning, shots=shots, seed=seed)
    return evaluator, open_generator(saved, settings, data.task_names, style)


def evaluate_weights(
    saved: SavedModel, data: ChainDataset, settings: EvaluationSettings, progress: bool, share_work: bool = True
) -> Evaluation:
    evaluator, generator = open_evaluator(saved, data, settings)
    generator.will_sample = bool(settings.samples)
    evaluator.check_fits(generator.model)
    greedy = evaluator.run(generator, share_work, progress)
    return with_samples(greedy, evaluator, generator, settings, progress) if settings.samples else greedy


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


def evaluation_folder(
    run: RunRecord, weights: str, fingerprint: str, settings: EvaluationSettings, tested: Sequence[str] = ()
) -> Path:
    """By the name of the weights, the dataset, any code that the run did not have, and the settings.

    `tested` are the dataset's tasks, if it is not the run's own.
    """
    words = [weights, fingerprint[:8], *changed_code(run, tested).values(), *setting_words(settings.record())]
    return run.results_folder / EVALUATIONS / "-".join(words)


def settings_record(run: Run, fingerprint: str, settings: EvaluationSettings) -> dict[str, Any]:
    """What an evaluation stores beside its scores: which weights, rows and code gave them, and how."""
    weights = {"run_id": run.record.id, "step": run.step, "of_checkpoint": run.is_checkpoint}
    sources = run.record.sources | code_in_use(run.record, run.tested_tasks)
    return weights | {"dataset_fingerprint": fingerprint, "sources": sources, "scoring": SCORING} | settings.record()


def _weights_of(run: str) -> Path:
    return pulled_run(run) or Path(run).expanduser()


def _name_for_model(model: AnyModel, settings: EvaluationSettings) -> str:
    words = [Path(model.name).name, settings.reasoning or "cot", settings.style or model.chains.style, model.identity]
    return "-".join([*words, *setting_words(settings.record() | {"reasoning": None})])


def evaluation_name(model: str, dataset: str | None, settings: EvaluationSettings) -> str:
    """For a folder outside any run. It changes with the weights, the rows, the code and the settings."""
    if is_other_model(model):
        return _name_for_model(AnyModel(model, str(dataset), settings.trust_remote_code, settings.style), settings)
    run = Run(_weights_of(model), tests=dataset)
    stored = settings_record(run, run.chains.fingerprint, settings)
    identity = result_identity(run.record.id, run.chains, model_identity(str(run.folder)), stored)
    return "-".join([Path(model).name[:100], identity, *setting_words(settings.record())])


def _evaluate_run(
    typed: str, weights: Path, dataset: str | None, settings: EvaluationSettings, out: Path | None
) -> Scores:
    """The results that training saved are never replaced."""
    record, run = open_weights(weights), Run(weights, tests=dataset)
    data = run.chains
    data.check_tests()
    settings = replace(settings, max_new_tokens=settings.max_new_tokens or record.settings["max_new_tokens"])
    stored = settings_record(run, data.fingerprint, settings)
    if dataset and data.fingerprint != record.dataset["fingerprint"]:
        stored["dataset_source"] = stored_fingerprint(dataset) or data.fingerprint
    so_far = out or evaluation_folder(record, run.results_name(), data.fingerprint, settings, run.tested_tasks)
    saved = SavedModel(str(weights), settings.trust_remote_code, record, typed, settings.attn_implementation)
    saved.kept_in = so_far / KEPT_OUTPUTS
    evaluation = evaluate_weights(saved, data, settings, is_first_rank())
    out = out or evaluation_folder(record, run.results_name(), data.fingerprint, settings, run.tested_tasks)
    if is_first_rank():
        save_evaluation(evaluation, out, stored)
        remove_files(so_far, [KEPT_OUTPUTS])  # another folder, if the run has gone on meanwhile
    return Scores(evaluation.scores, out)


def _evaluate_model(typed: str, dataset: str, settings: EvaluationSettings, out: Path | None) -> Scores:
    model = AnyModel(typed, dataset, settings.trust_remote_code, settings.style)
    reasoning, style = settings.reasoning or "cot", settings.style or model.chains.style
    out = out or Path("outputs", EVALUATIONS, _name_for_model(model, settings))
    model.saved.attention, model.saved.kept_in = settings.attn_implementation, out / KEPT_OUTPUTS
    evaluation = evaluate_weights(model.saved, model.chains, settings, is_first_rank())
    stored = {"model": model.name, "reasoning": reasoning, "style": style, "dataset": dataset}
    stored |= settings_record(model, model.record.dataset["fingerprint"], settings)
    if is_first_rank():
        save_evaluation(evaluation, out, stored)
    return Scores(evaluation.scores, out)


def evaluate_saved(model: str, dataset: str | None, settings: EvaluationSettings, out: Path | None) -> Scores:
    """A run or one of its checkpoints, or else any model, in a folder or on the Hub."""
    with claimed_if_named(out):
        if not is_other_model(model):
            return _evaluate_run(model, _weights_of(model), dataset, settings, out)
        require(not settings.hops_at_once, f"--hops-at-once is for runs, and {model} is no run. Leave it out.")
        is_bare_name = "/" not in model and not Path(model).exists()
        cause = f"There is no run folder {model}" if is_bare_name else f"{model} is not an hf_cot run"
        require(dataset, f"{cause}. Check the path or, to evaluate any other model, name a dataset with --dataset.")
        return _evaluate_model(model, str(dataset), settings, out)

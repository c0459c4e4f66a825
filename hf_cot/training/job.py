"""One run from start to end: data, trainer, checkpoints, the saved model and its scores."""

import gc
import math
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hf_cot.core.files import write_json, write_json_lines
from hf_cot.core.notices import notify
from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.data.groups import size_record
from hf_cot.data.noise import carried_note
from hf_cot.data.provenance import SourcedDataset
from hf_cot.data.shortcuts import shortcut_scores
from hf_cot.evaluation.evaluator import Evaluation, Evaluator
from hf_cot.evaluation.limits import THINKING_TOKENS, with_room_of
from hf_cot.evaluation.lineage import for_run, found_anew
from hf_cot.evaluation.run import Run
from hf_cot.evaluation.saved_runs import evaluate_weights, save_evaluation, settings_record
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.hub.uploads import Uploads
from hf_cot.interp.gradients import GradientNormCallback
from hf_cot.models.isolation import without_progress_bars
from hf_cot.models.saved import SavedModel
from hf_cot.plugins.arguments import KEPT_DEFAULTS, ChainArguments
from hf_cot.store.checkpoints import CheckpointKeeper, flush_to_disk
from hf_cot.store.fairness import making_of
from hf_cot.store.folders import claimed
from hf_cot.store.layout import HISTORY, KEPT_OUTPUTS, TRAIN_RESULTS
from hf_cot.store.migrations import check_facts
from hf_cot.store.runs import EXTENDED, RECORD, SCORING, RunRecord
from hf_cot.training import folder
from hf_cot.training.config import RunConfig
from hf_cot.training.earlier_run import EarlierRun
from hf_cot.training.early_weights import keep_early_weights
from hf_cot.training.method_trainer import MethodTrainer
from hf_cot.training.plan import planned_run
from hf_cot.training.ranks import gather, is_main, together
from hf_cot.training.rescoring import keep_earlier_scores, needs_rescoring
from hf_cot.training.resumable import writing
from hf_cot.training.row_checks import check_steps
from hf_cot.training.teachers import teachers_of


def _keep(config: RunConfig, run: RunRecord, planned: dict[str, Any], kept: dict[str, Any]) -> None:
    """Put the values that the run began with in the place of the defaults."""
    if changed := [f"--{name} {value}" for name, value in kept.items() if value != planned[name]]:
        notify(f"Note: the run goes on as it began, with {' '.join(changed)}.")
    for values in (run.settings, config.settings, *map(vars, (config.chains, config.scratch, config.trainer))):
        values.update({name: value for name, value in kept.items() if name in values})


def _watch(trainer: MethodTrainer, flags: ChainArguments, run: RunRecord, data: ChainDataset) -> None:
    """Give it what measures a run while it trains, and check that the final questions fit."""
    trainer.bar.label, style = f"Training ({run.kind})", run.settings["chain_style"]
    if flags.gradient_norm_steps:
        trainer.add_callback(GradientNormCallback(flags.gradient_norm_steps))
    keep_early_weights(trainer)

    method, earlier = trainer.config.method, trainer.config.earlier
    may_think = not method.is_supervised and (not earlier or earlier.record.token_limit >= THINKING_TOKENS)

    def evaluator(samples: int | None) -> Evaluator:
        tokenizer, batch = trainer.processing_class, trainer.args.per_device_eval_batch_size
        options = data, tokenizer, run.writes, style, batch, samples, flags.max_new_tokens
        return Evaluator(*options, may_think=may_think, every_mode=True)

    final = evaluator(flags.max_eval_samples)
    final.check_fits(trainer.model)
    limits = final.limits
    run.dataset["example"]["max_new_tokens"] = max(math.ceil(limits.stretch * run.token_limit), limits.least)
    run.dataset |= {"stretch": limits.stretch} if limits.stretch > 1 else {}
    trainer.evaluator = evaluator(min(flags.curve_samples, flags.max_eval_samples or flags.curve_samples))


def _announce(trainer: MethodTrainer) -> None:
    args = trainer.args
    trained = sum(weight.numel() for weight in trainer.model.parameters() if weight.requires_grad)
    device = f"CPU (threads: {torch.get_num_threads()})" if args.device.type == "cpu" else args.device.type
    precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "float32"
    notify(
        f"Training {trained:,} parameters on {trainer.row_count:,} rows, {trainer.global_batch:,} a step, "
        f"in {precision} on {args.world_size} x {device}, into {args.output_dir}."
    )


def _fit(
    trainer: MethodTrainer, run: RunRecord, old: RunRecord | None, earlier: EarlierRun | None, trained: np.ndarray
) -> None:
    run.dataset["rows_trained"] = trainer.row_count
    run.dataset |= {"earlier_making": making_of(earlier.record)} if earlier else {}
    with writing("the run's record", run.folder):
        if is_main():
            folder.start(run, old, trained)
    _announce(trainer)
    if run.form.has_modes:
        notify(f"{run.dataset['rows_with_chain']:,} of the dataset's training rows have their chain.")
    if run.has_carried_noise:
        notify(carried_note(run.dataset["noise"]))
    if run.extended_from:
        notify(f"Note: {EXTENDED}")
    trainer.keeper.start()
    trainer.train_or_resume(earlier.weights if earlier and earlier.record.method == run.method else None)
    results = trainer.train_results() | (earlier.cost() if earlier else {})
    with writing("the model", run.folder):
        trainer.save_model()
        if is_main():
            write_json_lines(run.folder / HISTORY, trainer.history)
            write_json(run.folder / TRAIN_RESULTS, results)
            flush_to_disk(list(run.folder.glob("*.safetensors")))
    trainer.accelerator.free_memory()


def _final_settings(config: RunConfig) -> EvaluationSettings:
    return EvaluationSettings(
        max_samples=config.chains.max_eval_samples,
        max_new_tokens=config.chains.max_new_tokens,
        trust_remote_code=config.trainer.trust_remote_code,
    )


def _score_saved(run: RunRecord, data: ChainDataset, config: RunConfig, sharded: Any) -> Evaluation:
    """Each forward pass of a `sharded` model is a collective, so every rank writes the same outputs."""
    args, kept_in = config.trainer, run.folder / KEPT_OUTPUTS
    saved = SavedModel(str(run.folder), args.trust_remote_code, run, device=args.device, kept_in=kept_in)
    settings = _final_settings(config)
    if sharded is not None:  # the ranks need the same batch, whatever memory each has
        saved.model, settings = sharded, replace(settings, batch_size=args.per_device_eval_batch_size)
    progress = is_main() and not args.disable_tqdm
    evaluation = evaluate_weights(saved, data, settings, progress, share_work=sharded is None)
    gather(None)  # every rank has read the kept outputs before the first removes them
    return evaluation


def _save_scores(run: RunRecord, evaluation: Evaluation, data: ChainDataset, config: RunConfig) -> None:
    run.finished, run.scoring = True, SCORING
    with writing("the results", run.folder):
        if is_main():
            settings = settings_record(Run(run.folder), data.fingerprint, _final_settings(config))
            save_evaluation(evaluation, run.folder, settings)
            run.save()


def _rescore(run: RunRecord, data: ChainDataset, config: RunConfig) -> None:
    notify(f"The run in {run.folder} has finished already. It is scored again, since the rules have changed.")
    data = for_run(run, data)
    evaluation = _score_saved(run, data, config, None)
    run.dataset["shortcuts"] = shortcut_scores(data, config.chains.max_eval_samples)
    with writing("the results", run.folder):
        if is_main():
            keep_earlier_scores(run)
            run.save_trained_questions(data.trained_questions)
    _save_scores(run, evaluation, data, config)


def train_run(config: RunConfig, data: SourcedDataset) -> RunRecord:
    flags, args = config.chains, config.trainer
    run = planned = planned_run(config.settings, config.folder, data)
    with ExitStack() as stack, without_progress_bars():
        done, old, keeper = False, None, CheckpointKeeper()
        with together():
            if is_main():
                stack.enter_context(claimed(run.folder, folder.KIND, RECORD))
                old = folder.earlier_start(run, flags.overwrite)
                done, run = folder.is_done(old, run), folder.continued(run, old)
                if run.settings["push_to_hub"]:
                    keeper = stack.enter_context(Uploads(run, args.hub_token))
        done, kept = gather((done, {name: run.settings[name] for name in KEPT_DEFAULTS if name in run.settings}))[0]
        if done:
            run = RunRecord.open(run.folder)
            if gather(needs_rescoring(run, data.chains))[0]:
                _rescore(run, data.chains, config)
            else:
                notify(f"The run in {run.folder} has finished already. These are its saved results.")
            keeper.finish()
            return run

        _keep(config, run, planned.settings, kept)
        chains = data.chains.written_for(run.settings)
        with together():
            models = [config.earlier, *teachers_of(run.settings).values()]
            chains = with_room_of(chains, [model.record for model in models if model and model.record])
            chains = replace(chains, trained=found_anew(run, chains))
            if is_main() and not old:
                chains.check_tests()
                check_steps(config, chains)
            elif is_main():
                rows = (row for batch in row_batches(chains.splits["train"]) for row in batch)
                check_facts(run.folder / RECORD, chains.task, rows)
            run.dataset |= {"shortcuts": shortcut_scores(chains, flags.max_eval_samples), "size": size_record(chains)}
            trainer = config.method.trainer(config, chains, config.method_settings)
            _watch(trainer, flags, run, chains)
        trainer.keeper = keeper
        _fit(trainer, run, old, config.earlier, chains.trained_questions)
        sharded = trainer.model if trainer.accelerator.is_fsdp2 else None  # the whole model may not fit one device
        del trainer
        gc.collect()  # the trained model makes room for the saved one
        _save_scores(run, _score_saved(run, chains, config, sharded), chains, config)
        keeper.finish()
    return run

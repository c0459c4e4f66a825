"""One run from start to end: data, trainer, checkpoints, the saved model and its scores."""

import gc
from contextlib import ExitStack
from dataclasses import replace

import torch

from hf_cot.analysis.gradients import GradientNormCallback
from hf_cot.data.chains import ChainDataset
from hf_cot.data.provenance import SourcedDataset
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.evaluation.saved_runs import evaluate_weights, save_evaluation
from hf_cot.files import write_json, write_json_lines
from hf_cot.folders import claimed
from hf_cot.models.bars import without_library_bars
from hf_cot.notices import notify
from hf_cot.runs import EXTENDED, HISTORY, RECORD, TRAIN_RESULTS, Run, row_version
from hf_cot.seals import flush_to_disk
from hf_cot.training import folder
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.config import RunConfig
from hf_cot.training.finetune import fine_tuner
from hf_cot.training.plan import dataset_for, planned_run
from hf_cot.training.ranks import gather, is_main, together
from hf_cot.training.resumable import writing
from hf_cot.training.scratch import scratch_trainer
from hf_cot.training.uploads import Uploads


def load_training_data(config: RunConfig) -> SourcedDataset:
    """The dataset that the config names, with the noise that it asks for."""
    return dataset_for(config.settings, config.folder)


def build_trainer(config: RunConfig, data: ChainDataset, style: str) -> ChainTrainer:
    asked, args = config.chains, config.trainer
    trainer = (fine_tuner if config.model.model_name_or_path else scratch_trainer)(config, data, style)
    trainer.bar.label = f"Training ({asked.reasoning})"
    if asked.gradient_norm_steps:
        trainer.add_callback(GradientNormCallback(asked.gradient_norm_steps))

    def evaluator(samples: int | None) -> Evaluator:
        tokenizer, batch = trainer.processing_class, args.per_device_eval_batch_size
        return Evaluator(data, tokenizer, asked.reasoning, style, batch, samples, asked.max_new_tokens)

    evaluator(asked.max_eval_samples).check_fits(trainer.model)
    trainer.evaluator = evaluator(min(asked.curve_samples, asked.max_eval_samples or asked.curve_samples))
    return trainer


def _announce(trainer: ChainTrainer) -> None:
    args = trainer.args
    trained = sum(weight.numel() for weight in trainer.model.parameters() if weight.requires_grad)
    device = f"CPU (threads: {torch.get_num_threads()})" if args.device.type == "cpu" else args.device.type
    precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "float32"
    notify(
        f"Training {trained:,} parameters on {trainer.row_count:,} rows, {trainer.global_batch:,} a step, "
        f"in {precision} on {args.world_size} x {device}, into {args.output_dir}."
    )


def _fit(config: RunConfig, data: ChainDataset, run: Run, old: Run | None, uploads: Uploads | None) -> None:
    with together():
        trainer = build_trainer(config, data, run.settings["chain_style"])
    run.dataset["rows_trained"] = trainer.row_count
    with writing("the run's record", run.folder):
        if is_main():
            folder.start(run, old)
    _announce(trainer)
    if run.extended_from:
        notify(f"Note: {EXTENDED}")
    if data.row_version == 1:
        notify("Note: an earlier release began this run, so it goes on with that release's rows and prompts.")
    if uploads:
        trainer.uploads = uploads
        uploads.add_earlier()
    trainer.train_or_resume()
    results = trainer.train_results()
    with writing("the model", run.folder):
        trainer.save_model()
        if is_main():
            write_json_lines(run.folder / HISTORY, trainer.history)
            write_json(run.folder / TRAIN_RESULTS, results)
            flush_to_disk(list(run.folder.glob("*.safetensors")))
    trainer.accelerator.free_memory()


def train(config: RunConfig, data: SourcedDataset) -> Run:
    """Train, or resume, then save the model and score it. A run that has finished already is returned as it is."""
    asked, args, chains = config.chains, config.trainer, data.chains
    run = planned_run(config.settings, config.folder, data)
    with ExitStack() as stack:
        stack.enter_context(without_library_bars())
        done, old, uploads = False, None, None
        with together():
            if is_main():
                stack.enter_context(claimed(run.folder, folder.KIND, RECORD))
                old = folder.earlier_start(run, asked.overwrite)
                done, run = folder.is_done(old, run), folder.continued(run, old)
                if run.settings["push_to_hub"]:
                    uploads = stack.enter_context(Uploads(run, args.hub_token))
        if gather(done)[0]:
            notify(f"The run in {run.folder} has finished already. These are its saved results.")
            if uploads:
                uploads.finish()
            return Run.open(run.folder)

        chains = replace(chains, row_version=gather(row_version(run.dataset))[0])
        _fit(config, chains, run, old, uploads)
        gc.collect()  # the trained model makes room for the saved one
        evaluation = evaluate_weights(
            run,
            run.folder,
            chains,
            args.device,
            asked.max_eval_samples,
            asked.max_new_tokens,
            args.per_device_eval_batch_size,
            progress=is_main() and not args.disable_tqdm,
            trust_remote_code=args.trust_remote_code,
        )
        run.finished = True
        with writing("the results", run.folder):
            if is_main():
                save_evaluation(evaluation, run.folder)
                run.save()
        if uploads:
            uploads.finish()
    return run

"""Trainer's loop, fitted to batches that are chosen by step: the optimiser, saving, and evaluation by generating."""

import math
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors.torch import load_model, save_model
from torch.distributed.fsdp import FSDPModule
from torch.utils.data import DataLoader
from transformers import PrinterCallback, ProgressCallback, TrainingArguments
from transformers.trainer_utils import IntervalStrategy, SaveStrategy, SchedulerType

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.evaluation.evaluator import Evaluation, Evaluator
from hf_cot.models.looped import shares_blocks, unshared_weights
from hf_cot.models.runner import runner_of
from hf_cot.store.layout import METHOD_WEIGHTS
from hf_cot.store.runs import SHARED_GPU
from hf_cot.training.muon import muon_optimizer
from hf_cot.training.overhead import keeping_freed_memory, looking_for_lomo_once
from hf_cot.training.own_weights import OwnWeightsCallback
from hf_cot.training.progress import Progress
from hf_cot.training.ranks import is_main
from hf_cot.training.resumable import ResumableTrainer


class ChainTrainer(ResumableTrainer):
    """`MethodTrainer` adds the batches and the loss."""

    repeats = 1
    """How many of a batch's rows are made from each training row."""

    own_weights: torch.nn.Module | None = None
    """Weights of the method's own, or of its runner's. They are trained and saved with the model, and not clipped."""

    counts: dict[str, int]
    """So far and on all ranks: the `train_tokens` in the rows that were trained on, and any `sampled_tokens`."""

    def __init__(self, args: TrainingArguments, muon: bool, **arguments: Any) -> None:
        self.evaluator: Any = None
        # Trainer insists on an `eval_dataset` for its own evaluation loop, which is not used.
        self.muon, evaluates, args.eval_strategy = muon, args.eval_strategy, IntervalStrategy.NO
        super().__init__(args=args, **arguments)
        settings, self.args.eval_strategy = self.args, evaluates
        self.slices = settings.world_size * settings.gradient_accumulation_steps
        self.global_batch = settings.per_device_train_batch_size * self.slices
        self.steps_per_epoch = math.ceil(len(self.train_dataset) * self.repeats / self.global_batch)
        self.data_seed = settings.seed if settings.data_seed is None else settings.data_seed
        # Tells Trainer that a loss is already divided by the labels of the whole step.
        self.model_accepts_loss_kwargs = True
        self.parameter_count = self.model.num_parameters(exclude_embeddings=True)
        self.bar = Progress("Training", shown=is_main() and not settings.disable_tqdm)
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self.add_callback(self.bar)
        # Trainer acts at an epoch's end after that step's save, so a resumed run would skip it.
        for name, kind in (("logging", IntervalStrategy), ("eval", IntervalStrategy), ("save", SaveStrategy)):
            if getattr(settings, f"{name}_strategy") == "epoch":
                setattr(settings, f"{name}_strategy", kind.STEPS)
                setattr(settings, f"{name}_steps", self.steps_per_epoch)

    def _load_from_checkpoint(self, checkpoint: str, model: Any = None) -> None:
        if self.own_weights:
            load_model(self.own_weights, Path(checkpoint, METHOD_WEIGHTS))
        if self.is_fsdp_enabled or isinstance(self.model, PeftModel):
            super()._load_from_checkpoint(checkpoint, model)
            return
        # Some families (GPT-NeoX, Mixtral) are saved under other names than they have in memory. Trainer loads by name
        # and passes over what does not match, so those weights would silently go back to where they started.
        saved = type(self.model).from_pretrained(checkpoint, dtype=self.model.dtype, use_kernels=False)
        self.model.load_state_dict(saved.state_dict())

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        folder = Path(output_dir or self.folder)
        if not shares_blocks(self.model):
            super().save_model(str(folder), _internal_call)
        elif self.args.should_save:
            self._save(str(folder), unshared_weights(self.model))
        if self.args.should_save:
            (folder / "training_args.bin").unlink(missing_ok=True)  # a pickle, and it would hold --hub_token
            if runner := runner_of(self.model):
                runner.save(folder)
            if self.own_weights:
                save_model(self.own_weights, str(folder / METHOD_WEIGHTS))

    def my_slices(self, rows: Any) -> list[Any]:
        """This rank's micro-batches. They are strided, so each has its share of every kind of row."""
        ranks = self.args.world_size
        return [rows[index :: self.slices] for index in range(self.args.process_index, self.slices, ranks)]

    def get_train_dataloader(self) -> DataLoader:
        """Only its length is used: it tells Trainer how long an epoch is."""
        rows: Any = range(self.steps_per_epoch * self.global_batch)
        batch = self.args.per_device_train_batch_size * self.args.world_size
        # With a generator of its own it leaves dropout's random stream alone.
        return DataLoader(rows, batch_size=batch, generator=torch.Generator())

    def get_resumed_dataloader(self, dataloader: DataLoader, *args: Any, **kwargs: Any) -> DataLoader:
        return dataloader

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        self.optimizer: Any
        if (is_new := self.optimizer is None) and self.muon:
            self.optimizer = muon_optimizer(self.model, self.args, set(self.get_decay_parameter_names(self.model)))
        try:
            super().create_optimizer(*args, **kwargs)
        except (ImportError, TypeError, ValueError) as error:
            raise HfCotError(f"--optim and --optim_args give no optimiser ({first_line(error)}). Fix them.") from None
        if is_new and self.own_weights:
            self.optimizer.add_param_group({"params": list(self.own_weights.parameters()), "weight_decay": 0.0})
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.args.lr_scheduler_type == SchedulerType.WARMUP_STABLE_DECAY:
            last_third = {"num_decay_steps": max(1, num_training_steps // 3), "decay_type": "linear"}
            self.args.lr_scheduler_kwargs = last_third | (self.args.lr_scheduler_kwargs or {})
        try:
            return super().create_scheduler(num_training_steps, optimizer)
        except (TypeError, ValueError) as error:
            raise HfCotError(
                f"--lr_scheduler_kwargs do not fit the schedule ({first_line(error)}). Fix them."
            ) from None

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        """Trainer's estimate, without counting the parameters again at each step."""
        return 6 * inputs["input_ids"].numel() * self.parameter_count

    def score(self, evaluator: Evaluator) -> Evaluation:
        """Of the model as it stands. Every rank calls it."""
        # Under FSDP each forward pass is a collective, so every rank has to make the same ones.
        found = evaluator.run(self.model, share_work=not self.is_fsdp_enabled)
        self.reshard()
        return found

    def reshard(self) -> None:
        """Under FSDP, a forward pass with no backward pass leaves some modules holding whole weights."""
        for module in self.model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """As Trainer's, it takes a dataset of chains, a dict of them, or the name of a split. By default, all splits.

        Only the default joins the run's history.
        """
        if self.evaluator is None:
            return {}
        start, trained = time.perf_counter(), self.seconds - self.eval_seconds
        is_one = eval_dataset is not None and not isinstance(eval_dataset, dict)
        if eval_dataset is None:
            self.is_evaluation_due = True  # if it is cut short, the resumed run makes it
            with self.generating():
                found = self.score(self.evaluator).scores
            self.is_evaluation_due = False
        else:
            found = self.score(self.evaluator.for_splits({"": eval_dataset} if is_one else eval_dataset)).scores
        metrics = found.keyed(metric_key_prefix)
        self.eval_seconds += time.perf_counter() - start
        if eval_dataset is None:
            self.log(found.keyed() | self.counts | ({} if self.has_shared_gpu else {"train_seconds": trained}))
            self.state.log_history[-1]["scores"] = found.records()  # the history keeps rows, which no logger takes
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def train_or_resume(self, earlier: Path | None = None) -> None:
        """`earlier` holds the weights that a run of the same method ended with."""
        runner = runner_of(self.model)
        if runner and runner.own_weights:
            require(
                self.own_weights in (None, runner.own_weights), "Give `own_weights` to the runner or the trainer alone."
            )
            self.own_weights = runner.own_weights
            if earlier:  # a trainer's own may be of its rows, so only a runner's are handed on
                load_model(runner.own_weights, earlier / METHOD_WEIGHTS)
        if self.own_weights:
            require(not self.is_fsdp_enabled, "FSDP cannot train a method's own weights. Launch with DDP.")
            self.add_callback(OwnWeightsCallback(self.own_weights.to(self.args.device)))
        try:
            with looking_for_lomo_once(), keeping_freed_memory() if self.args.device.type == "cpu" else nullcontext():
                super().train_or_resume()
        finally:
            self.bar.close()

    def train_results(self) -> dict[str, float]:
        """For the whole run. Trainer's own figures cover only the steps since the last resume."""
        logs, steps = [entry for entry in self.history if "loss" in entry], self.state.global_step
        starts = [0, *(entry["step"] for entry in logs)]
        seconds = self.seconds
        return {
            "epoch": self.state.epoch,
            "train_steps": steps,
            "train_rows": self.row_count,
            "train_loss": sum(log["loss"] * (log["step"] - at) for log, at in zip(logs, starts, strict=False)) / steps,
            "train_runtime": seconds,
            "train_eval_runtime": self.eval_seconds,
            "train_steps_per_second": steps / seconds,
            "train_samples_per_second": steps * self.global_batch * self.row_count / len(self.train_dataset) / seconds,
            **self.counts,
            **({SHARED_GPU: 1} if self.has_shared_gpu else {}),
        }

"""What makes a Trainer safe to kill: hashed checkpoints, and a resume that repeats and skips nothing."""

import math
import os
import re
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

from hf_cot.core.cores import SHARES_GPU
from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.files import write_json_lines
from hf_cot.core.notices import notify
from hf_cot.generation.local import cut_off_when
from hf_cot.store.checkpoints import CheckpointKeeper, damage, mark_complete, read_checkpoint_record, remove_checkpoint
from hf_cot.store.folders import files_under
from hf_cot.store.layout import HISTORY, TRAINED_QUESTIONS, checkpoint_folders, matching
from hf_cot.training.ranks import gather, is_main, largest, together, wait_for_all
from hf_cot.training.stock_methods import check_stock_methods
from hf_cot.training.stopping import CutShort, Interrupted, StopOnSignal

_LOW_DISK_MB = 1000


@contextmanager
def writing(what: str, folder: Path, sharded: bool = False) -> Iterator[None]:
    """A write that every rank waits for, and that fails with its cause on all of them.

    In a `sharded` write the others may be waiting for this rank's shard, so it fails alone and the launcher ends them.
    """
    with nullcontext() if sharded else together():
        try:
            yield
        except HfCotError:
            raise
        except Exception as error:  # torch, safetensors and tokenizers each report a full disk in their own way
            free = shutil.disk_usage(folder).free / 1e6
            full = free < _LOW_DISK_MB or re.search("(?i)no space|quota", str(error))
            disk = f"The disk may be full: it has {free:,.0f} MB free. " if full else ""
            raise HfCotError(
                f"Could not write {what} ({first_line(error)}). {disk}Earlier checkpoints are intact. "
                "Fix the cause, then run the same command to resume."
            ) from None


class _Events(TrainerCallback):
    def __init__(self, trainer: "ResumableTrainer") -> None:
        self.trainer = trainer

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.trainer.begin()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.trainer.after_step()


class ResumableTrainer(Trainer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        check_stock_methods(Trainer)
        super().__init__(*args, **kwargs)
        self.folder = Path(self.args.output_dir)
        self.stop = StopOnSignal()
        self.add_callback(self.stop)
        # Trainer would delete old checkpoints before the new one is complete.
        self.kept_checkpoints, self.args.save_total_limit = self.args.save_total_limit, None
        self.damaged: set[Path] = set()
        self.keeper = CheckpointKeeper()
        self.resumed: dict[str, Any] | None = None
        self.saved_step, self.is_evaluation_due = 0, False
        self.add_callback(_Events(self))
        self.started, self.eval_seconds = time.perf_counter(), 0.0
        self.has_shared_gpu = SHARES_GPU in os.environ
        """Its seconds then depend on the other runs, and are no cost of its own."""

    def _newest_complete(self) -> Path | None:
        for folder in reversed(checkpoint_folders(self.folder).values()):
            problem = damage(folder)
            if problem is None:
                notify(f"Resuming from {folder}.")
                return folder
            notify(f"Passing over {folder}, which is damaged: {problem}.")
            self.damaged.add(folder)
        return None

    def train_or_resume(self) -> None:
        with together():
            newest = self._newest_complete() if is_main() else None
        newest = gather(newest)[0]
        if newest:
            self.resumed, self.args.eval_on_start = read_checkpoint_record(newest)["progress"], False
            if self.args.device.type != "cpu":
                notify("Note: a GPU may round otherwise at each start, so this may not be an unbroken run bit for bit.")
        self.started = time.perf_counter()
        with self.stop.listening():
            try:
                self.train(resume_from_checkpoint=newest and str(newest))
            except CutShort:
                if self.state.global_step > self.saved_step:
                    self._require_finite("loss", self._tr_loss)
                    self._require_finite_weights()
                    self._save_checkpoint(self.model_wrapped, None)
        if number := largest(self.stop.received):
            raise self._interrupted(number)
        if is_main():  # a kill after the last save leaves one too many
            self._delete_old_checkpoints()

    def _interrupted(self, number: int) -> Interrupted:
        step = self.state.global_step
        when = f"after step {step:,}, which is saved in {self.folder}" if step else "before the first step"
        return Interrupted(f"Stopped by {signal.Signals(number).name} {when}. Run the same command to resume.", number)

    @contextmanager
    def generating(self) -> Iterator[None]:
        """Generating can take hours, so a signal ends it at the next token. Every rank then raises `CutShort`."""
        # Under FSDP each forward pass is a collective, so the ranks have to leave at the same one.
        agreed = largest if self.is_fsdp_enabled else int
        with cut_off_when(lambda: bool(agreed(self.stop.received))):
            yield
        if largest(self.stop.received):
            raise CutShort

    @property
    def seconds(self) -> float:
        """Time in the training loop, with evaluation and saves, over every start that led to this step."""
        return time.perf_counter() - self.started

    @property
    def history(self) -> list[dict[str, Any]]:
        return [entry for entry in self.state.log_history if "train_runtime" not in entry]

    def progress(self) -> dict[str, Any]:
        """What the next log needs and Trainer does not save. Every rank calls it."""
        losses = gather(self._tr_loss.item())
        return {
            "unlogged_loss": sum(losses) / len(losses),
            "last_logged_step": self._globalstep_last_logged,
            "seconds": self.seconds,
            "eval_seconds": self.eval_seconds,
            "has_shared_gpu": self.has_shared_gpu,
            "is_evaluation_due": self.is_evaluation_due,
        }

    def restore_progress(self, progress: dict[str, Any]) -> None:
        self._tr_loss += progress["unlogged_loss"]
        self._globalstep_last_logged = progress["last_logged_step"]
        self.started, self.eval_seconds = time.perf_counter() - progress["seconds"], progress["eval_seconds"]
        self.has_shared_gpu |= progress.get("has_shared_gpu", False)
        # The run may have been given more steps, or other intervals, since the checkpoint.
        self.state.compute_steps(self.args, self.state.max_steps)
        schedule = self.lr_scheduler
        for group, base, factor in zip(
            self.optimizer.param_groups, schedule.base_lrs, schedule.lr_lambdas, strict=True
        ):
            group["lr"] = base * factor(schedule.last_epoch)
        schedule._last_lr = [group["lr"] for group in self.optimizer.param_groups]

    def begin(self) -> None:
        """The model is on its devices, and any checkpoint is loaded. It is called even if no step is left."""
        progress, self.resumed = self.resumed, None
        if progress:
            self.saved_step = self.state.global_step
            self.restore_progress(progress)
            if progress["is_evaluation_due"]:
                self.evaluate()

    def after_step(self) -> None:
        """It may ask `control` for a log, an evaluation or a save of this step."""

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        if self.state.global_step < self.state.max_steps:  # Trainer would take one more step after the last save
            super()._run_epoch(*args, **kwargs)

    def _require_finite(self, what: str, value: torch.Tensor) -> None:
        attention = " On a GPU the attention kernel may be at fault too: try --attn_implementation eager."
        tuned_on_gpu = self.args.device.type == "cuda" and self.model.name_or_path
        require(
            not largest(not math.isfinite(value.item())),
            f"The {what} became NaN or infinite by step {self.state.global_step:,}, so training stopped. "
            "Its checkpoints are from before that. Start another run with a lower --learning_rate, or in float32."
            + (attention if tuned_on_gpu else ""),
        )

    def _require_finite_weights(self) -> None:
        self._require_finite("weights", torch.nn.utils.get_total_norm([p.detach() for p in self.model.parameters()]))

    def _maybe_log_save_evaluate(self, tr_loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        control = self.control
        control.should_log |= self.state.global_step >= self.state.max_steps
        # Reading the loss waits for the GPU, so it is checked only where the loop waits anyway.
        if control.should_log or control.should_evaluate or control.should_save:
            self._require_finite("loss", tr_loss)
        if control.should_evaluate or control.should_save or control.should_training_stop:
            self._require_finite_weights()
        super()._maybe_log_save_evaluate(tr_loss, *args, **kwargs)
        if self.stop.agreed:
            raise self._interrupted(self.stop.agreed)

    def write_checkpoint(self, folder: Path, progress: dict[str, Any], save: Callable[[], None]) -> None:
        """Every rank calls `save`. The folder is then marked as complete, or else removed."""
        try:
            with writing(folder.name, self.folder):
                if is_main():
                    remove_checkpoint(folder)
                    others = files_under(folder)
            with writing(folder.name, self.folder, self.is_fsdp_enabled):
                save()
            wait_for_all()  # every rank's files are there before they are hashed
            with writing(folder.name, self.folder):
                if is_main():
                    for name in matching(self.folder, [TRAINED_QUESTIONS]):  # for a checkpoint that is copied away
                        shutil.copyfile(self.folder / name, folder / name)
                    mark_complete(folder, progress, others)
        except HfCotError:
            if is_main():
                remove_checkpoint(folder)
            raise

    def _save_checkpoint(self, model: torch.nn.Module, trial: Any) -> None:
        folder = self.folder / f"checkpoint-{self.state.global_step}"
        self.write_checkpoint(folder, self.progress(), partial(super()._save_checkpoint, model, trial))
        self.saved_step = self.state.global_step
        self.damaged.discard(folder)
        with writing(HISTORY, self.folder):
            if is_main():
                write_json_lines(self.folder / HISTORY, self.history)
                self.keeper.add(folder)
                self._delete_old_checkpoints()

    def _delete_old_checkpoints(self) -> None:
        if self.kept_checkpoints:
            so_far = [path for step, path in checkpoint_folders(self.folder).items() if step <= self.state.global_step]
            kept = [path for path in so_far if path not in self.damaged][-self.kept_checkpoints :]
            for path in set(so_far) - set(kept):
                self.keeper.discard(path)

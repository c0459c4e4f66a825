"""The trainer that a method builds on. It is the same for a model from scratch and for a pretrained one."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from peft import get_peft_model
from torch import Tensor
from transformers import set_seed

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.task import COUPLED, Chain
from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.models import gpt2_loss
from hf_cot.models.encoding import encode_rows
from hf_cot.models.fast_matmul import fast_matmul_if_large
from hf_cot.models.loading import grow_embeddings
from hf_cot.models.plans import IGNORED
from hf_cot.models.runner import causal_model
from hf_cot.models.target_loss import accept_targets
from hf_cot.training.base_model import BaseModel, RowLimit, count_left_out, fitting_rows
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.config import CHECKPOINTING, RunConfig, uses_fsdp
from hf_cot.training.new_model import scratch_model, scratch_tokenizer
from hf_cot.training.order import EpochOrder, fact_streams
from hf_cot.training.stopping import CutShort


class Example(NamedTuple):
    prompt: list[int]
    completion: list[int]
    """The tokens that the loss is on, the end token last."""
    is_fact: bool = False


class MethodTrainer(ChainTrainer):
    """As it stands, it trains on each row as the task writes it. A subclass overrides the methods that it needs.

    A run goes through stages. `examples` gives those of a stage, `vary` may change one each time that it is drawn, and
    `summed_loss` turns a batch of them into a number. The run is scored at the end of every stage.
    """

    new_tokens: tuple[str, ...] = ()
    """Special tokens to add to the vocabulary. With LoRA, their embeddings are trained too."""

    spare_positions = 0
    """How many tokens the method may add to a row."""

    last_stage = 0
    stage_steps: int | None = None
    """The length of each stage but the last. By default, those share the first half of the run."""

    restarts_optimizer = False
    """Whether each stage starts without the optimiser's moments."""

    def __init__(self, config: RunConfig, data: ChainDataset, settings: Any = None) -> None:
        require(not uses_fsdp(), f"--method {config.method.name} does not run under FSDP. Launch with DDP.")
        self.config, self.data, self.settings = config, data, settings
        self.task, self.style, self.reasoning = data.task, data.run_style or data.style, config.chains.reasoning
        require(
            self.style != COUPLED,
            f"Coupled positions have to be moved at random in training, which --method {config.method.name} does not "
            "do. Choose another --chain_style.",
        )
        self.is_pretrained = bool(config.model.model_name_or_path)
        model = self._tuned_model() if self.is_pretrained else self._scratch_model()
        self.stage = 0
        self.order: Any = None
        self.counts = {"train_tokens": 0}
        super().__init__(model=model, muon=config.scratch.optimizer == "muon", **self.trainer_arguments())

    # What a method overrides.

    def examples(self, stage: int) -> list[Example]:
        """Those to draw the batches of a stage from. Every rank must give the same."""
        return [example for rows in self.rows() for example in self.encode(rows)]

    def vary(self, example: Example, rng: Random) -> Example:
        """`rng` depends on the seed and the step alone."""
        return example

    def summed_loss(self, model: Any, input_ids: Tensor, targets: Tensor) -> Tensor:
        """Both are (rows, positions), padded on the right. A target is the next token, or -100 outside the loss."""
        return model(input_ids=input_ids, targets=targets)

    def reshape(self, model: Any) -> Any:
        """The model to train, from the one that the flags give."""
        return model

    def enter(self, stage: int) -> None:
        """The model is about to be trained or scored as one of this stage."""
        self.stage = stage

    # What a method calls.

    def rows(self) -> Iterator[list[dict[str, Any]]]:
        """In batches, the training rows that fit the model."""
        return row_batches(self.table)

    def encode(self, rows: Sequence[Chain], write: Callable[[Chain], tuple[str, str]] | None = None) -> list[Example]:
        """`write` gives a row's prompt and completion. By default the task does, with the run's reasoning."""
        texts = [write(row) if write else self.task.write(row, self.reasoning, self.style) for row in rows]
        prompts, completions = map(list, zip(*texts, strict=True))
        pairs = encode_rows(self.vocabulary, prompts, completions, self.style, self.data.row_version)
        return [Example(*pair, self.task.is_fact(row)) for pair, row in zip(pairs, rows, strict=True)]

    # The start of a run.

    def _keep_fitting_rows(self, limit: RowLimit, same_rows: bool) -> int:
        """Gives the positions that the longest takes."""
        added, kept, longest = set(self.vocabulary.convert_tokens_to_ids(list(self.new_tokens))), [], 0
        for rows in fitting_rows(self.data, self.vocabulary, self.reasoning, self.style, limit.tokens, same_rows):
            for index, prompt, completion in rows:
                if not added.isdisjoint(prompt + completion):
                    tokens = " or ".join(self.new_tokens)
                    raise HfCotError(f"Training row {index + 1:,} holds {tokens}, which the method writes. Remove it.")
                kept.append(index)
                longest = max(longest, len(prompt) + len(completion) - 1)
        self.rows_too_long = count_left_out(self.data, len(kept), limit, same_rows)
        self.table = self.data.splits["train"].take(kept)
        return longest

    def _grown(self, model: Any) -> Any:
        grow_embeddings(model, len(self.vocabulary))
        set_seed(self.config.trainer.seed)
        return self.reshape(model)

    def _scratch_model(self) -> Any:
        self.vocabulary = scratch_tokenizer(self.config, self.data, self.style)
        self.vocabulary.add_tokens(list(self.new_tokens), special_tokens=True)
        longest = self._keep_fitting_rows(RowLimit(math.inf), same_rows=False)
        model = scratch_model(self.config, self.data, self.style, self.vocabulary, longest, self.spare_positions)
        model = self._grown(model)
        is_fast = gpt2_loss.supports(model) and self.config.trainer.device.type == "cpu"
        accept_targets(model, gpt2_loss.summed_loss if is_fast else None)
        return model

    def _tuned_model(self) -> Any:
        base = BaseModel(self.config, self.data, self.style)
        self.vocabulary = base.tokenizer
        self.vocabulary.add_tokens(list(self.new_tokens), special_tokens=True)
        self._keep_fitting_rows(base.row_limit(self.spare_positions), self.config.chains.same_rows)
        model, lora = self._grown(base.model), base.lora()
        accept_targets(model, fast_loss=None)
        if lora:
            lora.trainable_token_indices = self.vocabulary.convert_tokens_to_ids(list(self.new_tokens)) or None
            try:
                model = get_peft_model(model, lora)
            except ValueError as error:
                raise HfCotError(f"{base.name} cannot be tuned with these settings: {first_line(error)}") from None
            if self.new_tokens:  # peft would save the whole table, of which only their rows change
                model.save_pretrained = partial(model.save_pretrained, save_embedding_layers=False)
        base.finish(model)
        return model

    def trainer_arguments(self) -> dict[str, Any]:
        rows = range(len(self.table))
        return {"args": self.config.trainer, "train_dataset": rows, "processing_class": self.vocabulary}

    # Stages and batches.

    @property
    def planned_steps(self) -> int:
        args = self.args
        return args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * self.steps_per_epoch)

    def stage_at(self, step: int) -> int:
        """Steps count from 0. The length is fixed when it is first needed, and stays if the run is given more steps."""
        self.stage_steps = self.stage_steps or max(1, self.planned_steps // (2 * max(1, self.last_stage)))
        return min(step // self.stage_steps, self.last_stage)

    def order_of(self, lengths: list[int], facts: list[bool], batch: int) -> Callable[[int], list[int]]:
        """From a step to the indices of its rows."""
        if self.is_pretrained:
            grouped = self.config.trainer.train_sampling_strategy == "group_by_length"
            epochs = EpochOrder(np.array(lengths), batch, self.data_seed, grouped)
            return lambda step: epochs.at(step).tolist()
        share = self.config.scratch.atomic_share
        streams = fact_streams(np.array(facts), share, batch, [self.data_seed], torch.device("cpu"))
        return lambda step: torch.cat([stream.at(step) for stream in streams]).tolist()

    def _drawn(self, step: int) -> list[Example]:
        if (stage := self.stage_at(step)) != self.stage:
            self.order = None
            if self.restarts_optimizer:
                self.optimizer.state.clear()
        if self.order is None:
            self.enter(stage)
            self.pool = self.examples(stage)
            lengths = [len(example.prompt) + len(example.completion) for example in self.pool]
            facts = [example.is_fact for example in self.pool]
            self.order = self.order_of(lengths, facts, self.global_batch) if self.pool else lambda step: []
        rng = Random(f"{self.data_seed} {step}")
        return [self.vary(self.pool[index], rng) for index in self.order(step)]

    def _padded(self, examples: list[Example]) -> dict[str, Tensor]:
        """The end token is a target only: nothing reads it."""
        width = max((len(each.prompt) + len(each.completion) - 1 for each in examples), default=0)
        input_ids = np.full((len(examples), width), self.vocabulary.pad_token_id)
        targets = np.full_like(input_ids, IGNORED)
        for row, (prompt, completion, _) in enumerate(examples):
            end = len(prompt) + len(completion) - 1
            input_ids[row, :end], targets[row, len(prompt) - 1 : end] = prompt + completion[:-1], completion
        return {"input_ids": torch.from_numpy(input_ids), "targets": torch.from_numpy(targets)}

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Any]:
        stage, counts = self.stage, dict(self.counts)
        try:
            examples = self._drawn(self.state.global_step)
        except CutShort:  # the resumed run makes the stage's examples from the start
            self.counts = counts
            self.enter(stage)
            raise
        labels = sum(len(example.completion) for example in examples)
        self.counts["train_tokens"] += labels + sum(len(example.prompt) for example in examples)
        return list(map(self._padded, self.my_slices(examples))), labels

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        """A stage with no examples leaves the weights without gradients, and so as they are."""
        if num_items_in_batch == 0:
            return torch.zeros((), device=self.args.device)
        return super().training_step(model, inputs, num_items_in_batch)

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], num_items_in_batch: Any) -> Tensor:
        # Checkpointing repeats the forward pass outside this block, and needs it to be the same.
        with nullcontext() if getattr(self.args, CHECKPOINTING) else fast_matmul_if_large(causal_model(self.model)):
            loss = self.summed_loss(model, inputs["input_ids"], inputs["targets"])
        return loss / num_items_in_batch * self.args.world_size  # DDP averages the ranks' gradients

    # Scores, costs and checkpoints.

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        step = self.state.global_step
        if self.last_stage and step != self._globalstep_last_logged:
            ends_stage = self.stage_at(step) != self.stage or step >= self.state.max_steps
            self.control.should_evaluate |= ends_stage
            self.control.should_log |= ends_stage
        super()._maybe_log_save_evaluate(*args, **kwargs)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        super().log(logs | ({"stage": self.stage} if self.last_stage else {}), *args, **kwargs)

    def tokens(self) -> dict[str, int]:
        return dict(self.counts)

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"stage": self.stage, "stage_steps": self.stage_steps, "counts": self.counts}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        super().restore_progress(progress)
        self.stage_steps, self.counts = progress["stage_steps"], progress["counts"]
        self.enter(progress["stage"])

    def train_results(self) -> dict[str, float]:
        too_long = {"train_rows_too_long": self.rows_too_long} if self.is_pretrained else {}
        return super().train_results() | too_long

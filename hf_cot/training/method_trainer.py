"""The one trainer: it makes the batches of a step, and takes their loss. A method overrides either."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import set_seed

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.data.mixture import PART, rows_by_part
from hf_cot.data.thinking import thought_length
from hf_cot.models.encoding import encode_rows
from hf_cot.models.fast.matmul import fast_matmul_if_large
from hf_cot.models.loading import grow_embeddings
from hf_cot.models.long.attention import long_attention
from hf_cot.models.runner import causal_model, has_runner
from hf_cot.models.symbols import encode_words
from hf_cot.models.target_loss import LossRunner
from hf_cot.plugins.task import COUPLED, Chain, Reasoning, Task
from hf_cot.plugins.task_protocols import shuffles_positions
from hf_cot.training.base_model import BaseModel
from hf_cot.training.batches import Placed, Placement, on_device, width_of
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.config import CHECKPOINTING, RunConfig, uses_fsdp
from hf_cot.training.examples import Example, Examples
from hf_cot.training.new_model import scratch_model, scratch_tokenizer
from hf_cot.training.order import EpochOrder, FactOrder, has_own_share
from hf_cot.training.rows import RowLimit, fitting_rows, with_clean_rows
from hf_cot.training.stopping import CutShort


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

    runs_under_fsdp: bool = True
    """FSDP needs every rank to call the model equally often."""

    encoded_rows: Examples
    """The training rows as the task writes them, in the order of `rows`. It is set before the model is made."""

    _placed: Placed | None = None

    def __init__(self, config: RunConfig, data: ChainDataset, settings: Any = None) -> None:
        self.config, self.data, self.settings = config, data, settings
        self.task, self.style = data.training_task, data.run_style or data.style
        self.reasoning = config.chains.reasoning
        self._check_fits_method()
        self._base = BaseModel(config, data, self.style) if config.model.model_name_or_path else None
        self.vocabulary = self._base.tokenizer if self._base else scratch_tokenizer(config, data, self.style)
        self.vocabulary.add_tokens(list(self.new_tokens), special_tokens=True)
        limit = self._base.row_limit(self.spare_positions) if self._base else RowLimit()
        chosen = with_clean_rows(data) if config.chains.clean_rows_only else data
        self.table, encoded = fitting_rows(chosen, self._as_written, self.reasoning, limit)
        self._rows_too_long = chosen.sizes["train"] - len(self.table)
        self.encoded_rows = self._with_positions(encoded)
        self._is_static = config.trainer.torch_compile or not (self._base or config.trainer.device.type == "cpu")
        self.stage, self.counts = 0, {"train_tokens": 0}
        self.order: Any = None
        model = self._model()
        try:
            arguments = {"args": config.trainer, "processing_class": self.vocabulary} | self.trainer_arguments(model)
            super().__init__(muon=config.scratch.optimizer == "muon", **arguments)
        except HfCotError:
            raise
        except ValueError as error:  # TRL's and peft's own checks of the settings
            raise HfCotError(f"The model cannot be trained with these settings: {first_line(error)}") from None
        if self._base:
            self._base.finish(self.model)
        self.row_count, self._placement = len(self.table), self._new_placement()
        # So that a share of facts which does not fit the batch is refused before the run begins.
        self._order_of(self.encoded_rows.lengths, self.encoded_rows.facts, self.global_batch)

    # What a method overrides.

    def examples(self, stage: int) -> list[Example]:
        """Those to draw the batches of a stage from. Every rank must give the same."""
        return [example for rows in self.rows() for example in self.encode(rows)]

    def vary(self, example: Example, rng: Random) -> Example:
        """`rng` depends on the seed and the step alone."""
        return example

    def batch_columns(self, indices: np.ndarray) -> dict[str, Any]:
        """Further arrays for a batch, from its examples' indices in the stage. `summed_loss` gets them as keywords."""
        return {}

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
        prompts, completions = [prompt for prompt, _ in texts], [completion for _, completion in texts]
        if self._base:
            thoughts = [thought_length(self.data, *each) for each in zip(rows, completions, strict=True)]
            pairs = encode_rows(self.vocabulary, prompts, completions, self.style, self.data.close_thinking, thoughts)
        else:
            pairs = encode_words(self.vocabulary, prompts, completions)
        return [Example(*pair, self.task.is_fact(row)) for pair, row in zip(pairs, rows, strict=True)]

    def are_facts(self, indices: np.ndarray) -> np.ndarray:
        """In `batch_columns`, whether each of those examples is a fact, which follows from no other row."""
        return self._flat.facts[indices]

    def token_losses(self, model: Any, input_ids: Tensor, targets: Tensor) -> Tensor:
        """(rows, positions), with 0 outside the loss. It is as fast as the plain loss, unlike taking all the logits."""
        return model(input_ids=input_ids, targets=targets, per_token=True)

    @property
    def positions(self) -> Tensor | None:
        """During `summed_loss`, the batch's `position_ids`, if the run moves them. Its `model` gets them unasked."""
        return self._placed.take_positions() if self._placed else None

    # The start of a run.

    def _check_fits_method(self) -> None:
        method = self.config.method
        require(
            not uses_fsdp() or (self.runs_under_fsdp and not method.can("runner")),
            f"--method {method.name} does not run under FSDP, since ranks call the model unequally. Launch with DDP.",
        )
        require(
            self.style != COUPLED or not (method.can("runner") or self.new_tokens or "writes" in self.config.settings),
            f"The task gives coupled positions to the tokens that it writes, and --method {method.name} changes those "
            "or how they are run. Choose another --chain_style.",
        )

    def _as_written(self, task: Task, rows: list[Chain], reasoning: Reasoning) -> list[Example]:
        def write(row: Chain) -> tuple[str, str]:
            texts = task.write(row, reasoning, self.style)
            for token in self.new_tokens:
                require(
                    token not in "".join(texts), f"A training row holds {token}, which the method writes. Remove it."
                )
            return texts

        return MethodTrainer.encode(self, rows, write)

    def _with_positions(self, examples: Examples) -> Examples:
        return examples.coupled(self.task, self.reasoning, self.vocabulary) if self.style == COUPLED else examples

    def _model(self) -> Any:
        if self._base:
            model = self._base.model
        else:
            model = scratch_model(
                self.config, self.data, self.style, self.vocabulary, self.encoded_rows, self.spare_positions
            )
        if self.new_tokens:
            grow_embeddings(model, len(self.vocabulary))
        set_seed(self.config.trainer.seed)
        return self.reshape(model)

    def trainer_arguments(self, model: Any) -> dict[str, Any]:
        sample = None
        # FSDP gathers a block's weights only when the block itself is called, and a runner has to be called too.
        if not (self._base or uses_fsdp() or (has_runner(model) and self.style != COUPLED)):
            longest = np.argsort(-self.encoded_rows.lengths, kind="stable")[:8]
            sample = on_device(self.encoded_rows.padded(longest, self.encoded_rows.width, 0), torch.device("cpu"))
        LossRunner(model, self._is_static, sample)
        model = self._base.adapted(model, self.new_tokens) if self._base else model
        return {"model": model, "train_dataset": range(len(self.table))}

    def _new_placement(self) -> Placement:
        options = self.config.scratch
        streams = 1 + has_own_share(self.encoded_rows.facts, options.atomic_share)
        seed = [self.data_seed, streams]  # past those of the rows
        if self.style != COUPLED:
            return Placement(self.global_batch, seed, options.position_offset)
        last_rows = (
            rows.slice(len(rows) - 1).to_pylist()[0] for rows in rows_by_part(self.table).values() or [self.table]
        )
        shuffles = all(shuffles_positions(self.task, row, self.reasoning) for row in last_rows)
        return Placement(self.global_batch, seed, 0, self.model.config.n_positions, shuffles)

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
        """From a step to the indices of its rows, given each row's tokens and whether it is a fact."""
        order = self._order_of(np.array(lengths), np.array(facts), batch)
        return lambda step: order(step).tolist()

    def _order_of(self, lengths: np.ndarray, facts: np.ndarray, batch: int) -> Callable[[int], np.ndarray]:
        parts = None if self._base else self._parts_of(facts)
        if not len(lengths):
            return lambda step: np.arange(0)
        if self._base:
            grouped = self.config.trainer.train_sampling_strategy == "group_by_length"
            return EpochOrder(lengths, batch, self.data_seed, grouped).at
        return FactOrder(facts, self.config.scratch.atomic_share, batch, self.data_seed, parts).at

    def _parts_of(self, facts: np.ndarray) -> np.ndarray | None:
        """For a mixture in which facts have a share of their own, the number of each example's part."""
        if not (self.data.is_mixture and has_own_share(self.encoded_rows.facts, self.config.scratch.atomic_share)):
            return None
        require(
            np.array_equal(facts, self.encoded_rows.facts),
            f"--method {self.config.method.name} makes examples of its own, so a share of facts would undo the weights "
            "of the mixture's parts. Set --atomic_share 0.",
        )
        return self.table[PART].combine_chunks().dictionary_encode().indices.to_numpy()

    def _overrides(self, *names: str) -> bool:
        return any(getattr(getattr(self, name), "__func__", None) is not getattr(MethodTrainer, name) for name in names)

    def _begin_stage(self, stage: int) -> None:
        """The default examples never become Python objects, which for millions of rows would take gigabytes."""
        before, counts = self.stage, dict(self.counts)
        self.enter(stage)
        try:
            listed = self.examples(stage) if self._overrides("examples", "rows", "encode") else None
        except CutShort:  # the resumed run makes the stage's examples from the start
            self.counts = counts
            self.enter(before)
            raise
        if stage != before and self.restarts_optimizer:
            self.optimizer.state.clear()
        self._flat = self.encoded_rows if listed is None else self._with_positions(Examples.of(listed))
        self.pool = self._flat if listed is None else listed
        self.order = self.order_of(self._flat.lengths.tolist(), self._flat.facts.tolist(), self.global_batch)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Any]:
        """This rank's micro-batches for the step that comes next, and the targets that all ranks have in it."""
        step = self.state.global_step
        if (stage := self.stage_at(step)) != self.stage or self.order is None:
            self._begin_stage(stage)
        examples, rows = self._flat, (drawn := np.asarray(self.order(step), int))
        if self._overrides("vary"):
            rng = Random(f"{self.data_seed} {step}")
            examples = self._with_positions(Examples.of([self.vary(self.pool[index], rng) for index in drawn]))
            rows = np.arange(len(drawn))
        batches = []
        for places in self.my_slices(np.arange(len(rows))):
            width = width_of(examples, rows[places], self._flat.width if self.args.torch_compile else 0)
            batch = examples.padded(rows[places], width, self.vocabulary.pad_token_id)
            self._placement.move(batch, step, places)
            batches.append(on_device(batch | self.batch_columns(drawn[places]), self.args.device))
        self.counts["train_tokens"] += (tokens := int(examples.lengths[rows].sum()))
        return batches, tokens - int(examples.prompt_lengths[rows].sum())

    # The loss.

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        """A stage with no examples leaves the weights without gradients, and so as they are."""
        if isinstance(num_items_in_batch, int) and not num_items_in_batch:
            return torch.zeros((), device=self.args.device)
        with long_attention():
            return super().training_step(model, inputs, num_items_in_batch)

    def _fast_products(self) -> AbstractContextManager[Any]:
        # Checkpointing repeats the forward pass outside this block, and needs it to be the same.
        is_plain = getattr(self.args, CHECKPOINTING) or self.is_fsdp_enabled or self.args.torch_compile
        return nullcontext() if is_plain else fast_matmul_if_large(causal_model(self.model))

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], num_items_in_batch: Any) -> Tensor:
        columns = {name: values for name, values in inputs.items() if name not in ("input_ids", "targets")}
        positions = columns.pop("position_ids", None)
        self._placed = None if positions is None else Placed(model, positions)
        if self.args.torch_compile:
            torch.compiler.cudagraph_mark_step_begin()
        with self._fast_products():
            loss = self.summed_loss(self._placed or model, inputs["input_ids"], inputs["targets"], **columns)
        require(
            not self._placed or self._placed.is_used,
            "This run moves each row's positions, and the method's loss did not use them. Call the `model` that "
            "`summed_loss` is given, or pass `self.positions` as `position_ids`.",
        )
        return loss / num_items_in_batch * self.args.world_size  # DDP averages the ranks' gradients

    # Scores, costs and checkpoints.

    def after_step(self) -> None:
        step = self.state.global_step
        if self.last_stage and (self.stage_at(step) != self.stage or step >= self.state.max_steps):
            self.control.should_evaluate = self.control.should_log = True

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        super().log(logs | ({"stage": self.stage} if self.last_stage else {}), *args, **kwargs)

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"stage": self.stage, "stage_steps": self.stage_steps, "counts": self.counts}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        super().restore_progress(progress)
        self.stage_steps, self.counts = progress["stage_steps"], progress["counts"]
        self.enter(progress["stage"])
        if not self.counts:  # the checkpoint has none, so the steps so far are drawn again
            order = self._order_of(self.encoded_rows.lengths, self.encoded_rows.facts, self.global_batch)
            steps = range(self.state.global_step)
            self.counts = {"train_tokens": sum(int(self.encoded_rows.lengths[order(step)].sum()) for step in steps)}

    def train_results(self) -> dict[str, float]:
        too_long = {"train_rows_too_long": self._rows_too_long} if self._base else {}
        return super().train_results() | too_long

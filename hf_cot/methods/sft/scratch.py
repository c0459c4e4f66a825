"""Training a symbol model from random weights (3.1, D.1)."""

from functools import wraps
from types import MethodType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, TrainingArguments

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.notices import notify
from hf_cot.core.task import Reasoning
from hf_cot.data.chains import ChainDataset
from hf_cot.data.generated import unknown_word_notes, unknown_words
from hf_cot.methods.sft.new_model import coupled_model, plain_model
from hf_cot.methods.sft.symbol_rows import SymbolRows, encode_symbol_rows, longest_test_row
from hf_cot.models import gpt2_loss
from hf_cot.models.gpt2_loss import IGNORED
from hf_cot.models.looped import unshared_weights
from hf_cot.models.symbols import symbol_tokenizer
from hf_cot.training.arguments import ScratchArguments
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.order import RowStream, renamed_positions


def _placed(input_ids: Tensor, positions: Tensor | None) -> dict[str, Tensor]:
    """With no mask, transformers takes a position that does not follow the one before for the start of another row."""
    return {} if positions is None else {"position_ids": positions, "attention_mask": torch.ones_like(input_ids)}


def _accept_targets(model: PreTrainedModel, fast_loss: bool, static: bool, longest_completion: int) -> None:
    """Make `model(input_ids, targets=...)` return the summed loss. DDP, autocast and compile all wrap `forward`."""
    stock = type(model).forward
    share = fast_loss and not (model.config.embd_pdrop or model.config.attn_pdrop or model.config.resid_pdrop)

    @wraps(stock)
    def forward(
        self: PreTrainedModel, input_ids: Tensor, *args: Any, targets: Any = None, positions: Any = None, **kwargs: Any
    ) -> Any:
        if targets is None:
            return stock(self, input_ids, *args, **kwargs)
        if not fast_loss:  # padding is on the right, where causal attention never looks
            logits = stock(self, input_ids, use_cache=False, **_placed(input_ids, positions)).logits.float()
            return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED, reduction="sum")
        if static:
            plan = gpt2_loss.static_plan(targets, longest_completion)
        else:
            plan = gpt2_loss.sparse_plan(input_ids, targets, share, positions)
        return gpt2_loss.summed_loss(self, input_ids, plan, positions)

    model.forward = MethodType(forward, model)


class ScratchTrainer(ChainTrainer):
    def __init__(self, *args: Any, train_dataset: SymbolRows, options: ScratchArguments, **kwargs: Any) -> None:
        super().__init__(*args, train_dataset=train_dataset, muon=options.optimizer == "muon", **kwargs)
        self.options, device = options, self.args.device
        self.input_ids, self.targets = train_dataset.input_ids.to(device), train_dataset.targets.to(device)
        self.longest_completion = int((train_dataset.targets != IGNORED).sum(1).max())
        self.streams = [
            RowStream(rows, per_step, [self.data_seed, index], device)
            for index, (rows, per_step) in enumerate(self._pools(train_dataset.atomic))
        ]
        self.coupled = None if train_dataset.positions is None else train_dataset.positions.to(device)
        self.shuffles_positions = train_dataset.shuffles_positions
        # Each offset many times over, so that one shuffle lasts for many steps.
        offsets = np.tile(np.arange(options.position_offset + 1), 1 + (1 << 16) // (options.position_offset + 1))
        self.offsets = RowStream(offsets, self.global_batch, [self.data_seed, len(self.streams)], device)
        # FSDP gathers a block's weights only when the block itself is called.
        fast_loss = gpt2_loss.supports(self.model) and not self.is_fsdp_enabled
        _accept_targets(self.model, fast_loss, device.type != "cpu" or self.args.torch_compile, self.longest_completion)

    def _pools(self, atomic: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """The rows to draw from, and how many each step takes from them."""
        share, batch = self.options.atomic_share, self.global_batch
        if share == 0 or atomic.all() or not atomic.any():
            return [(np.arange(len(atomic)), batch)]
        count = round(share * batch)
        require(
            0 < count < batch,
            f"--atomic_share {share:g} of a batch of {batch} is {count} rows, so facts or chains would never be "
            "trained. Enlarge the batch, or set --atomic_share 0.",
        )
        return [(np.flatnonzero(atomic), count), (np.flatnonzero(~atomic), batch - count)]

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        super()._save(output_dir, unshared_weights(self.model) if self.options.n_loops > 1 else state_dict)

    def _positions(self, rows: Tensor) -> Tensor:
        step = self.state.global_step
        if self.coupled is None:
            return self.offsets.at(step)[:, None] + torch.arange(self.input_ids.shape[1], device=rows.device)
        seed = [self.data_seed, len(self.streams), step]
        names = renamed_positions(len(rows), self.model.config.n_positions, self.shuffles_positions, seed)
        return names.to(rows.device).gather(1, self.coupled[rows].long())

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[dict[str, Tensor]], Tensor]:
        rows = torch.cat([stream.at(self.state.global_step) for stream in self.streams])
        whole = {"input_ids": self.input_ids[rows].long(), "targets": self.targets[rows].long()}
        if self.coupled is not None or self.options.position_offset:
            whole["positions"] = self._positions(rows)
        batches = [
            {name: part.contiguous() for name, part in zip(whole, parts, strict=True)}
            for parts in zip(*map(self.my_slices, whole.values()), strict=True)
        ]
        return batches, (whole["targets"] != IGNORED).sum()

    @torch.no_grad()
    def with_own_steps(self, input_ids: Tensor, targets: Tensor, positions: Tensor | None = None) -> Tensor:
        """Definition 3: each bridge in the input is the one that the model itself decodes. The targets stay true."""
        labelled = targets != IGNORED
        first, count = labelled.int().argmax(1, keepdim=True), labelled.sum(1, keepdim=True)
        position = torch.arange(input_ids.shape[1], device=input_ids.device)
        self.model.eval()
        for hop in range(self.longest_completion - 2):  # all of a completion but the answer and the EOS
            own = (
                self.model(input_ids, use_cache=False, **_placed(input_ids, positions))
                .logits.argmax(-1)
                .roll(1, dims=1)
            )
            input_ids = torch.where((position == first + hop + 1) & (hop < count - 2), own, input_ids)
        self.model.train()
        return input_ids

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor) -> Tensor:
        input_ids, targets, positions = inputs["input_ids"], inputs["targets"], inputs.get("positions")
        if not self.options.teacher_forcing:
            input_ids = self.with_own_steps(input_ids, targets, positions)
        if self.args.torch_compile:
            torch.compiler.cudagraph_mark_step_begin()
        # DDP averages the ranks' gradients, and the loss is a sum over them.
        return model(input_ids, targets=targets, positions=positions) / num_items_in_batch * self.args.world_size


def scratch_trainer(
    options: ScratchArguments, args: TrainingArguments, data: ChainDataset, reasoning: Reasoning, style: str
) -> ScratchTrainer:
    symbols = data.task.symbols(data.splits["train"], style)
    if not symbols:
        first = data.splits["train"].slice(0, 1)
        others = " or ".join(other for other in data.task.styles if data.task.in_style(other).symbols(first, other))
        or_style = others and f", or use --chain_style {others}"
        raise HfCotError(
            f"These {data.task.name} rows are ordinary text, which a model cannot learn from scratch here. Name a "
            f"pretrained one, as in --model_name_or_path HuggingFaceTB/SmolLM2-135M{or_style}."
        )
    for split, table in data.evaluation_splits.items():
        if trained := data.sizes[split] - len(table):
            notify(f"{trained:,} questions of {split} occur in training, and are not scored.")
    for note in unknown_word_notes(unknown_words(data, style, symbols)):
        notify(note)
    tokenizer = symbol_tokenizer(symbols)
    rows = encode_symbol_rows(data, tokenizer, reasoning, style)
    tested = longest_test_row(data, reasoning, style) if data.row_version > 1 else 0
    if rows.positions is None:
        model = plain_model(options, args, tokenizer, rows.input_ids.shape[1], tested)
    else:
        needed = max(int(rows.positions.max()) + 1, tested)
        model = coupled_model(options, args, tokenizer, data.task.name, reasoning, needed)
    return ScratchTrainer(model=model, args=args, train_dataset=rows, processing_class=tokenizer, options=options)

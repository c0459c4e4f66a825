"""Training a symbol model from random weights (3.1, D.1)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_cot.data.chains import ChainDataset
from hf_cot.methods.sft.symbol_rows import SymbolRows, encode_symbol_rows
from hf_cot.models import gpt2_loss, packed_loss
from hf_cot.models.plans import IGNORED
from hf_cot.models.target_loss import PlannedLoss, accept_targets, placed
from hf_cot.training.arguments import ScratchArguments
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.config import RunConfig
from hf_cot.training.new_model import scratch_model, scratch_tokenizer
from hf_cot.training.order import RowStream, fact_streams, renamed_positions


class ScratchTrainer(ChainTrainer):
    def __init__(self, *args: Any, train_dataset: SymbolRows, options: ScratchArguments, **kwargs: Any) -> None:
        super().__init__(*args, train_dataset=train_dataset, muon=options.optimizer == "muon", **kwargs)
        self.options, device = options, self.args.device
        self.input_ids, self.targets = train_dataset.input_ids.to(device), train_dataset.targets.to(device)
        self.longest_completion = int((train_dataset.targets != IGNORED).sum(1).max())
        share, seed = options.atomic_share, [self.data_seed]
        self.streams = fact_streams(train_dataset.atomic, share, self.global_batch, seed, device)
        self.lengths = (train_dataset.targets != IGNORED).int().cumsum(1).argmax(1).to(device) + 2
        self.trained_tokens = torch.zeros((), dtype=torch.long, device=device)
        self.coupled = None if train_dataset.positions is None else train_dataset.positions.to(device)
        self.shuffles_positions = train_dataset.shuffles_positions
        # Each offset many times over, so that one shuffle lasts for many steps.
        offsets = np.tile(np.arange(options.position_offset + 1), 1 + (1 << 16) // (options.position_offset + 1))
        self.offsets = RowStream(offsets, self.global_batch, [self.data_seed, len(self.streams)], device)
        static = device.type != "cpu" or self.args.torch_compile
        accept_targets(self.model, self._fast_loss(static), self.longest_completion if static else None)

    def _fast_loss(self, static: bool) -> PlannedLoss | None:
        if self.is_fsdp_enabled:  # it gathers a block's weights only when the block itself is called
            return None
        if gpt2_loss.supports(self.model):
            return gpt2_loss.summed_loss
        longest = self.lengths.argsort(descending=True, stable=True)[: self.args.per_device_train_batch_size]
        packs = not static and packed_loss.supports(self.model, self.input_ids[longest].long(), self.targets[longest])
        return packed_loss.summed_loss if packs else None

    def _rows_at(self, step: int) -> Tensor:
        return torch.cat([stream.at(step) for stream in self.streams])

    def tokens(self) -> dict[str, int]:
        return {"train_tokens": int(self.trained_tokens)}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        """Counted again, since the first release's checkpoints have no count."""
        super().restore_progress(progress)
        for step in range(self.state.global_step):
            self.trained_tokens += self.lengths[self._rows_at(step)].sum()

    def _positions(self, rows: Tensor) -> Tensor:
        step = self.state.global_step
        if self.coupled is None:
            return self.offsets.at(step)[:, None] + torch.arange(self.input_ids.shape[1], device=rows.device)
        seed = [self.data_seed, len(self.streams), step]
        names = renamed_positions(len(rows), self.model.config.n_positions, self.shuffles_positions, seed)
        return names.to(rows.device).gather(1, self.coupled[rows].long())

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[dict[str, Tensor]], Tensor]:
        rows = self._rows_at(self.state.global_step)
        self.trained_tokens += self.lengths[rows].sum()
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
                self.model(input_ids, use_cache=False, **placed(input_ids, positions)).logits.argmax(-1).roll(1, dims=1)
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


def scratch_trainer(config: RunConfig, data: ChainDataset, style: str) -> ScratchTrainer:
    tokenizer = scratch_tokenizer(config, data, style)
    rows = encode_symbol_rows(data, tokenizer, config.chains.reasoning, style)
    positions = rows.input_ids.shape[1] if rows.positions is None else int(rows.positions.max()) + 1
    model = scratch_model(config, data, style, tokenizer, positions)
    return ScratchTrainer(
        model=model, args=config.trainer, train_dataset=rows, processing_class=tokenizer, options=config.scratch
    )

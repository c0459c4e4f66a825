"""Training a symbol model from random weights (3.1, D.1)."""

from functools import wraps
from types import MethodType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, TrainingArguments, set_seed

from hf_cot.core.errors import require
from hf_cot.core.task import Reasoning
from hf_cot.data.chains import ChainDataset
from hf_cot.methods.sft.symbol_rows import SymbolRows, encode_symbol_rows, longest_test_row
from hf_cot.models import gpt2_loss
from hf_cot.models.gpt2_loss import IGNORED
from hf_cot.models.looped import share_blocks, unshared_weights
from hf_cot.models.positions import position_limit
from hf_cot.models.symbols import MIN_POSITIONS, gpt2_config, named_config, symbol_tokenizer, untrained_model
from hf_cot.training.arguments import ScratchArguments
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.config import uses_fsdp
from hf_cot.training.order import RowStream
from hf_cot.training.sizes import check_model_size


def _placed(input_ids: Tensor, offsets: Tensor | None) -> dict[str, Tensor]:
    return {} if offsets is None else {"position_ids": gpt2_loss.position_ids(input_ids, offsets)}


@torch.no_grad()
def _check_offsets_matter(model: PreTrainedModel) -> None:
    """Rotary positions and ALiBi see only distances, so an offset would leave the run as it is without one."""
    ids = torch.arange(3)[None]
    plain, moved = (
        model.eval()(ids, attention_mask=torch.ones_like(ids), use_cache=False, **_placed(ids, offset)).logits
        for offset in torch.tensor([[0], [1]])
    )
    require(
        not torch.allclose(plain, moved, atol=1e-4),
        f"--position_offset has no effect on {model.config.model_type}, which has no absolute positions. Leave it out.",
    )


def _accept_targets(model: PreTrainedModel, fast_loss: bool, static: bool, longest_completion: int) -> None:
    """Make `model(input_ids, targets=...)` return the summed loss. DDP, autocast and compile all wrap `forward`."""
    stock = type(model).forward
    share = fast_loss and not (model.config.embd_pdrop or model.config.attn_pdrop or model.config.resid_pdrop)

    @wraps(stock)
    def forward(
        self: PreTrainedModel, input_ids: Tensor, *args: Any, targets: Any = None, offsets: Any = None, **kwargs: Any
    ) -> Any:
        if targets is None:
            return stock(self, input_ids, *args, **kwargs)
        if not fast_loss:  # padding is on the right, where causal attention never looks
            logits = stock(self, input_ids, use_cache=False, **_placed(input_ids, offsets)).logits.float()
            return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED, reduction="sum")
        if static:
            plan = gpt2_loss.static_plan(targets, longest_completion)
        else:
            plan = gpt2_loss.sparse_plan(input_ids, targets, share, offsets)
        return gpt2_loss.summed_loss(self, input_ids, plan, offsets)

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

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[dict[str, Tensor]], Tensor]:
        rows = torch.cat([stream.at(self.state.global_step) for stream in self.streams])
        whole = {"input_ids": self.input_ids[rows].long(), "targets": self.targets[rows].long()}
        if self.options.position_offset:
            whole["offsets"] = self.offsets.at(self.state.global_step)
        batches = [
            {name: part.contiguous() for name, part in zip(whole, parts, strict=True)}
            for parts in zip(*map(self.my_slices, whole.values()), strict=True)
        ]
        return batches, (whole["targets"] != IGNORED).sum()

    @torch.no_grad()
    def with_own_steps(self, input_ids: Tensor, targets: Tensor, offsets: Tensor | None = None) -> Tensor:
        """Definition 3: each bridge in the input is the one that the model itself decodes. The targets stay true."""
        labelled = targets != IGNORED
        first, count = labelled.int().argmax(1, keepdim=True), labelled.sum(1, keepdim=True)
        position = torch.arange(input_ids.shape[1], device=input_ids.device)
        self.model.eval()
        for hop in range(self.longest_completion - 2):  # all of a completion but the answer and the EOS
            own = (
                self.model(input_ids, use_cache=False, **_placed(input_ids, offsets)).logits.argmax(-1).roll(1, dims=1)
            )
            input_ids = torch.where((position == first + hop + 1) & (hop < count - 2), own, input_ids)
        self.model.train()
        return input_ids

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor) -> Tensor:
        input_ids, targets, offsets = inputs["input_ids"], inputs["targets"], inputs.get("offsets")
        if not self.options.teacher_forcing:
            input_ids = self.with_own_steps(input_ids, targets, offsets)
        if self.args.torch_compile:
            torch.compiler.cudagraph_mark_step_begin()
        # DDP averages the ranks' gradients, and the loss is a sum over them.
        return model(input_ids, targets=targets, offsets=offsets) / num_items_in_batch * self.args.world_size


def scratch_trainer(
    options: ScratchArguments, args: TrainingArguments, data: ChainDataset, reasoning: Reasoning, style: str
) -> ScratchTrainer:
    symbols = data.task.symbols(data.splits["train"], style)
    require(
        symbols,
        f"The {data.task.name} task is ordinary text, which a model cannot learn from scratch here. Name a pretrained "
        "one, as in --model_name_or_path HuggingFaceTB/SmolLM2-135M.",
    )
    tokenizer = symbol_tokenizer(symbols)
    rows = encode_symbol_rows(data, tokenizer, reasoning, style)
    positions = rows.input_ids.shape[1] + options.position_offset
    if options.model_config:
        architecture = named_config(options.model_config)
    else:
        blocks = options.n_layer * options.n_loops
        tested = longest_test_row(data, reasoning, style) if data.row_version > 1 else 0
        size = options.n_positions or max(MIN_POSITIONS, positions, tested)
        architecture = gpt2_config(blocks, options.n_embd, options.n_head, options.dropout, size)
    shares = args.world_size if uses_fsdp() else options.n_loops
    check_model_size(architecture, tokenizer, args.device, shares)
    set_seed(args.seed)
    model = untrained_model(architecture, tokenizer)
    if options.n_loops > 1:
        share_blocks(model, options.n_layer)
    require(
        positions <= position_limit(model),
        f"The longest row{' at the largest offset' if options.position_offset else ''} needs {positions} positions, "
        f"and the model has {position_limit(model)}. Give it more "
        + ("in --model_config." if options.model_config else "with --n_positions."),
    )
    if options.position_offset:
        _check_offsets_matter(model)
        model.train()
    return ScratchTrainer(model=model, args=args, train_dataset=rows, processing_class=tokenizer, options=options)

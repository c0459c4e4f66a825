"""Fine-tuning a pretrained model through SFTTrainer, fully or with LoRA (D.8)."""

from collections import defaultdict
from contextlib import nullcontext
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase
from trl import SFTTrainer

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.task import Reasoning
from hf_cot.data.chains import ChainDataset
from hf_cot.models.fast_matmul import fast_matmul_if_large
from hf_cot.models.plans import IGNORED
from hf_cot.models.runner import causal_model
from hf_cot.training.base_model import BaseModel, count_left_out, fitting_rows
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.config import CHECKPOINTING, RunConfig
from hf_cot.training.order import EpochOrder

_SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32())})
# Without --max_length, a pack has room for the longest row, and for at least this many tokens.
_SHORTEST_PACK = 512


class FineTuner(ChainTrainer, SFTTrainer):
    def __init__(self, *args: Any, rows_too_long: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rows_too_long, self.row_count = rows_too_long, len(kwargs["train_dataset"])  # before any packing
        lengths = pc.list_value_length(self.train_dataset.with_format("arrow")[:]["input_ids"]).to_numpy()
        grouped = self.args.train_sampling_strategy == "group_by_length"
        self.order = EpochOrder(lengths, self.global_batch, self.data_seed, grouped)

    def begin(self) -> None:
        if self.is_fsdp_enabled:  # its model runs only once it is split
            _check_packed_rows_stay_apart(self)
            self.reshard()
        super().begin()

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[dict[str, Any]], Tensor]:
        rows = self.train_dataset.__getitems__(self.order.at(self.state.global_step).tolist())
        labels = sum(label != IGNORED for row in rows for label in row["labels"])
        return [self.data_collator(part) for part in self.my_slices(rows)], torch.tensor(
            labels, device=self.args.device
        )

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if self.args.device.type != "cpu" or self.label_smoother:
            return super().compute_loss(model, inputs, *args, **kwargs)
        # On a GPU, TRL runs the head on labelled positions only. On a CPU it has to be handed only those.
        following = inputs["labels"][:, 1:]
        labelled = following != IGNORED

        def keep_labelled(module: torch.nn.Module, inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[:, :-1][labelled][None]

        # Checkpointing repeats the forward pass outside this block, and needs it to be the same.
        plain = self.is_fsdp_enabled or getattr(self.args, CHECKPOINTING)
        matmul = nullcontext() if plain else fast_matmul_if_large(self.model)
        with causal_model(self.model).base_model.register_forward_hook(keep_labelled), matmul:
            return super().compute_loss(model, {**inputs, "shift_labels": following[labelled][None]}, *args, **kwargs)

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"tokens": self._total_train_tokens, "unlogged": dict(self._metrics["train"])}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        super().restore_progress(progress)
        self._total_train_tokens: int = progress["tokens"]
        self._metrics["train"] = defaultdict(list, progress["unlogged"])

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """SFTTrainer would overwrite the folder's README at every save, with a chat example that does not apply."""

    def tokens(self) -> dict[str, int]:
        return {"train_tokens": self._total_train_tokens}

    def train_results(self) -> dict[str, float]:
        return super().train_results() | {"train_rows_too_long": self.rows_too_long}


def tokenized_rows(
    data: ChainDataset,
    tokenizer: PreTrainedTokenizerBase,
    reasoning: Reasoning,
    style: str,
    limit: float,
    same_rows: bool = False,
) -> datasets.Dataset:
    batches = []
    for rows in fitting_rows(data, tokenizer, reasoning, style, limit, same_rows):
        input_ids = [given + written for _, given, written in rows]
        labels = [[IGNORED] * len(given) + written for _, given, written in rows]
        batches.append(pa.record_batch([input_ids, labels], schema=_SCHEMA))
    return datasets.Dataset(pa.Table.from_batches(batches), fingerprint=data.fingerprint)


@torch.no_grad()
def _check_packed_rows_stay_apart(trainer: FineTuner) -> None:
    """Some architectures ignore the positions that mark where a packed row starts."""
    if not (trainer.args.packing or trainer.args.padding_free):
        return
    model, ids = trainer.model, trainer.train_dataset[0]["input_ids"][:8]

    def second_row(first: list[int]) -> Tensor:
        batch = trainer.data_collator([{"input_ids": first + ids, "seq_lengths": [len(first), len(ids)]}])
        del batch["labels"]
        with trainer.accelerator.autocast():  # as in training: flash attention refuses float32
            logits = model(**trainer._prepare_inputs(batch), use_cache=False).logits
        return logits[0, len(first) : 2 * len(ids)].float()

    model.eval()
    require(
        torch.allclose(second_row(ids), second_row(ids[1:] + ids[-1:]), atol=1e-4),
        "In this model, packed rows would read each other. Leave out --packing and --padding_free.",
    )


def fine_tuner(config: RunConfig, data: ChainDataset, style: str) -> FineTuner:
    base, args = BaseModel(config, data, style), config.trainer
    limit = base.row_limit()
    same_rows = config.chains.same_rows and data.row_version > 1
    rows = tokenized_rows(data, base.tokenizer, config.chains.reasoning, style, limit.tokens, same_rows)
    too_long = count_left_out(data, len(rows), limit, same_rows)
    if args.packing:
        longest = pc.max(pc.list_value_length(rows.data["input_ids"])).as_py()
        args.max_length = min(args.max_length or max(longest, _SHORTEST_PACK), limit.tokens)
    else:  # nothing is left for SFTTrainer to prepare or to cut
        args.dataset_kwargs, args.max_length = {"skip_prepare_dataset": True}, None
    try:
        trainer = FineTuner(
            model=base.model,
            args=args,
            train_dataset=rows,
            processing_class=base.tokenizer,
            peft_config=base.lora(),
            rows_too_long=too_long,
            muon=config.scratch.optimizer == "muon",
        )
    except ValueError as error:  # TRL's and peft's own checks of the settings
        raise HfCotError(f"{base.name} cannot be tuned with these settings: {first_line(error)}") from None
    base.finish(trainer.model)
    if not trainer.is_fsdp_enabled:
        _check_packed_rows_stay_apart(trainer)
    return trainer

"""Fine-tuning a pretrained model through SFTTrainer, fully or with LoRA (D.8)."""

from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from trl import SFTTrainer
from trl.kernels import chunked_logprob
from trl.trainer import utils as trl_utils

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.methods.shared.trl_adapter import TrlAdapter
from hf_cot.models.fast.plans import IGNORED
from hf_cot.models.long import stretches
from hf_cot.models.replacing import replacing
from hf_cot.models.runner import causal_model
from hf_cot.training.config import RunConfig
from hf_cot.training.examples import Examples

# Without --max_length, a pack has room for the longest row, and for at least this many tokens.
_SHORTEST_PACK = 512
# A stretch's logits for so many words of the vocabulary stay in a processor's cache.
_TILE_WIDTH = 2048


def labelled_rows(examples: Examples, fingerprint: str) -> datasets.Dataset:
    """As SFTTrainer takes rows that are tokenised already."""
    first_target = np.repeat(examples.starts + examples.prompt_lengths, examples.lengths)
    labels = np.where(np.arange(len(examples.tokens)) < first_target, IGNORED, examples.tokens)
    offsets = pa.array(np.append(examples.starts, len(labels)), pa.int32())
    columns = [pa.ListArray.from_arrays(offsets, ids) for ids in (examples.tokens, labels)]
    return datasets.Dataset(pa.table(columns, ["input_ids", "labels"]), fingerprint=fingerprint)


class FineTuner(TrlAdapter, SFTTrainer):
    def __init__(self, config: RunConfig, data: ChainDataset) -> None:
        super().__init__(config, data)
        # TRL may have packed the rows.
        lengths = pc.list_value_length(self.train_dataset.with_format("arrow")[:]["input_ids"]).to_numpy()
        self.order = self.order_of(lengths.tolist(), [], self.global_batch)
        if not self.is_fsdp_enabled:
            self._check_packed_rows_stay_apart()

    def trainer_arguments(self, model: Any) -> dict[str, Any]:
        args, base = self.config.trainer, self._base
        assert base
        if args.packing:
            usual = max(self.encoded_rows.width + 1, _SHORTEST_PACK)
            args.max_length = min(args.max_length or usual, base.row_limit().tokens)
        else:  # nothing is left for SFTTrainer to prepare or to cut
            args.dataset_kwargs, args.max_length = {"skip_prepare_dataset": True}, None
        return {
            "model": model,
            "train_dataset": labelled_rows(self.encoded_rows, self.data.fingerprint),
            "peft_config": base.lora(),
        }

    @torch.no_grad()
    def _check_packed_rows_stay_apart(self) -> None:
        """Some architectures ignore the positions that mark where a packed row starts."""
        if not (self.args.packing or self.args.padding_free):
            return
        ids = self.train_dataset[0]["input_ids"][:8]

        def second_row(first: list[int]) -> Tensor:
            batch = self.data_collator([{"input_ids": first + ids, "seq_lengths": [len(first), len(ids)]}])
            del batch["labels"]
            with self.accelerator.autocast():  # as in training: flash attention refuses float32
                logits = self.model(**self._prepare_inputs(batch), use_cache=False).logits
            return logits[0, len(first) : 2 * len(ids)].float()

        self.model.eval()
        require(
            torch.allclose(second_row(ids), second_row(ids[1:] + ids[-1:]), atol=1e-4),
            "In this model, packed rows would read each other. Leave out --packing and --padding_free.",
        )

    def begin(self) -> None:
        if self.is_fsdp_enabled:  # its model runs only once it is split
            self._check_packed_rows_stay_apart()
            self.reshard()
        super().begin()

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[dict[str, Any]], Tensor]:
        rows = self.train_dataset.__getitems__(self.order(self.state.global_step))
        self.counts["train_tokens"] += sum(len(row["labels"]) for row in rows)
        labels = torch.tensor(sum(label != IGNORED for row in rows for label in row["labels"]), device=self.args.device)
        return [self.data_collator(part) for part in self.my_slices(rows)], labels

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        if self.args.device.type != "cpu" or not stretches.is_long(inputs["input_ids"].shape[1]):
            return super().training_step(model, inputs, num_items_in_batch)
        # TRL's head works on tiles of half a gigabyte, and without Triton it makes several copies of each.
        with (
            replacing(chunked_logprob, "TOKEN_CHUNK_SIZE", stretches.STRETCH),
            replacing(trl_utils, "_CHUNKED_LOGPROB_CHUNK_SIZE", _TILE_WIDTH),
        ):
            return super().training_step(model, inputs, num_items_in_batch)

    def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if self.args.device.type != "cpu" or self.label_smoother:
            return SFTTrainer.compute_loss(self, model, inputs, *args, **kwargs)
        # On a GPU, TRL runs the head on labelled positions only. On a CPU it has to be handed only those.
        following = inputs["labels"][:, 1:]
        labelled = following != IGNORED

        def keep_labelled(module: torch.nn.Module, inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[:, :-1][labelled][None]

        with causal_model(self.model).base_model.register_forward_hook(keep_labelled), self._fast_products():
            inputs = {**inputs, "shift_labels": following[labelled][None]}
            return SFTTrainer.compute_loss(self, model, inputs, *args, **kwargs)

    def restore_progress(self, progress: dict[str, Any]) -> None:
        super().restore_progress(progress)
        self._total_train_tokens = self.counts["train_tokens"]  # which TRL logs

"""Fine-tuning a pretrained model through SFTTrainer, fully or with LoRA (D.8)."""

from collections import defaultdict
from contextlib import nullcontext
from typing import Any, get_args

import datasets
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from trl import ModelConfig, SFTConfig, SFTTrainer, get_peft_config

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.notices import notify
from hf_cot.core.task import CHAT, COUPLED, Reasoning
from hf_cot.data.chains import ChainDataset, before_noise, row_batches, write_rows
from hf_cot.data.noise import changed_steps_note
from hf_cot.models.chat import stop_at_end_of_turn, turn_ending
from hf_cot.models.coupled import is_coupled
from hf_cot.models.encoding import encode_rows
from hf_cot.models.end_token import looks_untrained, trains_head
from hf_cot.models.fast_matmul import fast_matmul_if_large
from hf_cot.models.gpt2_loss import IGNORED
from hf_cot.models.loading import is_adapter, load_model, load_tokenizer
from hf_cot.models.positions import position_limit
from hf_cot.models.symbols import check_symbols
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.config import CHECKPOINTING
from hf_cot.training.order import EpochOrder

_SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32())})


class FineTuner(ChainTrainer, SFTTrainer):
    def __init__(self, *args: Any, rows_too_long: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rows_too_long, self.row_count = rows_too_long, len(kwargs["train_dataset"])  # before any packing
        lengths = pc.list_value_length(self.train_dataset.with_format("arrow")[:]["input_ids"]).to_numpy()
        grouped = self.args.train_sampling_strategy == "group_by_length"
        self.order = EpochOrder(lengths, self.global_batch, self.data_seed, grouped)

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

        causal_model = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
        # Checkpointing repeats the forward pass outside this block, and needs it to be the same.
        plain = self.is_fsdp_enabled or getattr(self.args, CHECKPOINTING)
        matmul = nullcontext() if plain else fast_matmul_if_large(self.model)
        with causal_model.base_model.register_forward_hook(keep_labelled), matmul:
            return super().compute_loss(model, {**inputs, "shift_labels": following[labelled][None]}, *args, **kwargs)

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"tokens": self._total_train_tokens, "unlogged": dict(self._metrics["train"])}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        super().restore_progress(progress)
        self._total_train_tokens: int = progress["tokens"]
        self._metrics["train"] = defaultdict(list, progress["unlogged"])

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """SFTTrainer would overwrite the folder's README at every save, with a chat example that does not apply."""

    def train_results(self) -> dict[str, float]:
        tokens = {"train_tokens": self._total_train_tokens, "train_rows_too_long": self.rows_too_long}
        return super().train_results() | tokens


def tokenized_rows(
    data: ChainDataset,
    tokenizer: PreTrainedTokenizerBase,
    reasoning: Reasoning,
    style: str,
    limit: int,
    same_rows: bool = False,
) -> datasets.Dataset:
    """The training rows of at most `limit` tokens. A longer one is left out, since cutting it would lose its answer.

    With `same_rows`, so is one that any other arm would leave out: with CoT, without it, or before noise.
    """

    def encoded(rows: list[dict[str, Any]], arm: Reasoning) -> list[tuple[list[int], list[int]]]:
        return encode_rows(tokenizer, *write_rows(data.task, rows, arm, style), style, data.row_version)

    batches = []
    for rows in row_batches(data.splits["train"]):
        arms = [encoded(rows, reasoning)]
        if same_rows:
            clean = [before_noise(row) for row in rows]
            arms += [encoded(clean, arm) for arm in get_args(Reasoning) if arm != reasoning or clean != rows]
        pairs = [each[0] for each in zip(*arms, strict=True) if all(sum(map(len, pair)) <= limit for pair in each)]
        input_ids = [given + written for given, written in pairs]
        labels = [[IGNORED] * len(given) + written for given, written in pairs]
        batches.append(pa.record_batch([input_ids, labels], schema=_SCHEMA))
    return datasets.Dataset(pa.Table.from_batches(batches), fingerprint=data.fingerprint)


@torch.no_grad()
def _check_packed_rows_stay_apart(trainer: FineTuner, model: PreTrainedModel) -> None:
    """Some architectures ignore the positions that mark where a packed row starts."""
    ids = trainer.train_dataset[0]["input_ids"][:8]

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


def fine_tuner(
    base: ModelConfig,
    args: SFTConfig,
    data: ChainDataset,
    reasoning: Reasoning,
    style: str,
    same_rows: bool,
    muon: bool,
) -> FineTuner:
    name, revision = base.model_name_or_path, base.model_revision
    require(
        not is_adapter(name, revision),
        f"{name} is an adapter. Name its base model, or merge the two first with `hf-cot merge`.",
    )
    require(style != COUPLED, "Coupled positions are learnt from scratch. Name no model, or another --chain_style.")
    tokenizer = load_tokenizer(name, revision, args.trust_remote_code)
    check_symbols(tokenizer, data.task.symbols(data.splits["train"], style), name)
    if style == CHAT:
        turn_ending(tokenizer)  # a template that will not do is refused before the weights are fetched
    model = load_model(
        name,
        args.trust_remote_code,
        revision=revision,
        dtype=base.dtype,
        attn_implementation=base.attn_implementation,
    )
    require(not is_coupled(model), f"{name} has coupled positions, which fine-tuning would lose. Name another model.")
    untrained_end = style == CHAT and looks_untrained(model, turn_ending(tokenizer).token_id)
    if style == CHAT:
        stop_at_end_of_turn(model, tokenizer)
    # Text never reaches a vision or audio tower, and DDP would wait for their gradients.
    args.ddp_find_unused_parameters |= model.config.get_text_config() is not model.config
    if data.noise and data.noise["target"] != "answer":
        notify(changed_steps_note(data.noise))
    limit = args.max_length = min(args.max_length, position_limit(model))
    same_rows = same_rows and data.row_version > 1
    rows = tokenized_rows(data, tokenizer, reasoning, style, limit, same_rows)
    total, too_long = data.sizes["train"], data.sizes["train"] - len(rows)
    fault = (
        f"training rows are longer than {limit:,} tokens (--max_length){' with CoT or without' if same_rows else ''}"
    )
    only_own = " With --same_rows false, a run keeps all that fit it." if same_rows else ""
    require(len(rows), f"All {total:,} {fault}. Raise --max_length.{only_own}")
    if too_long:
        notify(f"{too_long:,} of {total:,} {fault}: left out.{only_own}")
    if not args.packing:  # nothing is left for SFTTrainer to prepare or to cut
        args.dataset_kwargs, args.max_length = {"skip_prepare_dataset": True}, None

    lora = get_peft_config(base)
    if lora:
        lora.revision = revision
    try:
        trainer = FineTuner(
            model=model,
            args=args,
            train_dataset=rows,
            processing_class=tokenizer,
            peft_config=lora,
            rows_too_long=too_long,
            muon=muon,
        )
    except ValueError as error:  # TRL's and peft's own checks of the settings
        raise HfCotError(f"{name} cannot be tuned with these settings: {first_line(error)}") from None
    if untrained_end and not trains_head(model):
        notify(
            f"Warning: {name} seems never to have been trained on its end-of-turn token, "
            f"{tokenizer.decode([turn_ending(tokenizer).token_id])}, and LoRA leaves the head as it is, so the model "
            "may never stop. Use its instruction model or the `alpaca` style, or add --lora_modules_to_save lm_head."
        )
    if (args.packing or args.padding_free) and not trainer.is_fsdp_enabled:
        _check_packed_rows_stay_apart(trainer, model)
    return trainer

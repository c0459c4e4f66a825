"""The pretrained model that a run starts with, and the training rows that fit it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import torch
from peft import LoraConfig, get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from trl import get_peft_config

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.core.task import CHAT, COUPLED, Reasoning
from hf_cot.data.chains import ChainDataset, before_noise, row_batches, write_rows
from hf_cot.data.noise import changed_steps_note
from hf_cot.models.chat import stop_at_end_of_turn, turn_ending
from hf_cot.models.coupled import is_coupled
from hf_cot.models.encoding import encode_rows
from hf_cot.models.end_token import looks_untrained, trains_head
from hf_cot.models.identity import model_identity
from hf_cot.models.loading import is_adapter, load_tokenizer, load_weights, load_without_weights, saved_runner
from hf_cot.models.positions import position_limit
from hf_cot.models.symbols import check_symbols
from hf_cot.training.config import RunConfig, loads_once
from hf_cot.training.ranks import is_main

# A row's index in the training split, the ids that the model is given, and those that it is trained to write.
EncodedRow = tuple[int, list[int], list[int]]


class RowLimit(NamedTuple):
    """The most tokens that a training row may have."""

    tokens: float
    is_max_length: bool = False
    """Whether `--max_length` sets it, and not the model's positions."""


class BaseModel:
    """That of `--model_name_or_path`, or the weights of an earlier run that tuned all of it."""

    def __init__(self, config: RunConfig, data: ChainDataset, style: str) -> None:
        self.config, base, trust = config, config.model, config.trainer.trust_remote_code
        name, revision = base.model_name_or_path, base.model_revision
        if config.earlier and not base.use_peft:
            name, revision = str(config.earlier.weights), None
        else:
            require(
                not is_adapter(name, revision),
                f"{name} is an adapter. Name its base model, merge the two first with `hf-cot merge`, or go on with "
                "its run through --init_from.",
            )
            require(not saved_runner(name, revision), f"{name} needs its own method. Name its run with --init_from.")
        require(style != COUPLED, "Coupled positions are learnt from scratch. Name no model, or another --chain_style.")
        self.name, self.tokenizer = name, load_tokenizer(name, revision, trust)
        check_symbols(self.tokenizer, data.task.symbols(data.splits["train"], style), name)
        # A template that will not do is refused before the weights are fetched.
        self.end = turn_ending(self.tokenizer).token_id if style == CHAT else None
        # Under FSDP the first rank alone reads the weights, and sends each of the others its share.
        self.has_weights = is_main() or not loads_once()
        load = load_weights if self.has_weights else load_without_weights
        self.model = model = load(
            name, trust, revision=revision, dtype=base.dtype, attn_implementation=base.attn_implementation
        )
        require(
            not is_coupled(model), f"{name} has coupled positions, which fine-tuning would lose. Name another model."
        )
        self.has_untrained_end = self.end is not None and self.has_weights and looks_untrained(model, self.end)
        if style == CHAT:
            stop_at_end_of_turn(model, self.tokenizer)
        # Text never reaches a vision or audio tower, and DDP would wait for their gradients.
        config.trainer.ddp_find_unused_parameters |= model.config.get_text_config() is not model.config
        if data.noise and data.noise["target"] != "answer":
            notify(changed_steps_note(data.noise))

    def row_limit(self, spare_positions: int = 0) -> RowLimit:
        """`spare_positions` are kept free for the tokens that a method adds to a row."""
        room, asked = position_limit(self.model) - spare_positions, self.config.trainer.max_length
        return RowLimit(asked, is_max_length=True) if asked and asked < room else RowLimit(room)

    def lora(self) -> LoraConfig | None:
        lora = get_peft_config(self.config.model)
        if lora:
            base = self.config.model  # by its commit, since a branch may move
            commit = model_identity(base.model_name_or_path, base.model_revision).get("commit")
            lora.revision = commit or base.model_revision
        return lora

    def finish(self, tuned: PreTrainedModel) -> None:
        """Once it has its adapter: load the earlier run's into that, and warn if it cannot learn to stop."""
        if self.config.earlier and self.config.model.use_peft and self.has_weights:
            own = get_peft_model_state_dict(tuned, save_embedding_layers=False)
            for name, weight in load_peft_weights(str(self.config.earlier.weights), device="cpu").items():
                # A table that it trained whole has since grown by the method's new tokens.
                own[name] = torch.cat([weight, own[name][len(weight) :].to(weight)]) if name in own else weight
            set_peft_model_state_dict(tuned, own)
        if self.has_untrained_end and not trains_head(self.model):
            notify(
                f"Warning: {self.name} seems never to have been trained on its end-of-turn token, "
                f"{self.tokenizer.decode([self.end])}, and LoRA leaves the head as it is, so the model may never "
                "stop. Use its instruction model or the `alpaca` style, or add --lora_modules_to_save lm_head."
            )


def fitting_rows(
    data: ChainDataset,
    tokenizer: PreTrainedTokenizerBase,
    reasoning: Reasoning,
    style: str,
    limit: float,
    same_rows: bool = False,
) -> Iterator[list[EncodedRow]]:
    """In batches, the training rows of at most `limit` tokens. Cutting a longer one would lose its answer.

    With `same_rows`, a row is also left out if any other arm would leave it out: with CoT, without it, or before noise.
    """

    def encoded(rows: list[dict[str, Any]], arm: Reasoning) -> list[tuple[list[int], list[int]]]:
        return encode_rows(tokenizer, *write_rows(data.task, rows, arm, style), style, data.row_version)

    start = 0
    for rows in row_batches(data.splits["train"]):
        arms = [encoded(rows, reasoning)]
        if same_rows:
            clean = [before_noise(row) for row in rows]
            arms += [encoded(clean, arm) for arm in get_args(Reasoning) if arm != reasoning or clean != rows]
        fits = [all(sum(map(len, pair)) <= limit for pair in pairs) for pairs in zip(*arms, strict=True)]
        yield [(start + at, given, written) for at, (given, written) in enumerate(arms[0]) if fits[at]]
        start += len(rows)


def count_left_out(data: ChainDataset, kept: int, limit: RowLimit, same_rows: bool) -> int:
    """Say how many rows did not fit, and refuse to train on none."""
    total = data.sizes["train"]
    cause = "--max_length" if limit.is_max_length else "the model's positions"
    arms = " with CoT or without" if same_rows else ""
    fault = f"training rows are longer than {limit.tokens:,} tokens ({cause}){arms}"
    fix = "Raise --max_length." if limit.is_max_length else "Name a model with more positions."
    only_own = " With --same_rows false, a run keeps all that fit it." if same_rows else ""
    require(kept, f"All {total:,} {fault}. {fix}{only_own}")
    if kept < total:
        notify(f"{total - kept:,} of {total:,} {fault}: left out.{only_own}")
    return total - kept

"""The pretrained model that a run starts with, and its adapter."""

from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict
from transformers import PreTrainedModel
from trl import get_peft_config

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.data.chains import ChainDataset
from hf_cot.data.noise import changed_steps_note
from hf_cot.models.chat import stop_at_end_of_turn, turn_ending
from hf_cot.models.coupled import is_coupled
from hf_cot.models.end_token import looks_untrained, trains_head
from hf_cot.models.identity import model_identity
from hf_cot.models.loading import is_adapter, load_tokenizer, load_weights, load_without_weights, saved_runner
from hf_cot.models.positions import position_limit
from hf_cot.models.symbols import check_symbols
from hf_cot.models.thinking import switch_thinking_on
from hf_cot.plugins.task import CHAT, COUPLED
from hf_cot.training.config import RunConfig, loads_once
from hf_cot.training.ranks import is_main
from hf_cot.training.rows import RowLimit


class BaseModel:
    """That of `--model_name_or_path`, or the weights of an earlier run that tuned all of it."""

    def __init__(self, config: RunConfig, data: ChainDataset, style: str) -> None:
        self.config, base, trust = config, config.model, config.trainer.trust_remote_code
        name, revision = base.model_name_or_path, base.model_revision
        self.same_rows = config.chains.same_rows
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
        if data.steps_in == "thinking":
            switch_thinking_on(self.tokenizer)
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
        room, max_length = position_limit(self.model) - spare_positions, self.config.trainer.max_length
        is_lower = bool(max_length) and max_length < room
        return RowLimit(max_length if is_lower else room, is_lower, self.same_rows)

    def lora(self) -> LoraConfig | None:
        lora = get_peft_config(self.config.model)
        if lora:
            base = self.config.model  # by its commit, since a branch may move
            commit = model_identity(base.model_name_or_path, base.model_revision).get("commit")
            lora.revision = commit or base.model_revision
        return lora

    def adapted(self, model: PreTrainedModel, new_tokens: tuple[str, ...]) -> Any:
        """With LoRA, if the run has it. That then trains the embeddings of the new tokens too."""
        if not (lora := self.lora()):
            return model
        lora.trainable_token_indices = self.tokenizer.convert_tokens_to_ids(list(new_tokens)) or None
        adapted = get_peft_model(model, lora)
        if new_tokens:  # peft would save the whole table, of which only their rows change
            adapted.save_pretrained = partial(adapted.save_pretrained, save_embedding_layers=False)
        return adapted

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

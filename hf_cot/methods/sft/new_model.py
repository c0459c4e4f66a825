"""The untrained model of a run from scratch, with the positions that its rows need."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast, TrainingArguments, set_seed

from hf_cot.core.errors import require
from hf_cot.core.task import Reasoning
from hf_cot.models.coupled import CONFIG_KEY, couple, is_coupled
from hf_cot.models.looped import share_blocks
from hf_cot.models.positions import position_limit
from hf_cot.models.symbols import MIN_POSITIONS, gpt2_config, named_config, untrained_model
from hf_cot.training.arguments import ScratchArguments
from hf_cot.training.config import uses_fsdp
from hf_cot.training.sizes import check_model_size

# The lens checks a model on five tokens.
_FEWEST_COUPLED = 5


def _gpt2(options: ScratchArguments, positions: int) -> Any:
    blocks = options.n_layer * options.n_loops
    return gpt2_config(blocks, options.n_embd, options.n_head, options.dropout, positions)


def _built(options: ScratchArguments, args: TrainingArguments, architecture: Any, tokenizer: Any) -> PreTrainedModel:
    check_model_size(architecture, tokenizer, args.device, args.world_size if uses_fsdp() else options.n_loops)
    set_seed(args.seed)
    model = untrained_model(architecture, tokenizer)
    if options.n_loops > 1:
        share_blocks(model, options.n_layer)
    if is_coupled(model):
        couple(model, tokenizer)
    return model


@torch.no_grad()
def _check_offsets_matter(model: PreTrainedModel) -> None:
    """Rotary positions and ALiBi see only distances, so an offset would leave the run as it is without one."""

    def logits(offset: int) -> Tensor:
        ids = torch.arange(3)[None]
        return model.eval()(ids, attention_mask=torch.ones_like(ids), use_cache=False, position_ids=ids + offset).logits

    require(
        not torch.allclose(logits(0), logits(1), atol=1e-4),
        f"--position_offset has no effect on {model.config.model_type}, which has no absolute positions. Leave it out.",
    )


def plain_model(
    options: ScratchArguments, args: TrainingArguments, tokenizer: PreTrainedTokenizerFast, trained: int, tested: int
) -> PreTrainedModel:
    """`trained` and `tested` are the tokens of the longest such row."""
    positions = trained + options.position_offset
    if options.model_config:
        architecture = named_config(options.model_config)
    else:
        architecture = _gpt2(options, options.n_positions or max(MIN_POSITIONS, positions, tested))
    model = _built(options, args, architecture, tokenizer)
    require(
        positions <= position_limit(model),
        f"The longest row{' at the largest offset' if options.position_offset else ''} needs {positions} positions, "
        f"and the model has {position_limit(model)}. Give it more "
        + ("in --model_config." if options.model_config else "with --n_positions."),
    )
    if options.position_offset:
        _check_offsets_matter(model)
        model.train()
    return model


def coupled_model(
    options: ScratchArguments, args: TrainingArguments, tokenizer: Any, task: str, reasoning: Reasoning, needed: int
) -> PreTrainedModel:
    """Training may turn the positions round a ring, so by default one is spare, to keep a row's two ends apart."""
    require(not options.model_config, "Coupled positions are for the built-in GPT-2. Leave out --model_config.")
    require(not options.position_offset, "Coupled positions always start at random. Leave out --position_offset.")
    needed = max(needed, _FEWEST_COUPLED)
    count = options.n_positions or needed + 1
    require(count >= needed, f"The rows need {needed} coupled positions. Raise --n_positions from {count}.")
    architecture = _gpt2(options, count)
    setattr(architecture, CONFIG_KEY, {"task": task, "reasoning": reasoning})
    return _built(options, args, architecture, tokenizer)

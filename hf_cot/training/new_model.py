"""The model that a run from scratch starts with: its vocabulary, and the positions that its rows need."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast, TrainingArguments, set_seed

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.notices import notify
from hf_cot.data.chains import ChainDataset, row_batches
from hf_cot.data.generated import unknown_word_notes, unknown_words
from hf_cot.models.coupled import CoupledRunner, is_coupled, task_positions
from hf_cot.models.loading import load_weights
from hf_cot.models.looped import share_blocks
from hf_cot.models.positions import position_limit
from hf_cot.models.runner import POSITIONS_KEY
from hf_cot.models.symbols import MIN_POSITIONS, gpt2_config, named_config, untrained_model
from hf_cot.plugins.arguments import ScratchArguments
from hf_cot.plugins.task import COUPLED, Reasoning
from hf_cot.training.config import RunConfig, uses_fsdp
from hf_cot.training.earlier_run import EarlierRun
from hf_cot.training.examples import Examples
from hf_cot.training.growing import add_positions, add_words, tokenizer_for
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
        CoupledRunner(model, tokenizer)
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


def _plain_model(
    options: ScratchArguments, args: TrainingArguments, tokenizer: PreTrainedTokenizerFast, trained: int, tested: int
) -> PreTrainedModel:
    """`trained` and `tested` are the tokens of the longest such row."""
    positions = trained + options.position_offset
    if options.model_config:
        architecture = named_config(options.model_config)
    else:
        architecture = _gpt2(options, options.n_positions or max(MIN_POSITIONS, positions, tested))
    return _built(options, args, architecture, tokenizer)


def _coupled_model(
    options: ScratchArguments, args: TrainingArguments, tokenizer: Any, task: str, reasoning: Reasoning, needed: int
) -> PreTrainedModel:
    """Training may turn the positions round a ring, so by default one is spare, to keep a row's two ends apart."""
    require(not options.model_config, "Coupled positions are for the built-in GPT-2. Leave out --model_config.")
    needed = max(needed, _FEWEST_COUPLED)
    count = options.n_positions or needed + 1
    require(count >= needed, f"The rows need {needed} coupled positions. Raise --n_positions from {count}.")
    architecture = _gpt2(options, count)
    setattr(architecture, POSITIONS_KEY, {"task": task, "reasoning": reasoning})
    return _built(options, args, architecture, tokenizer)


def longest_test_row(data: ChainDataset, reasoning: Reasoning, style: str) -> int:
    """The positions that a model needs to write the right output for every row that it is scored on."""
    batches = (rows for table in data.evaluation_splits.values() for rows in row_batches(table))
    written = (data.task.write(row, reasoning, style) for rows in batches for row in rows)
    if style == COUPLED:
        return max((max(task_positions(data.task, prompt.split(), reasoning)) + 1 for prompt, _ in written), default=0)
    return max((len((prompt + completion).split()) for prompt, completion in written), default=0)


def scratch_tokenizer(config: RunConfig, data: ChainDataset, style: str) -> PreTrainedTokenizerFast:
    """A token for each of the task's symbols, after those of any earlier run."""
    symbols = data.task.symbols(data.splits["train"], style)
    if not symbols:
        first = data.splits["train"].slice(0, 1)
        others = " or ".join(other for other in data.task.styles if data.task.in_style(other).symbols(first, other))
        or_style = others and f", or use --chain_style {others}"
        raise HfCotError(
            f"These {data.task.name} rows are ordinary text, which a model cannot learn from scratch here. Name a "
            f"pretrained one, as in --model_name_or_path HuggingFaceTB/SmolLM2-135M{or_style}."
        )
    tokenizer = tokenizer_for(symbols, config.earlier.weights if config.earlier else None)
    for note in unknown_word_notes(unknown_words(data, style, list(tokenizer.get_vocab()))):
        notify(note)
    return tokenizer


def _grow(config: RunConfig, model: PreTrainedModel, tokenizer: Any, needed: int) -> None:
    """Positions are added only where no flag has fixed their number."""
    options, seed = config.scratch, config.trainer.seed
    if added := add_words(model, tokenizer.vocab_size, seed):  # that size leaves out the tokens that a method adds
        notify(f"The model gains {added:,} words that the earlier run lacks.")
    if not (options.model_config or options.n_positions) and needed > model.config.n_positions:
        add_positions(model, needed + is_coupled(model), seed)  # a new model's coupled ones have one to spare too
        notify(f"The model now has {model.config.n_positions:,} positions, since these rows need more.")
    if is_coupled(model):
        model.hf_cot_runner.read_sizes(tokenizer)


def _earlier_model(config: RunConfig, earlier: EarlierRun, style: str, task: str) -> PreTrainedModel:
    model, reasoning = load_weights(str(earlier.weights), dtype="float32"), config.chains.reasoning
    coupling = getattr(model.config, POSITIONS_KEY, {})
    require(
        coupling.get("task", task) == task,
        f"{earlier.name} has the coupled positions of the {coupling.get('task')} task, and so can go on only with "
        "that task. Start from a run in another style.",
    )
    require(
        coupling.get("reasoning") == (reasoning if style == COUPLED else None),
        f"With coupled positions, a run keeps the --chain_style and the --reasoning of {earlier.name}. Leave them out.",
    )
    if config.scratch.n_loops > 1:
        share_blocks(model, config.scratch.n_layer)
    return model.train()


def scratch_model(
    config: RunConfig, data: ChainDataset, style: str, tokenizer: Any, examples: Examples, spare: int
) -> PreTrainedModel:
    """With the positions that the training `examples` and the tests take. A method may add `spare` ones to any row."""
    require(
        tokenizer.unk_token_id not in examples.tokens,
        f"The {data.task.name} task wrote a word that is not one of its symbols. Add it.",
    )
    trained = examples.positions_needed
    options, args, reasoning = config.scratch, config.trainer, config.chains.reasoning
    require(
        style != COUPLED or not options.position_offset,
        "Coupled positions always start at random. Leave out --position_offset.",
    )
    tested = longest_test_row(data, reasoning, style)
    if config.earlier:
        model = _earlier_model(config, config.earlier, style, data.task.name)
        _grow(config, model, tokenizer, max(trained + options.position_offset, tested) + spare)
        fix = "Start from a run with more" + (
            " in --model_config." if options.model_config else ", or with no --n_positions."
        )
    elif style == COUPLED:
        return _coupled_model(options, args, tokenizer, data.task.name, reasoning, max(trained, tested))
    else:
        model = _plain_model(options, args, tokenizer, trained + spare, tested + spare)
        fix = "Give it more " + ("in --model_config." if options.model_config else "with --n_positions.")
    needed = trained + spare + options.position_offset
    has = model.config.n_positions if style == COUPLED else position_limit(model)
    at_offset = " at the largest offset" if options.position_offset else ""
    require(needed <= has, f"The longest row{at_offset} needs {needed} positions, and the model has {has}. {fix}")
    if options.position_offset:
        _check_offsets_matter(model)
        model.train()
    return model

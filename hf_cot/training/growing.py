"""A model from scratch that goes on with other rows gains the words and the positions that those need."""

from pathlib import Path

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_cot.models.loading import grow_embeddings, load_tokenizer
from hf_cot.models.symbols import symbol_tokenizer

# GPT-2's, for a config that names none.
_SPREAD = 0.02


def tokenizer_for(symbols: list[str], earlier: Path | None) -> PreTrainedTokenizerFast:
    """A token for each symbol. Those of the `earlier` weights keep their ids, and new ones come after them."""
    if earlier is None:
        return symbol_tokenizer(symbols)
    tokenizer = load_tokenizer(str(earlier))
    if (known := tokenizer.get_vocab()).keys() >= set(symbols):
        return tokenizer
    grown = symbol_tokenizer([*sorted(known, key=known.__getitem__), *symbols])
    grown.add_tokens(list(tokenizer.added_tokens_decoder.values()), special_tokens=True)
    return grown


def _drawn(model: PreTrainedModel, like: torch.Tensor, seed: int) -> torch.Tensor:
    spread = getattr(model.config, "initializer_range", None) or _SPREAD
    return spread * torch.randn(like.shape, generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def add_words(model: PreTrainedModel, size: int, seed: int) -> int:
    """Gives how many were added. Each starts near the mean of the others, and apart from the other new ones."""
    table = model.get_input_embeddings().weight
    if (before := len(table)) >= size:
        return 0
    grow_embeddings(model, size)
    new = model.get_input_embeddings().weight[before:]
    new += _drawn(model, new, seed)
    return size - before


@torch.no_grad()
def add_positions(model: PreTrainedModel, count: int, seed: int) -> None:
    """For the built-in GPT-2. The new ones start as those of a new model do."""
    table = model.transformer.wpe
    new = table.weight.new_empty(count - len(table.weight), table.embedding_dim)
    table.weight = torch.nn.Parameter(torch.cat([table.weight, _drawn(model, new, seed + 1)]))
    table.num_embeddings = model.config.n_positions = count

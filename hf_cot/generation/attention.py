"""Attention for one new token in each row, on a CPU.

Torch's kernel is built for many queries at once. With one, two plain products take up to a third less time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from hf_cot.models.replacing import replacing

# Torch's kernel is as fast with fewer numbers in a layer's values, or with more queries to each head of them.
_FEWEST_VALUES, _LARGEST_GROUP = 200_000, 3
_HONOURED = {"scaling", "sliding_window", "is_causal", "position_ids", "use_cache"}


@lru_cache(maxsize=2)
def _bags(heads: int, capacity: int, columns: int, group: int) -> tuple[Tensor, Tensor]:
    """For each query in turn, the places of its values. `heads` are those of all rows, each with a group of queries."""
    places = torch.arange(heads * capacity, dtype=torch.int32).view(heads, 1, capacity)[:, :, :columns]
    return places.expand(-1, group, -1).flatten(), torch.arange(heads * group, dtype=torch.int32) * columns


def _suits(query: Tensor, value: Tensor, mask: Tensor | None, options: dict[str, Any]) -> bool:
    if not (query.shape[2] == 1 and value.is_cpu and value.numel() >= _FEWEST_VALUES):
        return False
    _, heads, _, width = value.shape
    capacity = value.stride(1) // width
    return (
        query.shape[1] <= _LARGEST_GROUP * heads
        and query.dtype == value.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and value.stride() == (heads * capacity * width, capacity * width, width, 1)
        and (mask is None or (mask.dtype == torch.bool and mask.shape[1] == 1))
        # A mask has the window in it. Anything else, such as a bias or a cap, would change the scores.
        and not any(isinstance(given, Tensor) or given for name, given in options.items() if name not in _HONOURED)
    )


def _attention(
    stock: Callable[..., Any], module: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any
) -> Any:
    others = dict(options)
    mask = args[0] if args else others.pop("attention_mask", None)
    if len(args) > 1 or not _suits(query, value, mask, others):
        return stock(module, query, key, value, *args, **options)
    rows, heads, columns, width = value.shape
    capacity, scale = value.stride(1) // width, options.get("scaling") or query.shape[3] ** -0.5
    scores = (query * scale).reshape(rows, heads, -1, query.shape[3]) @ key.mT
    # Not -inf: a query that is padding reads nothing, and its NaN would reach the row's later tokens.
    weights = (scores if mask is None else scores.where(mask, torch.finfo(scores.dtype).min)).softmax(-1)
    # A weighted sum of a table's rows is what `embedding_bag` is for, and it fetches them ahead of their use.
    table = value.as_strided(((rows * heads - 1) * capacity + columns, width), (width, 1))
    places, starts = _bags(rows * heads, capacity, columns, scores.shape[2])
    mixed = F.embedding_bag(places, table, starts, mode="sum", per_sample_weights=weights.flatten())
    return mixed.view(rows, 1, -1, width), None


@contextmanager
def one_token_attention() -> Iterator[None]:
    """Within it, this takes the place of transformers' `sdpa` wherever it gives the same and is faster."""
    functions = ALL_ATTENTION_FUNCTIONS
    own = functions._local_mapping | {"sdpa": partial(_attention, functions["sdpa"])}
    try:
        with replacing(functions, "_local_mapping", own):
            yield
    finally:
        _bags.cache_clear()

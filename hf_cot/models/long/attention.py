"""Attention over long rows, with no tensor of length x length.

SDPA's causal kernel needs none. A mask is one, and so are the weights of eager attention and of dropout on a CPU.
Those take a stretch of queries at a time, with only the keys that it reads.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from hf_cot.models.long.masks import LazyMask, are_many, lazy_if_long
from hf_cot.models.long.stretches import in_stretches
from hf_cot.models.replacing import replacing

_WITH_MASKS = ("sdpa", "eager")


def _stretches(attend: Any, query: Tensor, key: Tensor, value: Tensor, mask_of: Callable[[slice], Tensor]) -> list[Any]:
    """What `attend` gives for each stretch. The three are (rows, heads, positions, width)."""

    def stretch(queries: Tensor, place: slice, key: Tensor, value: Tensor) -> Tensor:
        mask = mask_of(place)
        is_read = (mask if mask.dtype == torch.bool else mask == 0).flatten(0, -2).view(torch.uint8).amax(0)
        read = is_read.nonzero()[:, 0]
        keys = slice(int(read[0]), int(read[-1]) + 1) if len(read) else slice(1)  # padding alone reads none
        return attend(queries, key[:, :, keys], value[:, :, keys], mask[..., keys])

    return in_stretches(stretch, query, 2, key, value)


def _band(window: int, device: torch.device, queries: slice) -> Tensor:
    """(1, 1, queries, keys up to the last query): each reads so many, itself included."""
    mask = torch.ones(1, 1, queries.stop - queries.start, queries.stop, dtype=torch.bool, device=device)
    return mask.tril_(queries.start).triu_(queries.start + 1 - window)


def _has_causal_kernel(query: Tensor, value: Tensor, dropout: float) -> bool:
    return not query.is_cpu or (not dropout and query.shape[-1] == value.shape[-1])


def causal_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float, window: int | None = None
) -> Tensor:
    """For rows of any length, as (rows, heads, positions, width). With a sliding `window`, each reads only so many."""
    length = query.shape[2]
    attend = partial(F.scaled_dot_product_attention, dropout_p=dropout, scale=scale)
    band, slides = partial(_band, window or length, query.device), (window or length) < length
    if are_many(length, length) and (slides or not _has_causal_kernel(query, value, dropout)):
        return torch.cat(_stretches(attend, query, key, value, band), dim=2)
    return attend(query, key, value, band(slice(0, length))[0, 0] if slides else None, is_causal=not slides)


def _masks(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, options: dict[str, Any]) -> Any:
    """From a stretch of queries to its mask, or None where the stock function is to take them all at once."""
    # An option with more dimensions, such as a bias, has a part for each query.
    if options.get("output_attentions") or any(isinstance(each, Tensor) and each.ndim > 2 for each in options.values()):
        return None
    if mask is not None:
        return mask.of if isinstance(mask, LazyMask) and mask.shape[2:] == (query.shape[2], key.shape[2]) else None
    is_causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    if is_causal and not _has_causal_kernel(query, value, options.get("dropout", 0.0)):
        return partial(_band, query.shape[2], query.device)
    return None


def _interface(get_stock: Any, name: str, default: Any) -> Any:
    """One of transformers' attention functions, which now takes long rows in stretches."""
    stock = get_stock(name, default)

    def attention(
        module: Any, query: Any, key: Any, value: Any, attention_mask: Any, *more: Any, **options: Any
    ) -> Any:
        may_cut = are_many(query.shape[2], key.shape[2]) and (name == "sdpa" or attention_mask is not None)
        if not (may_cut and (masks := _masks(module, query, key, value, attention_mask, options))):
            return stock(module, query, key, value, attention_mask, *more, **options)
        parts = _stretches(lambda *part: stock(module, *part, *more, **options)[0], query, key, value, masks)
        return torch.cat(parts, dim=1), None

    return attention if name in _WITH_MASKS else stock


@contextmanager
def long_attention() -> Iterator[None]:
    """Within it, models with transformers' attention interface attend in this way. Short rows are left as they are.

    Activation checkpointing calls attention again, so the backward pass has to be within it too.
    """
    masks = ALL_MASK_ATTENTION_FUNCTIONS
    lazy = {name: partial(lazy_if_long, masks._global_mapping[name]) for name in _WITH_MASKS}
    get_stock = partial(type(ALL_ATTENTION_FUNCTIONS).get_interface, ALL_ATTENTION_FUNCTIONS)
    with (
        replacing(masks, "_local_mapping", lazy | masks._local_mapping),
        replacing(ALL_ATTENTION_FUNCTIONS, "get_interface", partial(_interface, get_stock)),
    ):
        yield

"""The attention mask of long rows, of which only a stretch of queries exists at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.masking_utils import sdpa_mask

from hf_cot.models.long import stretches


class LazyMask(Tensor):
    """It stands for (rows, 1, queries, keys). A model that works on its mask by itself is given the whole of it."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, make: Callable[..., Tensor], arguments: dict[str, Any]) -> "LazyMask":
        shape = (arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"])
        dtype = torch.bool if make is sdpa_mask else arguments["dtype"]
        return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=arguments["device"])

    def __init__(self, make: Callable[..., Tensor], arguments: dict[str, Any]) -> None:
        self.make = make
        self.arguments = arguments | {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}

    def of(self, queries: slice) -> Tensor:
        part = {"q_length": queries.stop - queries.start, "q_offset": self.arguments["q_offset"] + queries.start}
        return self.make(**self.arguments | part)

    @cached_property
    def whole(self) -> Tensor:
        return self.make(**self.arguments)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, lambda mask: mask.whole, (args, kwargs or {}))
        return function(*args, **kwargs)


def are_many(queries: int, keys: int) -> bool:
    return stretches.is_long(keys) and queries > stretches.STRETCH


def _is_only_causal(arguments: dict[str, Any]) -> bool:
    """Padding on the right needs no mask, since no token before it looks there."""
    length, padding, window = arguments["kv_length"], arguments.get("attention_mask"), arguments.get("local_size")
    if not arguments.get("allow_is_causal_skip") or arguments["q_length"] != length or (window or length) < length:
        return False
    return padding is None or bool((padding[:, 1:] <= padding[:, :-1]).all())


def lazy_if_long(make: Callable[..., Tensor], **arguments: Any) -> Tensor | None:
    """In the place of `make`, one of transformers' mask functions. None leaves it to SDPA's own causal kernel."""
    if not are_many(arguments["q_length"], arguments["kv_length"]):
        return make(**arguments)
    return None if make is sdpa_mask and _is_only_causal(arguments) else LazyMask(make, arguments)

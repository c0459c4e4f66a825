"""Left-padded rows that a model continues a token at a time. Rows may leave and, for most models, others may join."""

import inspect
from copy import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import Cache, PreTrainedModel

from hf_cot.generation.cache import GrowingLayer, is_plain, states_of
from hf_cot.models.positions import positions_after_padding
from hf_cot.models.runner import causal_model, runner_of

# With these, a token's key depends on the length of the whole row.
_RESCALED_POSITIONS = ("dynamic", "longrope")
_LIKE_LENGTH = 0.9
# A long text is read in stretches of so many tokens, since its attention mask has a row for each.
_STRETCH = 1024


class Reader:
    """A model, with the opening that all of some prompts share, which it reads once.

    Where most prompts are beginnings of the longest, as those of one trace are, it reads all of that one once.
    """

    def __init__(self, model: PreTrainedModel, prompts: list[list[int]], pad_id: int) -> None:
        self.model, self.pad_id, base = model, pad_id, causal_model(model)
        self.prepare = base.prepare_inputs_for_generation
        self.accepted = inspect.signature(type(base).forward).parameters
        self.cache_name = "cache" if "cache" in self.accepted else "past_key_values"
        self.shared = min(map(len, prompts)) - 1
        first, last = min(prompts), max(prompts)  # what these two share, all do
        self.shared = next((at for at in range(self.shared) if first[at] != last[at]), self.shared)
        rotary = str(getattr(model.config.get_text_config(), "rope_parameters", None))
        has_own_way = runner_of(model) or any(kind in rotary for kind in _RESCALED_POSITIONS)
        self.opening: Any = None
        self.longest = max(prompts, key=len)
        if "position_ids" in self.accepted and not has_own_way:
            ids = torch.tensor([self.longest[: max(1, self.shared)]], device=model.device)
            self.opening = self.read(ids, torch.ones_like(ids), None, None)[1]
        self.is_movable = is_plain(self.opening)
        """Whether a token's keys and values hold in any row and column of a batch."""
        self.logits_after: dict[int, Tensor] = {}
        """By length, for the beginnings of the longest prompt that have been read."""
        lengths = [len(ids) for ids in prompts if ids == self.longest[: len(ids)]] if self.is_movable else []
        if 2 * len(lengths) > len(prompts) and len(set(lengths)) > 1:
            self._read_longest(sorted(set(lengths)))

    def _read_longest(self, lengths: list[int]) -> None:
        whole = torch.tensor([self.longest], device=self.model.device)
        for start in range(max(1, self.shared), len(self.longest), _STRETCH):
            ids = whole[:, : start + _STRETCH]
            end = ids.shape[1]
            wanted = [length for length in lengths if start < length <= end]
            places = ids.new_tensor([length - 1 - end for length in wanted or [end]])
            logits, self.opening = self.read(ids, torch.ones_like(ids), self.opening, end - start, places)
            self.logits_after.update(zip(wanted, logits[0], strict=False))

    def has_read(self, ids: list[int]) -> bool:
        return len(ids) in self.logits_after and ids == self.longest[: len(ids)]

    def read(
        self, ids: Tensor, mask: Tensor, cache: Any, unread: int | None, places: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        """The logits after each row, and the cache. A `cache` holds all but the `unread` last columns.

        With `places`, which count from the end as -1 does, the logits are those after each of these columns.
        """
        to_keep = 1 if places is None else places
        optional = {"position_ids": positions_after_padding(mask), "logits_to_keep": to_keep, "use_cache": True}
        options = {
            name: value for name, value in (optional | {self.cache_name: cache}).items() if name in self.accepted
        }
        # Each architecture says here what it needs at a step, as it does for `generate`.
        first = cache is None
        inputs = self.prepare(
            ids,
            attention_mask=mask,
            is_first_iteration=first,
            next_sequence_length=None if first else unread,
            **options,
        )
        output = self.model(**inputs)
        # A model with another kind of state reads the whole row each time.
        kept = output[self.cache_name] if isinstance(output.get(self.cache_name), Cache) else None
        if places is None:
            return output.logits[:, -1], kept
        return output.logits if "logits_to_keep" in self.accepted else output.logits[:, places], kept

    def opening_after(self, padding: Tensor, width: int) -> Any:
        """A cache of so many first columns of a batch, which hold only each row's padding and what has been read."""
        if not (self.is_movable and width):
            return None
        columns = (torch.arange(width, device=padding.device) - padding[:, None]).clamp(min=0)
        cache: Any = copy(self.opening)
        shifted = ([states[0][:, columns].transpose(0, 1) for states in states_of(layer)] for layer in cache.layers)
        cache.layers = [GrowingLayer([(keys, values)], width) for keys, values in shifted]
        return cache


class Batch:
    """Its `logits` are for the token that follows each row."""

    def __init__(self, reader: Reader, prompts: list[list[int]]) -> None:
        self.reader, device, width = reader, reader.model.device, max(map(len, prompts))
        distinct = list(dict.fromkeys(map(tuple, prompts)) if reader.is_movable else map(tuple, prompts))
        padding = torch.tensor([width - len(ids) for ids in distinct], device=device)
        self.ids = torch.tensor([(reader.pad_id,) * (width - len(ids)) + ids for ids in distinct], device=device)
        self.mask = (torch.arange(width, device=device) >= padding[:, None]).long()
        if all(map(reader.has_read, prompts)):
            self.logits = torch.stack([reader.logits_after[len(ids)] for ids in distinct])
            self.cache = reader.opening_after(padding, width)
        else:
            opening = reader.opening_after(padding, reader.shared)
            self.logits, self.cache = reader.read(self.ids, self.mask, opening, width - reader.shared)
        if reader.is_movable:
            places = {ids: place for place, ids in enumerate(distinct)}
            rows = torch.tensor([places[tuple(ids)] for ids in prompts], device=device)
            self.ids, self.mask, self.logits = self.ids[rows], self.mask[rows], self.logits[rows]
            for index, layer in enumerate(self.cache.layers):
                self.cache.layers[index] = GrowingLayer([states_of(layer, rows)], width)

    def keep(self, rows: list[int]) -> None:
        if rows != list(range(len(self.ids))):
            index = torch.tensor(rows, device=self.ids.device)
            self.ids, self.mask = self.ids[index], self.mask[index]
            if self.cache is not None:
                self.cache.reorder_cache(index)

    def append(self, tokens: list[int]) -> None:
        self.ids = torch.cat([self.ids, self.ids.new_tensor(tokens)[:, None]], dim=1)
        self.mask = F.pad(self.mask, (0, 1), value=1)
        self.logits, self.cache = self.reader.read(self.ids, self.mask, self.cache, 1)

    def join(self, others: list["Batch"]) -> None:
        """Take in their rows, below these. Columns that are now padding in every row are dropped."""
        if not others:
            return
        batches = [self, *others]
        width = max(int(batch.mask.sum(1).max()) for batch in batches)

        def stacked(parts: list[Tensor], fill: int) -> Tensor:
            return torch.cat([F.pad(part, (width - part.shape[1], 0), value=fill) for part in parts])

        self.ids = stacked([batch.ids for batch in batches], self.reader.pad_id)
        self.mask = stacked([batch.mask for batch in batches], 0)
        self.logits = torch.cat([batch.logits for batch in batches])
        for index in range(len(self.cache.layers)):
            self.cache.layers[index] = GrowingLayer([states_of(each.cache.layers[index]) for each in batches], width)
            for other in others:
                other.cache.layers[index] = None


def joined(reader: Reader, batch: Batch | None, prompts: list[list[int]]) -> Batch:
    """With more rows, which come longest first. Those of like length are read together, so that little is padding."""
    groups: list[list[list[int]]] = [[]]
    for ids in prompts:
        lead = groups[-1][0] if groups[-1] else ids
        is_unlike = len(ids) < _LIKE_LENGTH * len(lead) or reader.has_read(ids) != reader.has_read(lead)
        if reader.is_movable and is_unlike:
            groups.append([])
        groups[-1].append(ids)
    first, *others = [*([batch] if batch else []), *(Batch(reader, group) for group in groups)]
    first.join(others)
    return first

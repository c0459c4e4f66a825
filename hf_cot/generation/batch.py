"""Left-padded rows that a model continues a token at a time. Rows may leave and, for most models, others may join."""

import inspect
from copy import copy
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import Cache, PreTrainedModel

from hf_cot.generation.cache import GrowingLayer, is_plain
from hf_cot.generation.memory import tokens_per_pass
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
        if not first and inputs.get(self.cache_name) is None:
            # Phi-3 drops its cache past a width, and in transformers 5.17 would then read the last token alone.
            return self.read(ids, mask, None, None, places)
        output = self.model(**inputs)
        # A model with another kind of state reads the whole row each time.
        kept = output[self.cache_name] if isinstance(output.get(self.cache_name), Cache) else None
        if places is None:
            return output.logits[:, -1], kept
        return output.logits if "logits_to_keep" in self.accepted else output.logits[:, places], kept

    def opening_after(self, padding: Tensor, filled: int, width: int) -> Any:
        """The cache of a batch, whose `filled` first columns hold only each row's padding and what has been read."""
        if not (self.is_movable and filled):
            return None
        columns = torch.arange(width, device=padding.device) - padding[:, None]
        columns = columns.clamp(0, self.opening.get_seq_length() - 1)
        cache: Any = copy(self.opening)
        cache.layers = [
            GrowingLayer(layer.keys[0][:, columns].transpose(0, 1), layer.values[0][:, columns].transpose(0, 1), filled)
            for layer in cache.layers
        ]
        return cache


class Room(NamedTuple):
    """How large a batch may get."""

    rows: int
    columns: int
    spare_columns: int
    """A cache is copied each time that it has grown by so many."""


class Batch:
    """Its `logits` are for the token that follows each row."""

    def __init__(self, reader: Reader, room: Room, prompts: list[list[int]]) -> None:
        self.reader, self.room, self.lengths = reader, room, list(map(len, prompts))
        device, width = reader.model.device, max(self.lengths)
        distinct = list(dict.fromkeys(map(tuple, prompts)) if reader.is_movable else map(tuple, prompts))
        padding = torch.tensor([width - len(ids) for ids in distinct], device=device)
        self.ids = torch.tensor([(reader.pad_id,) * (width - len(ids)) + ids for ids in distinct], device=device)
        self.mask = (torch.arange(width, device=device) >= padding[:, None]).long()
        if all(map(reader.has_read, prompts)):
            self.logits = torch.stack([reader.logits_after[len(ids)] for ids in distinct])
            self.cache = reader.opening_after(padding, width, width)
        else:
            opening = reader.opening_after(padding, reader.shared, width)
            self.logits, self.cache = reader.read(self.ids, self.mask, opening, width - reader.shared)
        self.capacity = width
        if reader.is_movable:
            places = {ids: place for place, ids in enumerate(distinct)}
            rows = torch.tensor([places[tuple(ids)] for ids in prompts], device=device)
            self.ids, self.mask, self.logits = self.ids[rows], self.mask[rows], self.logits[rows]
            repeated: Any = rows if len(distinct) < len(prompts) else ...
            for index, layer in enumerate(self.cache.layers):
                self.cache.layers[index] = GrowingLayer(layer.keys[repeated], layer.values[repeated], width)

    def keep(self, rows: list[int]) -> None:
        if rows == list(range(len(self.ids))):
            return
        index = self.ids.new_tensor(rows)
        self.ids, self.mask, self.lengths = self.ids[index], self.mask[index], [self.lengths[row] for row in rows]
        if self.reader.is_movable:
            places = index.new_tensor([place for place, row in enumerate(rows) if place != row])
            sources = index[places]
            for layer in self.cache.layers:
                layer.move(sources, places, len(rows))
        elif self.cache is not None:
            self.cache.reorder_cache(index)

    def append(self, tokens: list[int]) -> None:
        if self.reader.is_movable and self.ids.shape[1] == self.capacity:
            self.join([])
        self.ids = torch.cat([self.ids, self.ids.new_tensor(tokens)[:, None]], dim=1)
        self.mask, self.lengths = F.pad(self.mask, (0, 1), value=1), [length + 1 for length in self.lengths]
        self.logits, self.cache = self.reader.read(self.ids, self.mask, self.cache, 1)

    def join(self, others: list["Batch"]) -> None:
        """Take in their rows, below these, and make room to grow. Columns that are padding in every row are dropped."""
        batches = [self, *others]
        self.lengths = [length for batch in batches for length in batch.lengths]
        width = max(self.lengths)
        self.capacity = min(width + self.room.spare_columns, self.room.columns)

        def stacked(parts: list[Tensor], fill: int) -> Tensor:
            return torch.cat([F.pad(part, (width - part.shape[1], 0), value=fill) for part in parts])

        self.ids = stacked([batch.ids for batch in batches], self.reader.pad_id)
        self.mask = stacked([batch.mask for batch in batches], 0)
        self.logits = torch.cat([batch.logits for batch in batches])
        for index in range(len(self.cache.layers)):
            layers = [batch.cache.layers[index] for batch in batches]
            self.cache.layers[index] = GrowingLayer.stacked(layers, width, self.capacity)
            for other in others:
                other.cache.layers[index] = None


def _passes(reader: Reader, prompts: list[list[int]]) -> list[list[list[int]]]:
    """The prompts that are read together. They are of like length, so that little is padding."""
    groups, tokens, most = [[prompts[0]]], len(prompts[0]) - reader.shared, tokens_per_pass(reader.model.device)
    for ids in prompts[1:]:
        lead, is_read = groups[-1][0], reader.has_read(ids)
        added = 0 if is_read or ids == groups[-1][-1] else len(lead) - reader.shared
        if len(ids) < _LIKE_LENGTH * len(lead) or is_read != reader.has_read(lead) or (added and tokens + added > most):
            groups.append([ids])
            tokens = len(ids) - reader.shared
        else:
            groups[-1].append(ids)
            tokens += added
    return groups


def joined(reader: Reader, room: Room, batch: Batch | None, prompts: list[list[int]]) -> Batch:
    """With more rows, which come longest first."""
    groups = _passes(reader, prompts) if reader.is_movable else [prompts]
    first, *others = [*([batch] if batch else []), *(Batch(reader, room, group) for group in groups)]
    if others:
        first.join(others)
    return first

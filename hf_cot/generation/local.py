"""The local back end: batched decoding that spends nothing on rows that have finished."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from random import Random
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from hf_cot.core.errors import HfCotError
from hf_cot.core.notices import notify
from hf_cot.generation.attention import one_token_attention
from hf_cot.generation.batch import Batch, Reader, Room, joined
from hf_cot.generation.generator import Continuation, Generator, Prompt, Receiver
from hf_cot.generation.memory import rows_that_fit
from hf_cot.generation.settings import BATCH_SIZE
from hf_cot.models.fast.matmul import fast_matmul_if_large
from hf_cot.models.fast.packed_weights import packable_layers, packed_weights
from hf_cot.models.fast.top_tokens import top_tokens
from hf_cot.models.long.attention import long_attention
from hf_cot.models.padding import without_cudnn_attention
from hf_cot.models.positions import rescaled_lengths

# Waiting rows join a batch once it is down to this share of its size. Each time, its cache is copied.
_REFILL_AT = 0.75
# The columns that a cache has to spare, and those that it has where the memory is known to hold them.
_SPARE_COLUMNS, _AMPLE_COLUMNS = 32, 128
# Packing the weights takes as long as it saves on about this many tokens.
_WORTH_PACKING = 400
# So many logits stay in a processor's cache while they are sampled from.
_CACHED_LOGITS = 200_000
_IS_STOPPED: ContextVar[Callable[[], bool]] = ContextVar("is_stopped", default=lambda: False)


def _sampled(logits: torch.Tensor, temperature: float, draws: list[float]) -> torch.Tensor:
    """For each row, the token at which the cumulative probability passes a uniform draw."""
    logits = logits.float()
    cumulative = ((logits - logits.amax(-1, keepdim=True)) / temperature).softmax(-1).cumsum(-1)
    wanted = (1 - torch.tensor(draws, device=logits.device)[:, None]).clamp(min=1e-30) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, wanted)[:, 0]


def _sampled_in_parts(logits: torch.Tensor, temperature: float, draws: list[float]) -> torch.Tensor:
    rows = max(1, _CACHED_LOGITS // logits.shape[1]) if logits.is_cpu else len(logits)
    parts = (slice(first, first + rows) for first in range(0, len(logits), rows))
    return torch.cat([_sampled(logits[part], temperature, draws[part]) for part in parts])


def room_for(prompt: list[int], positions: int, limit: int) -> int:
    """How many tokens can follow the prompt. The last one is never read, so it takes no position."""
    return min(limit, positions - len(prompt) + 1)


def decoded(tokenizer: PreTrainedTokenizerBase, ids: list[int]) -> str:
    return tokenizer.decode(ids, clean_up_tokenization_spaces=False)


@contextmanager
def cut_off_when(is_stopped: Callable[[], bool]) -> Iterator[None]:
    """Once that holds, no further token is written, and every unfinished output comes back empty and cut off."""
    token = _IS_STOPPED.set(is_stopped)
    try:
        yield
    finally:
        _IS_STOPPED.reset(token)


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    was_training, modes = model.training, [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), long_attention(), without_cudnn_attention():
            yield
    finally:
        model.train(was_training)  # which also chooses its kernels
        for module, training in modes:
            module.training = training


def _next_tokens(logits: torch.Tensor, temperature: float, draws: list[float]) -> list[int]:
    """The top tokens, unless there are `draws`."""
    tokens = _sampled_in_parts(logits, temperature, draws) if draws else top_tokens(logits)
    chosen = tokens.masked_fill(logits.amax(-1).isnan(), -1).tolist()  # a GPU is waited for only once
    if -1 in chosen:
        raise HfCotError("The model's logits are NaN, so it cannot be scored. Use a checkpoint from before that.")
    return chosen


def _gaps_filled(kept: list[int]) -> list[int]:
    """The same slots, in an order that moves only the last ones, into the gaps that the others left."""
    staying, moving = set(kept), (slot for slot in kept if slot >= len(kept))
    return [slot if slot in staying else next(moving) for slot in range(len(kept))]


class _Output:
    """What has been written after one prompt."""

    def __init__(self, index: int, prompt: Prompt, positions: int) -> None:
        self.index, self.prompt, self.limit = index, prompt, room_for(prompt.ids, positions, prompt.limit)
        self.ids: list[int] = []
        self.has_ended = False
        self.stream: Random | None = None  # it is large, so only a row that is being written has one

    @property
    def row(self) -> list[int]:
        """Until it has a token of its own this is no copy, since the samples of a long prompt are many."""
        return self.prompt.ids + self.ids if self.ids else self.prompt.ids

    def is_open(self, longest: float) -> bool:
        """Whether it goes on, from a row of at most so many tokens."""
        return not self.has_ended and len(self.prompt.ids) + len(self.ids) <= longest

    def draw(self) -> float:
        """The nth of its stream, for its nth token."""
        if self.stream is None:
            self.stream = Random(self.prompt.seed)
            for _ in self.ids:
                self.stream.random()
        return self.stream.random()


class LocalGenerator(Generator):
    def __init__(
        self, model: Any, tokenizer: PreTrainedTokenizerBase, style: str | None, batch_size: int | None
    ) -> None:
        """With no `batch_size`, a batch has more than the usual rows if the memory holds them."""
        super().__init__(model, tokenizer, style, batch_size or BATCH_SIZE)
        self.follows_memory = batch_size is None
        self.source = {"dtype": str(model.dtype).removeprefix("torch.")}
        self.ends_line = cache(lambda token: "\n" in tokenizer.decode([token]))

    def write(self, prompts: dict[int, Prompt], temperature: float, receive: Receiver) -> None:
        outputs = [_Output(index, prompt, self.positions) for index, prompt in prompts.items()]
        if self.follows_memory:
            with suppress(torch.OutOfMemoryError):
                return self._write_all(outputs, temperature, receive)
            notify(f"The GPU ran out of memory. Going on with {self.batch_size} rows, which may round otherwise.")
            self.follows_memory = False
            for output in outputs:
                output.stream = None  # it may have drawn for a token that never came
        return self._write_all(outputs, temperature, receive)

    def _write_all(self, outputs: list[_Output], temperature: float, receive: Receiver) -> None:
        model, prompts = self.model, [output.prompt for output in outputs]
        layers = packable_layers(model) if sum(prompt.limit for prompt in prompts) >= _WORTH_PACKING else []
        products = packed_weights(layers) if layers else fast_matmul_if_large(model)
        with _evaluating(model), products, one_token_attention():
            reader = Reader(model, [prompt.ids for prompt in prompts], self.tokenizer.pad_token_id)
            room = self._room(reader, outputs)
            for longest in (*rescaled_lengths(model), math.inf):  # a batch has rows from one side of each only
                self._write_up_to(longest, reader, room, outputs, temperature, receive)

    def _room(self, reader: Reader, outputs: list[_Output]) -> Room:
        columns = max(len(output.prompt.ids) + output.limit - 1 for output in outputs)
        if self.follows_memory and reader.is_movable:
            rows = rows_that_fit(self.model, reader.opening, len(reader.longest), columns)
            if rows >= self.batch_size:
                return Room(rows, columns, _AMPLE_COLUMNS)
        return Room(self.batch_size, columns, _SPARE_COLUMNS)

    def _add(self, output: _Output, token: int) -> Continuation | None:
        """The whole output, if this token ends it."""
        is_end = token in self.ends
        output.ids += [] if is_end else [token]
        is_done = is_end or (self.ends_line(token) and output.prompt.has_answered(decoded(self.tokenizer, output.ids)))
        if not is_done and len(output.ids) < output.limit:
            return None
        output.has_ended, output.stream = True, None
        return Continuation(output.ids, not is_done, token if is_end else None, decoded(self.tokenizer, output.ids))

    def _write_up_to(
        self, longest: float, reader: Reader, room: Room, outputs: list[_Output], temperature: float, receive: Receiver
    ) -> None:
        """Continue each row until it ends, or has more than `longest` tokens."""
        # Longest first: like lengths need little padding, and a lack of memory shows at once.
        unfinished = (output for output in outputs if output.is_open(longest))
        waiting = deque(sorted(unfinished, key=lambda output: (-len(output.row), output.row)))
        active: list[_Output] = []
        batch: Any = None
        is_stopped = _IS_STOPPED.get()
        while (waiting or active) and not is_stopped():
            if waiting and len(active) <= (room.rows * _REFILL_AT if reader.is_movable else 0):
                joining = [waiting.popleft() for _ in range(min(room.rows - len(active), len(waiting)))]
                batch = batch if active else None
                batch = joined(reader, room, batch, [output.row for output in joining])
                active += joining
            tokens = _next_tokens(batch.logits, temperature, [output.draw() for output in active if temperature])
            added = ((output.index, self._add(output, token)) for output, token in zip(active, tokens, strict=True))
            if ended := {index: whole for index, whole in added if whole}:
                receive(ended)
            kept = _gaps_filled([slot for slot, output in enumerate(active) if output.is_open(longest)])
            active = [active[slot] for slot in kept]
            # In MPT, padding takes up positions too. Where rows can move, `append` drops it.
            if active and batch.ids.shape[1] >= self.positions and not reader.is_movable:
                batch = Batch(reader, room, [output.row for output in active])
            elif active:
                batch.keep(kept)
                batch.append([tokens[slot] for slot in kept])

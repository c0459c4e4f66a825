"""Batched decoding that spends nothing on rows that have finished."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from random import Random
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from tqdm import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.core.errors import HfCotError
from hf_cot.evaluation.batch import Batch, Reader, joined
from hf_cot.models.fast.matmul import fast_matmul_if_large
from hf_cot.models.fast.packed_weights import packable_layers, packed_weights
from hf_cot.models.fast.top_tokens import top_tokens
from hf_cot.models.positions import position_limit, rescaled_lengths

# Waiting rows join a batch once it is down to this share of its size. Each time, its cache is copied.
_REFILL_AT = 0.75
# Packing the weights takes as long as it saves on about this many tokens.
_WORTH_PACKING = 400
_IS_STOPPED: ContextVar[Callable[[], bool]] = ContextVar("is_stopped", default=lambda: False)


class Generation(NamedTuple):
    text: str
    cut_off: bool
    """It reached its token limit, or the model's last position, before it ended."""


class Continuation(NamedTuple):
    ids: list[int]
    cut_off: bool
    end_token: int | None
    """The token that ended it, which is not among the ids. None if it was stopped or cut off."""
    text: str | None = None
    """What a server gives in place of the ids."""

    @property
    def tokens(self) -> list[int]:
        """All that the model wrote."""
        return self.ids if self.end_token is None else [*self.ids, self.end_token]


class Sampling(NamedTuple):
    """From the whole distribution, with no top-k or top-p."""

    temperature: float
    seeds: Sequence[str]
    """One for each prompt. Its output is then the same in any batch and on any rank, but for rounding."""


def _sampled(logits: torch.Tensor, temperature: float, draws: list[float]) -> torch.Tensor:
    """For each row, the token at which the cumulative probability passes a uniform draw."""
    logits = logits.float()
    cumulative = ((logits - logits.amax(-1, keepdim=True)) / temperature).softmax(-1).cumsum(-1)
    wanted = (1 - torch.tensor(draws, device=logits.device)[:, None]).clamp(min=1e-30) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, wanted)[:, 0]


def room_for(prompt: list[int], positions: int, limit: int) -> int:
    """How many tokens can follow the prompt. The last one is never read, so it takes no position."""
    return min(limit, positions - len(prompt) + 1)


def generation_bar(rows: int, shown: bool) -> tqdm:
    return tqdm(total=rows, desc="Generating", unit="row", disable=not shown, delay=2, mininterval=2)


def decoded(tokenizer: PreTrainedTokenizerBase, ids: list[int]) -> str:
    return tokenizer.decode(ids, clean_up_tokenization_spaces=False)


@contextmanager
def cut_off_when(is_stopped: Callable[[], bool]) -> Iterator[None]:
    """Once that holds, no further token is written, and every unfinished output comes back as cut off."""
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
        # cuDNN's attention is reported to give wrong greedy output on padded batches (pytorch 193893).
        with (
            torch.no_grad(),
            sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
        ):
            yield
    finally:
        model.train(was_training)  # which also chooses its kernels
        for module, training in modes:
            module.training = training


def end_ids(model: Any, tokenizer: PreTrainedTokenizerBase, end_id: int | None) -> set[int]:
    configured = model.generation_config.eos_token_id
    ends = [tokenizer.eos_token_id, end_id, *(configured if isinstance(configured, list) else [configured])]
    return {end for end in ends if end is not None}


def _next_tokens(logits: torch.Tensor, temperature: float, draws: list[float]) -> list[int]:
    """The top tokens, unless there are `draws`."""
    if logits.amax(-1).isnan().any():
        raise HfCotError("The model's logits are NaN, so it cannot be scored. Use a checkpoint from before that.")
    return (_sampled(logits, temperature, draws) if draws else top_tokens(logits)).tolist()


def _gaps_filled(kept: list[int]) -> list[int]:
    """The same slots, in an order that moves only the last ones, into the gaps that the others left."""
    staying, moving = set(kept), (slot for slot in kept if slot >= len(kept))
    return [slot if slot in staying else next(moving) for slot in range(len(kept))]


class _Output:
    """What is written after one prompt, until an end token, a line after which it has answered, or its limit."""

    def __init__(
        self, prompt: list[int], limit: int, ends: set[int], answers_at: Callable[[list[int]], bool], seed: str
    ) -> None:
        self.prompt, self.limit, self.ends, self.answers_at, self.seed = prompt, limit, ends, answers_at, seed
        self.ids: list[int] = []
        self.ended: Continuation | None = None
        self.stream: Random | None = None  # it is large, so only a row that is being written has one

    @property
    def row(self) -> list[int]:
        return self.prompt + self.ids

    def is_open(self, longest: float) -> bool:
        """Whether it goes on, from a row of at most so many tokens."""
        return self.ended is None and len(self.prompt) + len(self.ids) <= longest

    def draw(self) -> float:
        self.stream = self.stream or Random(self.seed)
        return self.stream.random()

    def add(self, token: int) -> None:
        if token in self.ends:
            self.ended = Continuation(self.ids, False, token)
        else:
            self.ids.append(token)
            if (answered := self.answers_at(self.ids)) or len(self.ids) >= self.limit:
                self.ended = Continuation(self.ids, not answered, None)
        if self.ended:
            self.stream = None


def _write(
    reader: Reader, outputs: list[_Output], longest: float, size: int, sampling: Sampling | None, bar: tqdm
) -> None:
    """Continue each row until it ends, or has more than `longest` tokens."""
    # Longest first: like lengths need little padding, and a lack of memory shows at once.
    unfinished = (output for output in outputs if output.is_open(longest))
    waiting = deque(sorted(unfinished, key=lambda output: (-len(output.row), output.row)))
    active: list[_Output] = []
    batch: Any = None
    positions, is_stopped = position_limit(reader.model), _IS_STOPPED.get()
    while (waiting or active) and not is_stopped():
        if waiting and len(active) <= (size * _REFILL_AT if reader.is_movable else 0):
            joining = [waiting.popleft() for _ in range(min(size - len(active), len(waiting)))]
            batch = batch if active else None
            batch = joined(reader, batch, [output.row for output in joining])
            active += joining
        draws = [output.draw() for output in active] if sampling else []
        tokens = _next_tokens(batch.logits, sampling.temperature if sampling else 0, draws)
        for output, token in zip(active, tokens, strict=True):
            output.add(token)
        bar.update(sum(output.ended is not None for output in active))
        kept = _gaps_filled([slot for slot, output in enumerate(active) if output.is_open(longest)])
        active = [active[slot] for slot in kept]
        if active and batch.ids.shape[1] >= positions:  # in MPT and GPT-Neo, padding takes up positions too
            batch = Batch(reader, [output.row for output in active])
        elif active:
            batch.keep(kept)
            batch.append([tokens[slot] for slot in kept])


def continue_prompts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: list[list[int]],
    limits: list[int],
    batch_size: int,
    has_answered: Callable[[int, str], bool],
    progress: bool = False,
    end_id: int | None = None,
    sampling: Sampling | None = None,
) -> list[Continuation]:
    """Continue each prompt until an EOS or `end_id`, a line after which `has_answered` holds, or its token limit.

    `has_answered` is given the prompt's index and the text so far. Without `sampling`, decoding is greedy.
    """
    ends, positions = end_ids(model, tokenizer, end_id), position_limit(model)
    seeds = sampling.seeds if sampling else [""] * len(prompts)
    ends_line = cache(lambda token: "\n" in tokenizer.decode([token]))

    def answers_at(row: int, ids: list[int]) -> bool:
        return ends_line(ids[-1]) and has_answered(row, decoded(tokenizer, ids))

    outputs = [
        _Output(ids, room_for(ids, positions, limit), ends, partial(answers_at, row), seeds[row])
        for row, (ids, limit) in enumerate(zip(prompts, limits, strict=True))
    ]
    layers = packable_layers(model) if sum(limits) >= _WORTH_PACKING else []
    products = packed_weights(layers) if layers else fast_matmul_if_large(model)
    with _evaluating(model), products, generation_bar(len(prompts), progress) as bar:
        if prompts:
            reader = Reader(model, prompts, tokenizer.pad_token_id)
            for longest in (*rescaled_lengths(model), math.inf):  # a batch has rows from one side of each only
                _write(reader, outputs, longest, batch_size, sampling, bar)
    return [output.ended or Continuation(output.ids, True, None) for output in outputs]


def generate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: list[list[int]],
    limits: list[int],
    batch_size: int,
    has_answered: Callable[[str], bool],
) -> list[Generation]:
    """`continue_prompts` as text, for prompts that all stop by one rule."""
    written = continue_prompts(model, tokenizer, prompts, limits, batch_size, lambda _, text: has_answered(text))
    return [Generation(decoded(tokenizer, each.ids), each.cut_off) for each in written]

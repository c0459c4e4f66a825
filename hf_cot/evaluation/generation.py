"""Batched decoding that spends nothing on rows that have finished."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from random import Random
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from tqdm import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.core.errors import HfCotError
from hf_cot.evaluation.batch import Batch, Reader, joined
from hf_cot.models.fast_matmul import fast_matmul_if_large
from hf_cot.models.packed_weights import packable_layers, packed_weights
from hf_cot.models.positions import position_limit
from hf_cot.models.top_tokens import top_tokens

# Waiting rows join a batch once it is down to this share of its size. Each time, its cache is copied.
_REFILL_AT = 0.75
# Packing the weights takes as long as it saves on about this many tokens.
_WORTH_PACKING = 400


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
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        # cuDNN's attention is reported to give wrong greedy output on padded batches (pytorch 193893).
        with (
            torch.no_grad(),
            sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]),
        ):
            yield
    finally:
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

    def __init__(self, limit: int, ends: set[int], answers_at: Callable[[list[int]], bool]) -> None:
        self.limit, self.ends, self.answers_at = limit, ends, answers_at
        self.ids: list[int] = []
        self.ended: Continuation | None = None

    def goes_on(self, token: int) -> bool:
        if token in self.ends:
            self.ended = Continuation(self.ids, False, token)
            return False
        self.ids.append(token)
        if (answered := self.answers_at(self.ids)) or len(self.ids) >= self.limit:
            self.ended = Continuation(self.ids, not answered, None)
        return self.ended is None


def _write(
    reader: Reader, prompts: list[list[int]], outputs: list[_Output], size: int, sampling: Sampling | None, bar: tqdm
) -> None:
    # Longest first: like lengths need little padding, and a lack of memory shows at once.
    waiting = deque(sorted(range(len(prompts)), key=lambda row: (-len(prompts[row]), prompts[row])))
    active: list[int] = []
    streams: dict[int, Random] = {}
    batch: Any = None
    positions = position_limit(reader.model)
    while waiting or active:
        if waiting and len(active) <= (size * _REFILL_AT if reader.is_movable else 0):
            rows = [waiting.popleft() for _ in range(min(size - len(active), len(waiting)))]
            streams |= {row: Random(sampling.seeds[row]) for row in rows} if sampling else {}
            batch = batch if active else None
            batch = joined(reader, batch, [prompts[row] for row in rows])
            active += rows
        draws = [streams[row].random() for row in active] if sampling else []
        tokens = _next_tokens(batch.logits, sampling.temperature if sampling else 0, draws)
        kept = _gaps_filled([slot for slot, row in enumerate(active) if outputs[row].goes_on(tokens[slot])])
        bar.update(len(active) - len(kept))
        active = [active[slot] for slot in kept]
        streams = {row: streams[row] for row in active} if sampling else {}
        if active and batch.ids.shape[1] >= positions:  # in MPT and GPT-Neo, padding takes up positions too
            batch = Batch(reader, [prompts[row] + outputs[row].ids for row in active])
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
    ends_line = cache(lambda token: "\n" in tokenizer.decode([token]))

    def answers_at(row: int, ids: list[int]) -> bool:
        return ends_line(ids[-1]) and has_answered(row, decoded(tokenizer, ids))

    outputs = [
        _Output(room_for(ids, positions, limit), ends, partial(answers_at, row))
        for row, (ids, limit) in enumerate(zip(prompts, limits, strict=True))
    ]
    layers = packable_layers(model) if sum(limits) >= _WORTH_PACKING else []
    products = packed_weights(layers) if layers else fast_matmul_if_large(model)
    with _evaluating(model), products, generation_bar(len(prompts), progress) as bar:
        if prompts:
            _write(Reader(model, prompts, tokenizer.pad_token_id), prompts, outputs, batch_size, sampling, bar)
    return [output.ended for output in outputs if output.ended]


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

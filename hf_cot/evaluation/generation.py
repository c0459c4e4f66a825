"""Batched decoding that spends nothing on rows that have finished."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from tqdm import tqdm
from transformers import Cache, PreTrainedModel, PreTrainedTokenizerBase

from hf_cot.core.errors import HfCotError
from hf_cot.models.fast_matmul import fast_matmul_if_large
from hf_cot.models.positions import position_limit, positions_after_padding
from hf_cot.models.runner import causal_model


class Generation(NamedTuple):
    text: str
    cut_off: bool
    """It reached its token limit, or the model's last position, before it ended."""


class Continuation(NamedTuple):
    ids: list[int]
    cut_off: bool
    end_token: int | None
    """The token that ended it, which is not among the ids. None if it was stopped or cut off."""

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


def _end_ids(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> set[int]:
    configured = model.generation_config.eos_token_id
    return {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])}


class _Batch:
    """Left-padded rows that grow a token at a time."""

    def __init__(self, model: PreTrainedModel, prompts: list[list[int]], pad_id: int) -> None:
        self.model, width = model, max(map(len, prompts))
        base = causal_model(model)
        self.prepare = base.prepare_inputs_for_generation
        self.accepted = inspect.signature(type(base).forward).parameters
        self.cache_name = "cache" if "cache" in self.accepted else "past_key_values"
        self.ids = torch.tensor([[pad_id] * (width - len(ids)) + ids for ids in prompts], device=model.device)
        starts = torch.tensor([width - len(ids) for ids in prompts], device=model.device)
        self.mask = (torch.arange(width, device=model.device) >= starts[:, None]).long()
        self.cache: Any = None

    def next_tokens(self, temperature: float, draws: list[float]) -> list[int]:
        """The top tokens, unless there are `draws`."""
        optional = {
            "position_ids": positions_after_padding(self.mask),
            "logits_to_keep": 1,
            "use_cache": True,
            self.cache_name: self.cache,
        }
        options = {name: value for name, value in optional.items() if name in self.accepted}
        first = self.cache is None
        # Each architecture says here what it needs at a step, as it does for `generate`.
        inputs = self.prepare(
            self.ids,
            attention_mask=self.mask,
            is_first_iteration=first,
            next_sequence_length=None if first else 1,
            **options,
        )
        output = self.model(**inputs)
        # A model with another kind of state reads the whole row each time.
        self.cache = output[self.cache_name] if isinstance(output.get(self.cache_name), Cache) else None
        best, tokens = output.logits[:, -1].max(dim=-1)
        if best.isnan().any():
            raise HfCotError("The model's logits are NaN, so it cannot be scored. Use a checkpoint from before that.")
        if draws:
            tokens = _sampled(output.logits[:, -1], temperature, draws)
        self.ids = torch.cat([self.ids, tokens[:, None]], dim=1)
        self.mask = torch.cat([self.mask, torch.ones_like(tokens)[:, None]], dim=1)
        return tokens.tolist()

    def keep(self, rows: list[int]) -> None:
        index = torch.tensor(rows, device=self.ids.device)
        self.ids, self.mask = self.ids[index], self.mask[index]
        if self.cache is not None:
            self.cache.reorder_cache(index)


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
    end_ids, positions = _end_ids(model, tokenizer) | {end_id}, position_limit(model)
    limits = [room_for(ids, positions, limit) for ids, limit in zip(prompts, limits, strict=True)]
    written: list[list[int]] = [[] for _ in prompts]
    cut_off = [False] * len(prompts)
    end_tokens: list[int | None] = [None] * len(prompts)
    ends_line: dict[int, bool] = {}

    def goes_on(row: int, token: int) -> bool:
        if token in end_ids:
            end_tokens[row] = token
            return False
        written[row].append(token)
        if token not in ends_line:
            ends_line[token] = "\n" in tokenizer.decode([token])
        if ends_line[token] and has_answered(row, decoded(tokenizer, written[row])):
            return False
        cut_off[row] = len(written[row]) >= limits[row]
        return not cut_off[row]

    # Longest first: like lengths need little padding, and a lack of memory shows at once.
    order = sorted(range(len(prompts)), key=lambda row: -len(prompts[row]))
    bar = tqdm(total=len(order), desc="Generating", unit="row", disable=not progress, delay=2, mininterval=2)
    with _evaluating(model), fast_matmul_if_large(model), bar:
        for start in range(0, len(order), batch_size):
            active = order[start : start + batch_size]
            batch = _Batch(model, [prompts[row] for row in active], tokenizer.pad_token_id)
            streams = {row: Random(sampling.seeds[row]) for row in active} if sampling else {}
            while active:
                draws = [streams[row].random() for row in active] if sampling else []
                tokens = batch.next_tokens(sampling.temperature if sampling else 0, draws)
                kept = [slot for slot, row in enumerate(active) if goes_on(row, tokens[slot])]
                bar.update(len(active) - len(kept))
                if 0 < len(kept) < len(active):
                    batch.keep(kept)
                active = [active[slot] for slot in kept]
                if active and batch.ids.shape[1] > positions:  # in MPT and GPT-Neo, padding takes up positions too
                    batch = _Batch(model, [prompts[row] + written[row] for row in active], tokenizer.pad_token_id)
    return [Continuation(*each) for each in zip(written, cut_off, end_tokens, strict=True)]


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

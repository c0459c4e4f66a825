"""A model's doubt of the tokens of a passage: the log odds of its likeliest other token against the written one."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any, NamedTuple

import torch

from hf_cot.analysis.audit.passages import Passage
from hf_cot.core.errors import require
from hf_cot.interp.structure import vocabulary_size
from hf_cot.interp.tokens import BATCH_TOKENS, batches
from hf_cot.interp.tracer import Tracer
from hf_cot.models.encoding import encode_spans
from hf_cot.models.fast.matmul import fast_matmul
from hf_cot.models.long.attention import long_attention
from hf_cot.models.positions import position_limit
from hf_cot.models.runner import as_asked

_LOGITS_AT_ONCE = 1 << 22


class Doubt(NamedTuple):
    """That of one step, or of the answer."""

    number: int
    suspicion: float
    rival: int
    """The token that the model prefers where it doubts most."""


class _Encoded(NamedTuple):
    ids: list[int]
    """Up to the last token that is judged."""
    places: list[int]
    numbers: list[int]
    """Where each judged token is, and the number of its step."""


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Tokenizing makes millions of small objects, and collecting garbage meanwhile would double its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Reader:
    def __init__(self, model: Any, tokenizer: Any, style: str, close_thinking: bool, averages: bool) -> None:
        """A step has the doubt of its worst token or, where it `averages`, the mean of all."""
        self.model, self.tokenizer, self.style, self.close_thinking = model, tokenizer, style, close_thinking
        self.combine: Callable[[list[float]], float] = fmean if averages else max
        self.tracer, self.limit = Tracer(model), position_limit(model)

    @_without_collecting()
    def _encoded(self, passages: list[Passage]) -> list[_Encoded]:
        prompts, completions, _, thoughts = map(list, zip(*passages, strict=True))
        rows = encode_spans(self.tokenizer, prompts, completions, self.style, self.close_thinking, thoughts)
        asked, found = as_asked(self.model, [given for given, _, _ in rows]), []
        for passage, given, (_, written, offsets) in zip(passages, asked, rows, strict=True):
            judged = [
                (len(given) + at, number)
                for at, (first, last) in enumerate(offsets)
                for number, spans in passage.parts.items()
                if any(start < last and first < end for start, end in spans)
            ]
            places, numbers = [place for place, _ in judged], [number for _, number in judged]
            found.append(_Encoded((given + written)[: max(places, default=-1) + 1], places, numbers))
        return found

    def _log_odds(self, ids: torch.Tensor, rows: list[int], places: list[int]) -> list[tuple[float, int]]:
        """With the rival token, for some cells of a batch. The head runs on no others, and on a few at a time."""
        before = torch.tensor(places) - 1
        states, written = self.tracer.final_states(ids[:, :-1])[rows, before], ids[rows, places]
        size = max(1, _LOGITS_AT_ONCE // vocabulary_size(self.model))
        found: list[tuple[float, int]] = []
        for some, tokens in zip(states.split(size), written.split(size), strict=True):
            logits = self.tracer.logits(some).float()
            own = logits.gather(1, column := tokens[:, None].to(logits.device))[:, 0]
            best, rivals = logits.scatter(1, column, -torch.inf).max(1)
            require((best - own).isfinite().all(), "The model gives NaN or infinite logits. Use another model.")
            found += zip((best - own).tolist(), rivals.tolist(), strict=True)
        return found

    def _doubts(self, numbers: list[int], odds: list[tuple[float, int]]) -> list[Doubt]:
        by_step = defaultdict(list)
        for number, token in zip(numbers, odds, strict=True):
            by_step[number].append(token)
        return [
            Doubt(number, self.combine([value for value, _ in tokens]), max(tokens)[1])
            for number, tokens in sorted(by_step.items())
        ]

    @torch.no_grad()
    def read(self, passages: list[Passage], advance: Callable[[float], Any]) -> list[list[Doubt]]:
        """A passage that is too long for the model has no doubts. `advance` is told what share of them is done."""
        encoded = self._encoded(passages) if passages else []
        fitting = [index for index, each in enumerate(encoded) if 1 < len(each.ids) <= self.limit + 1]
        doubts: list[list[Doubt]] = [[] for _ in passages]
        for indices, ids in batches([encoded[index].ids for index in fitting], BATCH_TOKENS):
            batch = [encoded[fitting[index]] for index in indices]
            rows = [row for row, each in enumerate(batch) for _ in each.places]
            with fast_matmul(), long_attention():
                odds = iter(self._log_odds(ids, rows, [place for each in batch for place in each.places]))
            for index, each in zip(indices, batch, strict=True):
                doubts[fitting[index]] = self._doubts(each.numbers, [next(odds) for _ in each.places])
            advance(len(batch) / len(fitting))
        return doubts

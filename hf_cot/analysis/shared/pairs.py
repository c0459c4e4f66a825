"""Inputs and donors on which a model writes different tokens, for a logit difference between the two."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from hf_cot.analysis.shared.subtasks import BATCH_TOKENS
from hf_cot.interp.lens import next_tokens
from hf_cot.interp.tokens import EncodedPrompts
from hf_cot.interp.tracer import Tracer
from hf_cot.tasks.shared.subtasks import Subtask, flatten

Ids = list[int]


class Pair(NamedTuple):
    row: Ids
    donor: Ids
    target: int
    rival: int
    """What the model writes on the donor."""


def as_prompts(pairs: list[Pair]) -> EncodedPrompts:
    rows, donors, targets, rivals = zip(*pairs, strict=True)
    return EncodedPrompts(rows, targets, rivals, donors)


def differing_pairs(tracer: Tracer, tried: Iterable[tuple[Ids, list[Ids], Ids]]) -> list[Pair]:
    """For each input with its donors and its target's tokens, the first donor on which the model writes another token.

    Both then run up to that token. An input with no such donor is left out.
    """
    candidates = [
        [(row + target[:at], donor + target[:at], target[at]) for donor in donors for at in range(len(target))]
        for row, donors, target in tried
    ]
    inputs = [donor for each in candidates for _, donor, _ in each]
    written = iter(next_tokens(tracer, inputs, batch_tokens=BATCH_TOKENS) if inputs else ())
    pairs = [[Pair(*candidate, next(written)) for candidate in each] for each in candidates]
    return [found[0] for each in pairs if (found := [pair for pair in each if pair.rival != pair.target])]


def deciding_tokens(subtask: Subtask, examples: list[Any]) -> list[tuple[Ids, int]]:
    """Each input and the token to write next, past those that all the targets start with, such as a space."""
    targets = list(map(subtask.target, examples))
    shared = next((at for at, column in enumerate(zip(*targets, strict=False)) if len(set(column)) > 1), 0)
    return [
        (flatten(subtask.pieces(each)) + own[:shared], own[shared]) for each, own in zip(examples, targets, strict=True)
    ]

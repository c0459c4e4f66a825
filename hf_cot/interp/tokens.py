"""From a user's prompts and targets to token ids, and from ids to batches of one length."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor

from hf_cot.core.errors import HfCotError, require
from hf_cot.interp.structure import vocabulary_size
from hf_cot.models.positions import position_limit
from hf_cot.models.token_text import token_text

BATCH_TOKENS = 1024

Texts = str | Sequence[str]
Ids = Sequence[Sequence[int]]


def as_texts(texts: Texts, kind: str, count: int | None = None) -> list[str]:
    """A list of strings, one for each of `count` prompts. A lone string is a list of one."""
    found = [texts] if isinstance(texts, str) else list(texts)
    require(found, f"There are no {kind}s. Give at least one.")
    require(all(isinstance(text, str) for text in found), f"Every {kind} must be a string.")
    require(count in (None, len(found)), f"Got {len(found)} {kind}s for {count} prompts. Give one for each prompt.")
    return found


def encode(tokenizer: Any, texts: Sequence[str], kind: str = "prompt") -> list[list[int]]:
    """Each text as the model would see it before generating: with the tokenizer's BOS, once, and no closing EOS."""
    for index, text in enumerate(texts):
        _refuse_unknown(tokenizer, text, f"{kind} {index}")
    return [_encode(tokenizer, text) for text in texts]


def first_tokens(tokenizer: Any, prompts: Sequence[str], targets: Sequence[str]) -> list[int]:
    """The token that follows each prompt when its target is written after it. Warns if that hides the target."""
    found = []
    for index, (prompt, target) in enumerate(zip(prompts, targets, strict=True)):
        _refuse_unknown(tokenizer, target, f"target {index}")
        before, joined = _encode(tokenizer, prompt), _encode(tokenizer, prompt + target)
        require(
            joined[: len(before)] == before,
            f"Target {index} ({target!r}) merges with the end of its prompt (...{prompt[-20:]!r}) into other tokens. "
            "End the prompt with a whole word, and start the target with the space between them.",
        )
        require(len(joined) > len(before), f"Target {index} ({target!r}) has no tokens. Give the text that follows.")
        found.append(joined[len(before)])

    by_token = defaultdict(set)
    for token, target in zip(found, targets, strict=True):
        by_token[token].add(target.strip())
    for token, texts in by_token.items():
        text, examples = token_text(tokenizer, token), sorted(texts)[:3]
        if len(texts) > 1:
            message = f"The targets {examples} share their first token, {text!r}, so scores cannot tell them apart."
            warnings.warn(message, stacklevel=3)
        elif not text.strip() and any(texts):
            message = f"The target {examples[0]!r} starts with the blank token {text!r}, and only that is scored."
            warnings.warn(f"{message} Move the blank to the end of the prompt.", stacklevel=3)
    return found


def rival_tokens(
    tokenizer: Any, prompts: Sequence[str], targets: Sequence[int], against: Texts | None
) -> list[int] | None:
    """For a logit difference, the first token of what each target is set against."""
    if against is None:
        return None
    rivals = first_tokens(tokenizer, prompts, as_texts(against, "rival", len(prompts)))
    for index, (target, rival) in enumerate(zip(targets, rivals, strict=True)):
        require(
            target != rival,
            f"Target {index} and its rival both start with {token_text(tokenizer, target)!r}, so their logit "
            "difference is always 0. Move what they share to the end of the prompt.",
        )
    return rivals


def check_ids(model: Any, rows: Ids, kind: str = "prompt") -> None:
    """Refuse rows that the model cannot read."""
    limit, vocabulary = position_limit(model), vocabulary_size(model)
    require(len(rows), f"There are no {kind}s. Give at least one.")
    for index, row in enumerate(rows):
        name = f"{kind.capitalize()} {index}"
        require(len(row), f"{name} has no tokens. Give it some text.")
        require(
            len(row) <= limit,
            f"{name} has {len(row)} tokens, and the model reads at most {limit}. Shorten it.",
        )
        require(
            min(row) >= 0 and max(row) < vocabulary,
            f"{name} has a token id outside the model's {vocabulary} embeddings. Use the model's own tokenizer.",
        )


def batches(rows: Ids, batch_tokens: int) -> Iterator[tuple[list[int], Tensor]]:
    """The indices and ids of rows of one length, at most `batch_tokens` tokens (or one row) at a time."""
    require(batch_tokens > 0, f"batch_tokens is {batch_tokens}. Make it at least 1.")
    by_length = defaultdict(list)
    for index, row in enumerate(rows):
        by_length[len(row)].append(index)
    for length, indices in by_length.items():
        size = max(1, batch_tokens // length)
        for start in range(0, len(indices), size):
            chosen = indices[start : start + size]
            yield chosen, stack_rows(rows, chosen)


def stack_rows(rows: Ids, indices: Sequence[int]) -> Tensor:
    return torch.stack([torch.as_tensor(rows[index], dtype=torch.long, device="cpu") for index in indices])


def _encode(tokenizer: Any, text: str) -> list[int]:
    own = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    if not own:
        return []
    full = tokenizer(text, verbose=False)["input_ids"]
    opening = next((full[:start] for start in range(len(full)) if full[start : start + len(own)] == own), None)
    if opening is None:
        raise HfCotError(f"The tokenizer changes {shorten(text, 40)!r} when it adds special tokens. Use another.")
    return own if own[: len(opening)] == opening else opening + own


def _refuse_unknown(tokenizer: Any, text: str, name: str) -> None:
    def is_unknown(part: str) -> bool:
        ids = tokenizer(part, add_special_tokens=False, verbose=False)["input_ids"]
        return ids.count(tokenizer.unk_token_id) > part.count(tokenizer.unk_token)  # GPT-2's is also its EOS

    if tokenizer.unk_token_id is not None and is_unknown(text):
        symbol = next(filter(is_unknown, text.split()), text)
        raise HfCotError(
            f"The tokenizer does not know the symbol {symbol!r} in {name}. "
            "Use symbols that the model was trained on, with spaces between them."
        )

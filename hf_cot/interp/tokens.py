"""From a user's prompts and targets to token ids, and from ids to batches of one length."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import add
from textwrap import shorten
from typing import Any, Self

import torch
from torch import Tensor

from hf_cot.core.errors import HfCotError, require
from hf_cot.interp.structure import vocabulary_size
from hf_cot.models.positions import position_limit
from hf_cot.models.runner import as_asked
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


def as_rows(model: Any, tokenizer: Any, texts: Texts, kind: str, count: int | None = None) -> list[list[int]]:
    """A user's texts as the model is given them, with any tokens that its method adds."""
    return as_asked(model, encode(tokenizer, as_texts(texts, kind, count), kind))


def _continuations(tokenizer: Any, prompts: Sequence[str], targets: Sequence[str]) -> list[list[int]]:
    """The tokens of each target when it is written after its prompt, up to the first that is not blank."""
    found = []
    for index, (prompt, target) in enumerate(zip(prompts, targets, strict=True)):
        _refuse_unknown(tokenizer, target, f"target {index}")
        before, joined = _encode(tokenizer, prompt), _encode(tokenizer, prompt + target)
        require(
            joined[: len(before)] == before,
            f"Target {index} ({target!r}) merges with the end of its prompt (...{prompt[-20:]!r}) into other tokens. "
            "End the prompt with a whole word, and start the target with the space between them.",
        )
        own = joined[len(before) :]
        require(own, f"Target {index} ({target!r}) has no tokens. Give the text that follows.")
        found.append(own[: 1 + next((at for at, token in enumerate(own) if token_text(tokenizer, token).strip()), 0)])
    return found


def _warn_of_shared_tokens(tokenizer: Any, tokens: Sequence[int], targets: Sequence[str]) -> None:
    by_token = defaultdict(set)
    for token, target in zip(tokens, targets, strict=True):
        by_token[token].add(target.strip())
    for token, texts in by_token.items():
        if len(texts) > 1:
            text, examples = token_text(tokenizer, token), sorted(texts)[:3]
            message = f"The targets {examples} share their first token, {text!r}, so scores cannot tell them apart."
            warnings.warn(message, stacklevel=4)


@dataclass(frozen=True)
class EncodedPrompts:
    """Prompts as token ids, with what is scored after each and what is patched into it."""

    rows: Ids
    """What the model has read when it writes the scored token."""
    targets: Sequence[int]
    rivals: Sequence[int] | None = None
    donors: Ids = ()
    blanks: Ids = ()
    """The blank tokens that a target starts with, as " 5" does in some tokenizers. They end its row."""

    @property
    def width(self) -> int:
        return max(map(len, self.rows))

    def wanted(self, indices: Sequence[int]) -> list[Tensor]:
        """The targets of some rows and, if there are any, their rivals, as `Tracer.score` takes them."""
        return [torch.tensor([tokens[index] for index in indices]) for tokens in (self.targets, self.rivals) if tokens]

    def swapped(self) -> Self:
        """The donors are run, with the prompts' states."""
        return replace(self, rows=self.donors, donors=self.rows)


def _scored(tokenizer: Any, prompts: list[str], texts: Texts, kind: str) -> tuple[list[list[int]], list[int]]:
    """The blank tokens that each text starts with, and the token after them."""
    texts = as_texts(texts, kind, len(prompts))
    found = _continuations(tokenizer, prompts, texts)
    _warn_of_shared_tokens(tokenizer, [tokens[-1] for tokens in found], texts)
    return [tokens[:-1] for tokens in found], [tokens[-1] for tokens in found]


def with_targets(
    model: Any,
    tokenizer: Any,
    prompts: Texts,
    targets: Texts | Callable[[Ids], list[int]],
    against: Texts | None = None,
    donors: Texts | None = None,
) -> EncodedPrompts:
    """`targets` are texts, or a function that gives a token for each row."""
    prompts = as_texts(prompts, "prompt")
    rows, rivals = as_rows(model, tokenizer, prompts, "prompt"), None
    blanks: list[list[int]] = [[] for _ in rows]
    blanks, tokens = (blanks, targets(rows)) if callable(targets) else _scored(tokenizer, prompts, targets, "target")
    if any(blanks):
        warnings.warn("A blank token that starts a target joins its prompt, and the next is scored.", stacklevel=3)
    if against is not None:
        rival_blanks, rivals = _scored(tokenizer, prompts, against, "rival")
        for index, (target, rival) in enumerate(zip(tokens, rivals, strict=True)):
            require(
                blanks[index] == rival_blanks[index],
                f"Target {index} and its rival differ in the blank tokens that they start with, so they are not "
                "written at one position. Choose a rival of the target's kind, such as a number for a number.",
            )
            require(
                target != rival,
                f"Target {index} and its rival both start with {token_text(tokenizer, target)!r}, so their logit "
                "difference is always 0. Move what they share to the end of the prompt.",
            )
    donor_rows = [] if donors is None else list(map(add, as_rows(model, tokenizer, donors, "donor", len(rows)), blanks))
    return EncodedPrompts(list(map(add, rows, blanks)), tokens, rivals, donor_rows, blanks)


def check_pairs(model: Any, rows: Ids, donors: Ids) -> None:
    check_ids(model, rows)
    check_ids(model, donors, "donor")
    require(len(donors) == len(rows), f"Got {len(donors)} donors for {len(rows)} prompts. Give one for each prompt.")
    for index, (row, donor) in enumerate(zip(rows, donors, strict=True)):
        require(
            len(donor) == len(row),
            f"Donor {index} has {len(donor)} tokens and its prompt has {len(row)}, so their positions do not match. "
            "Choose a donor with as many tokens as its prompt.",
        )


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

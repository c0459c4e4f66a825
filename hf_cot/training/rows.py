"""The training rows that a run keeps: those that fit its model, and hold no token that its method adds."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.data.chains import ChainDataset, before_noise, row_batches, with_steps
from hf_cot.plugins.task import Chain, Reasoning, Task
from hf_cot.training.examples import Example, Examples


class RowLimit(NamedTuple):
    """The most tokens that a training row may have."""

    tokens: float = math.inf
    is_max_length: bool = False
    """Whether `--max_length` sets it, and not the model's positions."""

    same_rows: bool = False
    """Whether a row is also left out where another arm's would be too long: with whole chains, none, or no noise."""


def _count_left_out(total: int, kept: int, longest: int, limit: RowLimit) -> None:
    cause = "--max_length" if limit.is_max_length else "the model's positions"
    arms = " with CoT or without" if limit.same_rows else ""
    fault = f"training rows are longer than {limit.tokens:,} tokens ({cause}){arms}"
    fix = "Raise --max_length." if limit.is_max_length else "Name a model with more positions."
    fix = f"The longest has {longest:,} tokens. {fix}"
    only_own = " With --same_rows false, a run keeps all that fit it." if limit.same_rows else ""
    require(kept, f"All {total:,} {fault}. {fix}{only_own}")
    notify(f"{total - kept:,} of {total:,} {fault}: left out. {fix}{only_own}")


def with_clean_rows(data: ChainDataset) -> ChainDataset:
    """For `--clean_rows_only`, the dataset without the training rows that noise changed."""
    train = data.splits["train"]
    clean = train.filter(train["clean_answer"].is_null())
    require(len(clean) < len(train), "--clean_rows_only has no effect, since noise changed no row. Leave it out.")
    require(
        len(with_steps(clean.select(["steps"]))),
        "Noise changed every chain, so --clean_rows_only leaves none to train on. Lower the noise ratio.",
    )
    notify(f"{len(train) - len(clean):,} of {len(train):,} training rows were changed by noise: left out.")
    return replace(data, splits=data.splits | {"train": clean})


def fitting_rows(
    data: ChainDataset,
    encode: Callable[[Task, list[Chain], Reasoning], list[Example]],
    reasoning: Reasoning,
    limit: RowLimit,
) -> tuple[pa.Table, Examples]:
    """Its training rows, as rows and as examples. A longer one is left out, since cutting would lose its answer."""
    train, parts, fits, longest = data.splits["train"], [], [], 0
    for rows in row_batches(train):
        arms = [encode(data.training_task, list(rows), reasoning)]
        if limit.same_rows:
            clean: list[Chain] = [before_noise(row) for row in rows]
            own = reasoning if clean == rows and data.form.is_plain else None
            arms += [encode(data.plain_task, clean, arm) for arm in get_args(Reasoning) if arm != own]
        lengths = [[len(prompt) + len(completion) for prompt, completion, _ in arm] for arm in arms]
        longest = max(longest, *map(max, lengths))
        fits.append(np.max(lengths, axis=0) <= limit.tokens)
        parts.append(Examples.of([arms[0][index] for index in np.flatnonzero(fits[-1]).tolist()]))
    examples = Examples.joined(parts)
    if len(examples) == len(train):
        return train, examples
    _count_left_out(len(train), len(examples), longest, limit)
    return train.filter(np.concatenate(fits)), examples

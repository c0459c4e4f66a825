"""A run's rows and tokens as analyses take them, and what its model makes of them."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset, before_noise
from hf_cot.data.groups import rows_by_size
from hf_cot.evaluation.run import Run
from hf_cot.models.runner import as_asked, runner_of
from hf_cot.plugins.task import HOP
from hf_cot.plugins.task_protocols import WalksGraph
from hf_cot.store.split_names import as_named
from hf_cot.tasks.shared.graph_tokens import GraphTokens

_LOGITS_AT_ONCE = 1 << 22
_ENOUGH_ROWS = 50
_Item = TypeVar("_Item")


def _by_size(data: ChainDataset, split: str) -> dict[str, list[Any]]:
    rows = list(map(before_noise, data.scored_rows(split).to_pylist()))
    sizes = rows_by_size(data.task, rows)
    return {f"{split}_{name}": [rows[index] for index in members] for name, members, _ in sizes}


def rows_by_length(data: ChainDataset, names: Sequence[str]) -> dict[str, list[Any]]:
    """Before noise. By split or, where one mixes sizes, by those too, under the names that evaluation uses.

    Such a name may also be given, for that size alone.
    """
    groups: dict[str, list[Any]] = {}
    for name in names:
        split = name if name in data.splits else name.rpartition("_")[0]
        require(split in data.splits, f"The dataset has no split {name!r}. Choose from {', '.join(data.splits)}.")
        sizes = _by_size(data, split)
        if name == split:
            groups |= sizes if len(sizes) > 1 else {split: next(iter(sizes.values()))}
        else:
            require(name in sizes, f"The dataset has no split {name!r}. Choose from {split}, {', '.join(sizes)}.")
            groups[name] = sizes[name]
    return groups


def spread_out(items: Sequence[_Item], most: int | None) -> list[_Item]:
    """At most so many, from all over."""
    count = min(len(items), most or len(items))
    return [items[at * len(items) // count] for at in range(count)]


def tested_rows(data: ChainDataset, names: Sequence[str], most: int) -> dict[str, list[Any]]:
    """So many rows of each split that is named, or else of each test."""
    splits = data.evaluation_splits
    names = names or [name for name in splits if name.startswith("test")] or list(splits)
    groups = {name: [row for rows in rows_by_length(data, [name]).values() for row in rows] for name in names}
    return {name: spread_out(rows, most) for name, rows in groups.items()}


def _one_size(data: ChainDataset, split: str) -> str:
    """For a split of several sizes, its smallest with two steps and enough rows, or else its most numerous."""
    sizes = _by_size(data, split)
    fit = (name for name, rows in sizes.items() if len(rows[0]["steps"]) > 1 and len(rows) >= _ENOUGH_ROWS)
    return next(fit, max(sizes, key=lambda name: len(sizes[name]))) if len(sizes) > 1 else split


def usual_splits(data: ChainDataset, wanted: Sequence[str] = ("test_id", "test_ood")) -> list[str]:
    """Those of `wanted` that a dataset with OOD tests has, and else all its tests.

    Hop counts are few. Of the sizes in another unit, one is taken: a larger one takes much longer.
    """
    if as_named("test_ood", data.splits) in data.splits:
        splits = [name for each in wanted if (name := as_named(each, data.splits)) in data.splits]
    else:
        trained = "train_sample" if "train_sample" in data.splits else "train"
        others = ("train", "train_sample")
        splits = [name for name in data.splits if name not in others or (name == trained and "train_sample" in wanted)]
    return splits if data.task.size_unit == HOP else [_one_size(data, split) for split in splits]


def is_cot(run: Run) -> bool:
    return run.record.writes == "cot"


def graph_tokens(run: Run) -> GraphTokens:
    task = cast(WalksGraph, run.chains.task)  # each analysis's `check` has seen to that
    return task.graph_tokens(run.chains, run.tokenizer, run.record.writes, run.settings["chain_style"])


@torch.no_grad()
def log_probabilities(run: Run, rows: Tensor, last: int) -> Tensor:
    """(rows, last, vocabulary): the next token after each of the `last` final positions.

    The rows have one length. What the run's method adds to a prompt goes in before the last `last - 1` tokens.
    """
    if runner_of(run.model):
        end = rows.shape[1] - last + 1
        rows = torch.cat([torch.tensor(as_asked(run.model, rows[:, :end].tolist())), rows[:, end:]], dim=1)
    size = max(1, min(1024, _LOGITS_AT_ONCE // (rows.shape[1] * len(run.tokenizer))))
    parts = (run.model(part.to(run.model.device), use_cache=False).logits[:, -last:] for part in rows.split(size))
    return torch.cat([logits.float().log_softmax(-1).cpu() for logits in parts])

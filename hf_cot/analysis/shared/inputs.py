"""A run's rows and tokens as analyses take them, and what its model makes of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset, before_noise
from hf_cot.evaluation.run import Run
from hf_cot.tasks.shared.graph_tokens import GraphTokens

_LOGITS_AT_ONCE = 1 << 22


def rows_by_length(data: ChainDataset, splits: Sequence[str]) -> dict[str, list[Any]]:
    """Before noise. By split or, where one mixes hop counts, by those too, under the names that evaluation uses."""
    groups = {}
    for split in splits:
        require(split in data.splits, f"The dataset has no split {split!r}. Choose from {', '.join(data.splits)}.")
        rows = list(map(before_noise, data.splits[split].to_pylist()))
        counts = sorted({len(row["steps"]) for row in rows})
        for count in counts:
            name = split if len(counts) == 1 else f"{split}_{count + 1}hop"
            groups[name] = [row for row in rows if len(row["steps"]) == count]
    return groups


def is_cot(run: Run) -> bool:
    return run.settings["reasoning"] == "cot"


def graph_tokens(run: Run) -> GraphTokens:
    """None unless its task walks a graph."""
    return run.chains.task.graph_tokens(
        run.chains, run.tokenizer, run.settings["reasoning"], run.settings["chain_style"]
    )


@torch.no_grad()
def log_probabilities(run: Run, rows: Tensor, last: int) -> Tensor:
    """(rows, last, vocabulary): the next token after each of the `last` final positions."""
    size = max(1, min(1024, _LOGITS_AT_ONCE // (rows.shape[1] * len(run.tokenizer))))
    parts = (run.model(part.to(run.model.device), use_cache=False).logits[:, -last:] for part in rows.split(size))
    return torch.cat([logits.float().log_softmax(-1).cpu() for logits in parts])

"""Patching and ablating single attention heads. Layers count from 0 here, as in the name 9.9."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from hf_cot.core.errors import require
from hf_cot.figures.panels import Panel, colour_limit, draw_panels, panels_size
from hf_cot.figures.results import axes_for
from hf_cot.interp.layer_grid import TargetGrid
from hf_cot.interp.structure import unsupported
from hf_cot.interp.tokens import (
    BATCH_TOKENS,
    EncodedPrompts,
    Ids,
    Texts,
    as_rows,
    batches,
    check_ids,
    check_pairs,
    stack_rows,
    with_targets,
)
from hf_cot.interp.tracer import Patch, Tracer
from hf_cot.plugins.settings import suggests_keywords

# By layer from 1, what all its heads are to give: (rows or 1, positions, width).
Outputs = dict[int, Tensor]


class HeadGrid(TargetGrid):
    """The target at the last position, by the head that was changed: (prompts, layers, heads).

    A layer that has no attention is NaN, and -1 in ranks and ids.
    """

    def rows(self) -> list[dict[str, Any]]:
        return [
            dict(zip(("prompt", "layer", "head"), cell, strict=True))
            | {name: getattr(self, name)[tuple(cell)] for name in self.measures}
            for cell in np.argwhere(self.rank >= 0).tolist()
        ]

    def plot(self, ax: Axes | None = None) -> Figure:
        """The mean change in the logit difference if there are rivals, or else in the log-probability."""
        name = "logit_diff" if self.prompts.rivals else "logprob"
        words = "logit difference" if self.prompts.rivals else "log-probability (nats)"
        change = (getattr(self, name) - getattr(self, f"baseline_{name}")[:, None, None]).mean(0)
        layers, heads = ([str(index) for index in range(size)] for size in change.shape)
        grid = [[Panel(f"One head changed (prompts: {len(self.rank):,})", change, heads, layers)]]
        figure, ax = axes_for(ax, panels_size(grid))
        draw_panels(ax, grid, "head", f"change in {words}", colour_limit(change), signed=True)
        return figure


def head_count(tracer: Tracer) -> int:
    layers = tracer.layers_of("heads")
    if not layers:
        raise unsupported(tracer.model, "it has no attention heads", "Use patch_grid.")
    return tracer.structure.attention_of(layers[0]).heads


def _head_grid(
    tracer: Tracer, prompts: EncodedPrompts, outputs_for: Callable[[list[int]], Outputs], batch_tokens: int
) -> HeadGrid:
    """One head at a time gives what `outputs_for` has for those rows."""
    heads = head_count(tracer)
    grid = HeadGrid.blank(prompts, tracer.layers, heads)
    for indices, ids in batches(prompts.rows, batch_tokens):
        trace, outputs, (count, length) = tracer.trace(ids, ["heads"], reusable=True), outputs_for(indices), ids.shape
        finals = [trace.states["residual", tracer.layers][:, -1]]
        cells = torch.cartesian_prod(torch.arange(count), torch.arange(heads))
        for layer, given in outputs.items():
            own = trace.states["heads", layer]
            given, head_of = given.to(own).expand_as(own), torch.arange(own.shape[-1]) // (own.shape[-1] // heads)
            for rows, chosen in (part.unbind(1) for part in cells.split(max(1, batch_tokens // length))):
                columns = (head_of == chosen[:, None, None]).to(own.device)
                # Positions before the first change need not run again.
                where = ((given[rows] != own[rows]) & columns).any(-1).cpu() | tracer.feeds_back
                patch = Patch(layer, where, given[rows], "heads", columns)
                finals.append(tracer.rerun(trace, rows, [patch], last_only=True))
        owners = torch.cat([torch.arange(count), cells[:, 0].repeat(len(outputs))])
        scores = tracer.score(torch.cat(finals), *(tokens[owners] for tokens in prompts.wanted(indices)))
        grid.fill_baseline(indices, scores[:count])
        places = count + torch.arange(len(outputs) * len(cells)).view(-1, count, heads)
        for layer, place in zip(outputs, places, strict=True):
            grid.fill(np.s_[indices, layer - 1], scores[place])
    return grid


def _head_outputs(tracer: Tracer, ids: Tensor) -> Outputs:
    return {layer: state for (part, layer), state in tracer.trace(ids, ["heads"]).states.items() if part == "heads"}


def patch_head_ids(tracer: Tracer, prompts: EncodedPrompts, batch_tokens: int) -> HeadGrid:
    """`patch_heads` on token ids."""
    check_pairs(tracer.model, prompts.rows, donors := prompts.donors)
    return _head_grid(tracer, prompts, lambda indices: _head_outputs(tracer, stack_rows(donors, indices)), batch_tokens)


def ablate_head_ids(tracer: Tracer, prompts: EncodedPrompts, reference: Ids, batch_tokens: int) -> HeadGrid:
    """`ablate_heads` on token ids."""
    check_ids(tracer.model, rows := prompts.rows)
    check_ids(tracer.model, reference, "reference")
    lengths = Counter(map(len, reference))
    counts = {len(row): lengths[len(row)] for row in rows}
    for length, count in counts.items():
        require(count, f"A prompt has {length} tokens, and no reference has. Give references of each prompt's length.")
    means: dict[int, Outputs] = {length: {} for length in counts}
    for _, ids in batches([row for row in reference if len(row) in counts], batch_tokens):
        mean = means[ids.shape[1]]
        for layer, output in _head_outputs(tracer, ids).items():
            mean[layer] = mean.get(layer, 0) + output.float().sum(0, keepdim=True) / counts[ids.shape[1]]
    return _head_grid(tracer, prompts, lambda indices: means[len(rows[indices[0]])], batch_tokens)


@suggests_keywords
def patch_heads(
    model: Any,
    tokenizer: Any,
    prompts: Texts,
    donors: Texts,
    targets: Texts,
    *,
    against: Texts | None = None,
    batch_tokens: int = BATCH_TOKENS,
) -> HeadGrid:
    """The target's `.logprob` and `.rank` at the last position, when one head's output everywhere is the donor's.

    Each is shaped (prompts, layers, heads), and layers count from 0. Where heads share keys and values, each query head
    is one. Prompts, donors, targets and `against` are as in `patch_grid`.
    """
    tracer = Tracer(model)
    ids = with_targets(tracer.model, tokenizer, prompts, targets, against, donors)
    return patch_head_ids(tracer, ids, batch_tokens)


@suggests_keywords
def ablate_heads(
    model: Any,
    tokenizer: Any,
    prompts: Texts,
    targets: Texts,
    *,
    reference: Texts | None = None,
    against: Texts | None = None,
    batch_tokens: int = BATCH_TOKENS,
) -> HeadGrid:
    """As `patch_heads`, with each head's mean output in place of a donor's.

    The mean is taken at each position, over the `reference` texts that have the prompt's length. By default those are
    the prompts themselves.
    """
    tracer = Tracer(model)
    ids = with_targets(model, tokenizer, prompts, targets, against)
    rows = others = ids.rows
    check_ids(model, rows)
    if reference is not None:
        references = as_rows(model, tokenizer, reference, "reference")
        others = [[*row, *blank] for blank in sorted(set(map(tuple, ids.blanks))) for row in references]
    for length in {len(row) for row in rows} if reference is None else ():
        require(
            len({tuple(row) for row in rows if len(row) == length}) > 1,
            f"Only one prompt has {length} tokens, so its mean is itself and nothing would change. Give more prompts "
            "of that length, or `reference` texts.",
        )
    return ablate_head_ids(tracer, ids, others, batch_tokens)

"""Causal tracing (D.5): swap one state for another, finish the pass, and read the target at the last position."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from hf_cot.core.errors import require
from hf_cot.interp.layer_grid import LayerGrid
from hf_cot.interp.structure import Component, check_component
from hf_cot.interp.tokens import (
    BATCH_TOKENS,
    EncodedPrompts,
    Texts,
    batches,
    check_ids,
    check_pairs,
    stack_rows,
    with_targets,
)
from hf_cot.interp.tracer import Patch, Readout, Trace, Tracer
from hf_cot.plugins.settings import suggests_keywords

Direction = Literal["donor_to_prompt", "prompt_to_donor"]


@suggests_keywords
def patch_grid(
    model: Any,
    tokenizer: Any,
    prompts: Texts,
    donors: Texts,
    targets: Texts,
    *,
    component: Component = "residual",
    direction: Direction = "donor_to_prompt",
    batch_tokens: int = BATCH_TOKENS,
    against: Texts | None = None,
) -> LayerGrid:
    """The target's `.logprob` and `.rank` at the last position, with one state at a time taken from the donor.

    Each is shaped (prompts, layers + 1, positions), by the layer and position that was patched, as in `logit_lens`.
    A donor has as many tokens as its prompt. A target is the text that would follow the prompt, and with
    `against`, `.logit_diff` is its logit minus that text's.

    `component` is the residual state, or what the attention or MLP of block l writes into layer l; for those two,
    layer 0 is NaN. `prompt_to_donor` runs the donor and patches in the prompt's states, to see what restores the
    target. `batch_tokens` bounds the tokens in one forward pass.
    """
    tracer = Tracer(model)
    ids = with_targets(tracer.model, tokenizer, prompts, targets, against, donors)
    return replace(patch_ids(tracer, ids, component, direction, batch_tokens), tokenizer=tokenizer)


def patch_ids(
    tracer: Tracer,
    prompts: EncodedPrompts,
    component: Component = "residual",
    direction: Direction = "donor_to_prompt",
    batch_tokens: int = BATCH_TOKENS,
) -> LayerGrid:
    """`patch_grid` on token ids."""
    choices = get_args(Direction)
    require(direction in choices, f"Unknown direction {direction!r}. Choose from {', '.join(choices)}.")
    check_pairs(tracer.model, prompts.rows, prompts.donors)
    check_component(component)
    prompts = prompts if direction == "donor_to_prompt" else prompts.swapped()
    grid = LayerGrid.blank(prompts, tracer.layers + 1, prompts.width, kind=component)
    for indices, ids in batches(prompts.rows, batch_tokens):
        trace = tracer.trace(ids, [component], reusable=True)
        donor = tracer.trace(stack_rows(prompts.donors, indices), [component])
        positions = torch.arange(ids.shape[1]).expand(ids.shape)
        cells = {layer: (positions, donor.states[component, layer]) for layer in tracer.layers_of(component)}
        baseline, by_layer = _sweep(tracer, trace, component, cells, prompts.wanted(indices), batch_tokens)
        grid.fill_baseline(indices, baseline)
        for layer, scores in by_layer.items():
            grid.fill(np.s_[indices, layer, -ids.shape[1] :], scores)
    return grid


@suggests_keywords
def back_patch(
    model: Any,
    tokenizer: Any,
    prompts: Texts,
    targets: Texts,
    *,
    position: int | Sequence[int] = -1,
    batch_tokens: int = BATCH_TOKENS,
    against: Texts | None = None,
) -> LayerGrid:
    """Put a later layer's residual state into an earlier layer of the same prompt, and read the target at the end.

    Shaped (prompts, source layer, destination layer). The diagonal is the unpatched run, and a destination above its
    source is NaN. `position` indexes each prompt's own tokens, as in a Python list: one for all, or one for each.
    """
    tracer = Tracer(model)
    ids = with_targets(model, tokenizer, prompts, targets, against)
    return replace(back_patch_ids(tracer, ids, position, batch_tokens), tokenizer=tokenizer)


def back_patch_ids(
    tracer: Tracer, prompts: EncodedPrompts, position: int | Sequence[int], batch_tokens: int = BATCH_TOKENS
) -> LayerGrid:
    """`back_patch` on token ids."""
    check_ids(tracer.model, rows := prompts.rows)
    chosen = torch.as_tensor(position)
    chosen = chosen.expand(len(rows)) if chosen.ndim == 0 else chosen
    require(chosen.shape == (len(rows),), f"Got {len(chosen)} positions for {len(rows)} prompts. Give one for each.")
    for index, (row, at) in enumerate(zip(rows, chosen.tolist(), strict=True)):
        require(
            isinstance(at, int) and -len(row) <= at < len(row),
            f"Prompt {index} has no position {at}. Choose from {-len(row)} to {len(row) - 1}.",
        )
    grid = LayerGrid.blank(prompts, tracer.layers + 1, tracer.layers + 1, kind="back_patch")
    for indices, ids in batches(rows, batch_tokens):
        trace = tracer.trace(ids, reusable=True)
        positions = chosen[indices] % ids.shape[1]
        column = [trace.states["residual", layer][range(len(ids)), positions] for layer in range(tracer.layers + 1)]
        sources = torch.stack([state.to(column[-1]) for state in column], dim=1)
        at = positions[:, None].expand(sources.shape[:2])
        cells = {layer: (at[:, layer:], sources[:, layer:]) for layer in range(len(column))}
        baseline, by_layer = _sweep(tracer, trace, "residual", cells, prompts.wanted(indices), batch_tokens)
        grid.fill_baseline(indices, baseline)
        for layer, scores in by_layer.items():
            grid.fill(np.s_[indices, layer:, layer], scores)
    return grid


def _sweep(
    tracer: Tracer,
    trace: Trace,
    component: Component,
    cells: dict[int, tuple[Tensor, Tensor]],
    wanted: list[Tensor],
    batch_tokens: int,
) -> tuple[Readout, dict[int, Readout]]:
    """The scores of the unpatched rows, and of one single-state patch per cell.

    For each layer, `cells` holds positions (rows, cells) and the vectors to put there (rows, cells, width).
    """
    count, length = trace.ids.shape
    every_row = torch.arange(count)
    finals, final_rows = [trace.states["residual", tracer.layers][:, -1]], [every_row]
    slots = {}  # for each cell, the index of its final state; it starts as that of its unpatched row
    for layer, (positions, values) in cells.items():
        own = trace.states[component, layer][every_row[:, None], positions]
        # A patch that changes nothing, or that no later block can carry to the last position, need not run.
        matters = (own != values.to(own)).any(-1).cpu()
        if component == "residual" and layer == tracer.layers and not tracer.feeds_back:
            matters &= positions == length - 1
        slots[layer] = every_row[:, None].repeat(1, positions.shape[1])
        for chosen in matters.nonzero().split(max(1, batch_tokens // length)) if matters.any() else ():
            rows, columns = chosen.unbind(1)
            where = positions[rows, columns, None] == torch.arange(length)
            patch = Patch(layer, where, values[rows, columns, None], component)
            slots[layer][rows, columns] = sum(map(len, finals)) + torch.arange(len(rows))
            finals.append(tracer.rerun(trace, rows, [patch], last_only=True))
            final_rows.append(rows)
    # All layers share the passes through the head, whose weights are slow to read.
    owners = torch.cat(final_rows)
    scores = tracer.score(torch.cat(finals), *(ids[owners] for ids in wanted))
    return scores[every_row], {layer: scores[slot] for layer, slot in slots.items()}

"""Causal tracing (D.5): swap one state for another, finish the pass, and read the target at the last position."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from hf_cot.analysis.readings import Readings
from hf_cot.analysis.structure import Component
from hf_cot.analysis.tokens import (
    BATCH_TOKENS,
    Ids,
    Texts,
    as_texts,
    batches,
    check_ids,
    encode,
    first_tokens,
    stack_rows,
)
from hf_cot.analysis.tracer import Patch, Scores, Trace, Tracer
from hf_cot.errors import require

Direction = Literal["donor_to_prompt", "prompt_to_donor"]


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
) -> Readings:
    """The target's `.logprob` and `.rank` at the last position, with one state at a time taken from the donor.

    Each is shaped (prompts, layers + 1, positions), by the layer and position that was patched, as in `logit_lens`.
    A donor has as many tokens as its prompt. A target is the text that would follow the prompt.

    `component` is the residual state, or what the attention or MLP of block l writes into layer l; for those two,
    layer 0 is NaN. `prompt_to_donor` runs the donor and patches in the prompt's states, to see what restores the
    target. `batch_tokens` bounds the tokens in one forward pass.
    """
    choices = get_args(Direction)
    require(direction in choices, f"Unknown direction {direction!r}. Choose from {', '.join(choices)}.")
    tracer = Tracer(model)
    prompts = as_texts(prompts, "prompt")
    rows = encode(tokenizer, prompts)
    donor_rows = encode(tokenizer, as_texts(donors, "donor", len(prompts)), "donor")
    _check_pairs(tracer, rows, donor_rows)  # before the swap, so that a message names the right one
    target_ids = first_tokens(tokenizer, prompts, as_texts(targets, "target", len(prompts)))
    if direction == "prompt_to_donor":
        rows, donor_rows = donor_rows, rows
    return patch_ids(tracer, rows, donor_rows, target_ids, component=component, batch_tokens=batch_tokens)


def patch_ids(
    tracer: Tracer,
    rows: Ids,
    donors: Ids,
    targets: Sequence[int],
    *,
    component: Component = "residual",
    batch_tokens: int = BATCH_TOKENS,
) -> Readings:
    """`patch_grid` on token ids: runs `rows`, with states from `donors`."""
    _check_pairs(tracer, rows, donors)
    readings = Readings.blank(component, rows, targets, tracer.layers)
    for indices, ids in batches(rows, batch_tokens):
        sweep = _Sweep(tracer, tracer.trace(ids, [component], reusable=True), readings, indices, batch_tokens)
        donor = tracer.trace(stack_rows(donors, indices), [component])
        positions = torch.arange(ids.shape[1]).expand(ids.shape)
        for layer in tracer.layers_of(component):
            scores = sweep.score(component, layer, positions, donor.states[component, layer])
            readings.fill(np.s_[indices, layer, -ids.shape[1] :], scores)
    return readings


def back_patch(
    model: Any,
    tokenizer: Any,
    prompts: Texts,
    targets: Texts,
    *,
    position: int | Sequence[int] = -1,
    batch_tokens: int = BATCH_TOKENS,
) -> Readings:
    """Put a later layer's residual state into an earlier layer of the same prompt, and read the target at the end.

    Shaped (prompts, source layer, destination layer). The diagonal is the unpatched run, and a destination above its
    source is NaN. `position` indexes each prompt's own tokens, as in a Python list: one for all, or one for each.
    """
    tracer = Tracer(model)
    prompts = as_texts(prompts, "prompt")
    rows = encode(tokenizer, prompts)
    target_ids = first_tokens(tokenizer, prompts, as_texts(targets, "target", len(prompts)))
    return back_patch_ids(tracer, rows, target_ids, position=position, batch_tokens=batch_tokens)


def back_patch_ids(
    tracer: Tracer,
    rows: Ids,
    targets: Sequence[int],
    *,
    position: int | Sequence[int] = -1,
    batch_tokens: int = BATCH_TOKENS,
) -> Readings:
    """`back_patch` on token ids."""
    check_ids(tracer.model, rows)
    chosen = torch.as_tensor(position)
    chosen = chosen.expand(len(rows)) if chosen.ndim == 0 else chosen
    require(chosen.shape == (len(rows),), f"Got {len(chosen)} positions for {len(rows)} prompts. Give one for each.")
    for index, (row, at) in enumerate(zip(rows, chosen.tolist(), strict=True)):
        require(
            isinstance(at, int) and -len(row) <= at < len(row),
            f"Prompt {index} has no position {at}. Choose from {-len(row)} to {len(row) - 1}.",
        )
    readings = Readings.blank("back_patch", rows, targets, tracer.layers, columns=tracer.layers + 1)
    for indices, ids in batches(rows, batch_tokens):
        trace = tracer.trace(ids, reusable=True)
        sweep = _Sweep(tracer, trace, readings, indices, batch_tokens)
        positions = chosen[indices] % ids.shape[1]
        column = [trace.states["residual", layer][range(len(ids)), positions] for layer in range(tracer.layers + 1)]
        for layer, own in enumerate(column):
            sources = torch.stack([state.to(own) for state in column[layer:]], dim=1)
            scores = sweep.score("residual", layer, positions[:, None].expand(sources.shape[:2]), sources)
            readings.fill(np.s_[indices, layer:, layer], scores)
    return readings


def _check_pairs(tracer: Tracer, rows: Ids, donors: Ids) -> None:
    check_ids(tracer.model, rows)
    check_ids(tracer.model, donors, "donor")
    require(len(donors) == len(rows), f"Got {len(donors)} donors for {len(rows)} prompts. Give one for each prompt.")
    for index, (row, donor) in enumerate(zip(rows, donors, strict=True)):
        require(
            len(donor) == len(row),
            f"Donor {index} has {len(donor)} tokens and its prompt has {len(row)}, so their positions do not match. "
            "Choose a donor with as many tokens as its prompt.",
        )


class _Sweep:
    """Many single-state patches of one batch. Notes the batch's baseline in the readings."""

    def __init__(self, tracer: Tracer, trace: Trace, readings: Readings, indices: list[int], batch_tokens: int) -> None:
        self.tracer, self.trace = tracer, trace
        self.targets = torch.from_numpy(readings.target_ids[indices])
        self.baseline = tracer.score(trace.states["residual", tracer.layers][:, -1], self.targets)
        self.cells_at_once = max(1, batch_tokens // trace.ids.shape[1])
        readings.baseline_logprob[indices] = self.baseline.logprob.numpy()

    def score(self, component: Component, layer: int, positions: Tensor, values: Tensor) -> Scores:
        """One cell for each of `positions` (rows, cells), patched with its vector in `values` (rows, cells, width)."""
        count, length = self.trace.ids.shape
        own = self.trace.states[component, layer][torch.arange(count)[:, None], positions]
        # A patch that changes nothing, or that no later block can carry to the last position, scores as the baseline.
        matters = (own != values).any(-1).cpu()
        if component == "residual" and layer == self.tracer.layers:
            matters &= positions == length - 1
        scores = {name: x[:, None].repeat(1, positions.shape[1]) for name, x in vars(self.baseline).items()}
        for cells in matters.nonzero().split(self.cells_at_once) if matters.any() else ():
            rows, columns = cells.unbind(1)
            where = positions[rows, columns, None] == torch.arange(length)
            patch = Patch(layer, where, values[rows, columns, None], component)
            final = self.tracer.rerun(self.trace, rows, [patch], last_only=True)
            for name, found in vars(self.tracer.score(final, self.targets[rows])).items():
                scores[name][rows, columns] = found
        return Scores(**scores)

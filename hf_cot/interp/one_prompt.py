"""The lens and patching of one prompt, as plain data."""

from functools import partial
from typing import Any

import torch

from hf_cot.interp.lens import lens_ids, next_tokens
from hf_cot.interp.patching import Direction, back_patch_ids, patch_ids
from hf_cot.interp.structure import Component
from hf_cot.interp.tokens import check_pairs, with_targets
from hf_cot.interp.tracer import Tracer
from hf_cot.models.token_text import token_text


def look_inside(
    model: Any,
    tokenizer: Any,
    prompt: str,
    target: str | None = None,
    top: int = 3,
    donor: str | None = None,
    component: Component = "residual",
    direction: Direction = "donor_to_prompt",
    back_patch_at: int | None = None,
    against: str | None = None,
) -> dict[str, Any]:
    """`lens`, `top_tokens` at the last position by layer and, if asked for, `patching` and `back_patching`."""
    tracer = Tracer(model)
    targets = partial(next_tokens, tracer) if target is None else target
    given = with_targets(model, tokenizer, prompt, targets, against, donor)
    check_pairs(tracer.model, given.rows, given.donors or given.rows)
    grids = {"lens": lens_ids(tracer, given)}
    if back_patch_at is not None:
        grids["back_patching"] = back_patch_ids(tracer, given, back_patch_at)
    if donor is not None:
        grids["patching"] = patch_ids(tracer, given, component, direction)

    states, top_tokens = tracer.trace(torch.tensor(given.rows)).states, []
    for layer in range(tracer.layers + 1):
        probabilities = tracer.logits(states["residual", layer][0, -1]).float().softmax(-1)
        values, ids = (part.tolist() for part in probabilities.topk(min(top, len(probabilities))))
        top_tokens.append(
            [{"token": token_text(tokenizer, i), "probability": p} for i, p in zip(ids, values, strict=True)]
        )
    return {kind: found.to_record(tokenizer) for kind, found in grids.items()} | {"top_tokens": top_tokens}

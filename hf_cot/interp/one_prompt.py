"""The lens and patching of one prompt, as plain data."""

from functools import partial
from typing import Any

import torch

from hf_cot.interp.lens import lens_ids, next_tokens
from hf_cot.interp.patching import Direction, back_patch_ids, check_pairs, patch_ids
from hf_cot.interp.structure import Component
from hf_cot.interp.tokens import with_targets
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
    given = with_targets(model, tokenizer, prompt, partial(next_tokens, tracer) if target is None else target, against)
    rows, targets, rivals = given.rows, given.targets, given.rivals
    donors = rows if donor is None else given.donors(model, tokenizer, donor)
    check_pairs(tracer, rows, donors)
    grids = {"lens": lens_ids(tracer, rows, targets, against=rivals)}
    if back_patch_at is not None:
        grids["back_patching"] = back_patch_ids(tracer, rows, targets, against=rivals, position=back_patch_at)
    if donor is not None:
        run, source = (rows, donors) if direction == "donor_to_prompt" else (donors, rows)
        grids["patching"] = patch_ids(tracer, run, source, targets, against=rivals, component=component)

    states, top_tokens = tracer.trace(torch.tensor(rows)).states, []
    for layer in range(tracer.layers + 1):
        probabilities = tracer.logits(states["residual", layer][0, -1]).float().softmax(-1)
        values, ids = (part.tolist() for part in probabilities.topk(min(top, len(probabilities))))
        top_tokens.append(
            [{"token": token_text(tokenizer, i), "probability": p} for i, p in zip(ids, values, strict=True)]
        )
    return {kind: found.to_record(tokenizer) for kind, found in grids.items()} | {"top_tokens": top_tokens}

"""The logit lens (section 3.3): every layer's residual state, read through the model's own head."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hf_cot.core.settings import suggests_keywords
from hf_cot.interp.layer_grid import LayerGrid
from hf_cot.interp.tokens import (
    BATCH_TOKENS,
    Ids,
    Texts,
    as_texts,
    batches,
    check_ids,
    encode,
    first_tokens,
    rival_tokens,
)
from hf_cot.interp.tracer import Tracer
from hf_cot.models.runner import as_asked


@suggests_keywords
def logit_lens(
    model: Any,
    tokenizer: Any,
    prompts: Texts,
    targets: Texts | None,
    *,
    batch_tokens: int = BATCH_TOKENS,
    against: Texts | None = None,
) -> LayerGrid:
    """The target's `.logprob` and `.rank`, and the top `.token_ids`, at every layer and position.

    Each is shaped (prompts, layers + 1, positions). Layer 0 is the embedding, layer l the state after l blocks, and
    rank 0 the top token. Positions are right-aligned; padding is NaN, and -1 in ranks and ids.

    A target is the text that would follow its prompt, and its first token is the one scored. With `None`, that is
    the token that the model itself would write next. With a rival text to set each `against`, `.logit_diff` is the
    target's logit minus the rival's. `batch_tokens` bounds the tokens in one forward pass.
    """
    tracer = Tracer(model)
    prompts = as_texts(prompts, "prompt")
    rows = as_asked(model, encode(tokenizer, prompts))
    if targets is None:
        target_ids = next_tokens(tracer, rows, batch_tokens=batch_tokens)
    else:
        target_ids = first_tokens(tokenizer, prompts, as_texts(targets, "target", len(prompts)))
    rivals = rival_tokens(tokenizer, prompts, target_ids, against)
    return replace(lens_ids(tracer, rows, target_ids, against=rivals, batch_tokens=batch_tokens), tokenizer=tokenizer)


def lens_ids(
    tracer: Tracer,
    rows: Ids,
    targets: Sequence[int],
    *,
    against: Sequence[int] | None = None,
    batch_tokens: int = BATCH_TOKENS,
) -> LayerGrid:
    """`logit_lens` on token ids."""
    check_ids(tracer.model, rows)
    grid = LayerGrid.blank("lens", rows, targets, against, tracer.layers)
    for indices, ids in batches(rows, batch_tokens):
        for (_, layer), states in tracer.trace(ids).states.items():
            scores = tracer.score(states, *grid.wanted(np.s_[indices, None]))
            grid.fill(np.s_[indices, layer, -ids.shape[1] :], scores)
    grid.baseline_logprob[:], grid.baseline_logit_diff[:] = grid.logprob[:, -1, -1], grid.logit_diff[:, -1, -1]
    return grid


def next_tokens(tracer: Tracer, rows: Ids, *, batch_tokens: int = BATCH_TOKENS) -> list[int]:
    """The token that greedy decoding would write after each row."""
    check_ids(tracer.model, rows)
    found = torch.zeros(len(rows), dtype=torch.long)
    for indices, ids in batches(rows, batch_tokens):
        final = tracer.trace(ids).states["residual", tracer.layers][:, -1]
        found[indices] = tracer.top_tokens(final)
    return found.tolist()

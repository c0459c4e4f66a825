"""The logit lens (section 3.3): every layer's residual state, read through the model's own head."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from hf_cot.interp.layer_grid import LayerGrid
from hf_cot.interp.tokens import BATCH_TOKENS, EncodedPrompts, Ids, Texts, batches, check_ids, with_targets
from hf_cot.interp.tracer import Tracer
from hf_cot.plugins.settings import suggests_keywords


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

    A target is the text that would follow its prompt, and its first token that is not blank is scored. With `None`,
    that is the model's own next token. With a rival text to set each `against`, `.logit_diff` is the
    target's logit minus the rival's. `batch_tokens` bounds the tokens in one forward pass.
    """
    tracer = Tracer(model)
    own_tokens = partial(next_tokens, tracer, batch_tokens=batch_tokens)
    ids = with_targets(model, tokenizer, prompts, own_tokens if targets is None else targets, against)
    return replace(lens_ids(tracer, ids, batch_tokens), tokenizer=tokenizer)


def lens_ids(tracer: Tracer, prompts: EncodedPrompts, batch_tokens: int = BATCH_TOKENS) -> LayerGrid:
    """`logit_lens` on token ids."""
    check_ids(tracer.model, prompts.rows)
    grid = LayerGrid.blank(prompts, tracer.layers + 1, prompts.width, kind="lens")
    for indices, ids in batches(prompts.rows, batch_tokens):
        wanted = [tokens[:, None] for tokens in prompts.wanted(indices)]
        for (_, layer), states in tracer.trace(ids).states.items():
            grid.fill(np.s_[indices, layer, -ids.shape[1] :], tracer.score(states, *wanted))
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

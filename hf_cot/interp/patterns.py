"""Where each attention head looks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from hf_cot.core.errors import require
from hf_cot.figures.results import Result, axes_for
from hf_cot.figures.text import set_ticks
from hf_cot.interp.heads import head_count
from hf_cot.interp.hooks import evaluating
from hf_cot.interp.structure import forward, unsupported
from hf_cot.interp.tokens import BATCH_TOKENS, Ids, Texts, as_rows, batches, check_ids
from hf_cot.interp.tracer import Tracer
from hf_cot.models.token_text import token_text
from hf_cot.plugins.settings import suggests_keywords

_MOST_WEIGHTS = 2**29


@dataclass(frozen=True)
class AttentionPatterns(Result):
    weights: NDArray[np.float32]
    """(prompts, layers, heads, queries, keys). Layers count from 0, positions are right-aligned, and padding is NaN."""
    tokens: list[list[str]] = field(default_factory=list)

    def rows(self) -> list[dict[str, Any]]:
        """What the last position attends to."""
        return [
            {"prompt": prompt, "layer": layer, "head": head, "position": at, "token": tokens[at], "weight": weight}
            for prompt, tokens in enumerate(self.tokens)
            for (layer, head, at), weight in np.ndenumerate(self.weights[prompt, :, :, -1, -len(tokens) :])
        ]

    def plot(self, ax: Axes | None = None, prompt: int = 0, layer: int = 0, head: int = 0) -> Figure:
        tokens = self.tokens[prompt]
        side = min(12, 1.8 + 0.16 * len(tokens))
        figure, ax = axes_for(ax, (side + 1, side))
        own = self.weights[prompt, layer, head, -len(tokens) :, -len(tokens) :]
        ax.figure.colorbar(ax.imshow(own, cmap="Blues", vmin=0, vmax=1), ax=ax, label="attention")
        places = range(0, len(tokens), -(-len(tokens) // 64))
        labels = [tokens[place].replace("\n", "\\n") for place in places]
        set_ticks(ax.xaxis, places, labels, rotation=90, fontsize=9)
        set_ticks(ax.yaxis, places, labels, fontsize=9)
        ax.set(title=f"Head {layer}.{head}", xlabel="key", ylabel="query")
        return figure


@contextmanager
def _eager(model: Any) -> Iterator[None]:
    """Faster kernels never form the weights."""
    config = model.config.get_text_config()
    before, config._attn_implementation = config._attn_implementation, "eager"
    try:
        yield
    finally:
        config._attn_implementation = before


def pattern_ids(tracer: Tracer, rows: Ids, batch_tokens: int = BATCH_TOKENS) -> AttentionPatterns:
    """`attention_patterns` on token ids."""
    check_ids(tracer.model, rows)
    longest = max(map(len, rows))
    shape = len(rows), tracer.layers, head_count(tracer), longest, longest
    require(
        np.prod(shape, dtype=float) <= _MOST_WEIGHTS,
        f"These patterns have {np.prod(shape, dtype=float):,.0f} weights, past the limit of {_MOST_WEIGHTS:,}. Give "
        "fewer or shorter prompts.",
    )
    weights = np.full(shape, np.nan, dtype=np.float32)

    def keep(indices: list[int], layer: int, module: Any, inputs: Any, output: Any) -> None:
        length = len(rows[indices[0]])
        wanted = len(indices), shape[2], length, length
        found = [each for each in output if isinstance(each, Tensor) and each.shape == wanted]
        if not found:
            raise unsupported(tracer.model, "its attention gives no weights", "Load it with eager attention.")
        weights[indices, layer - 1, :, -length:, -length:] = found[0].float().cpu().numpy()

    for indices, ids in batches(rows, batch_tokens):
        with evaluating(tracer.model), _eager(tracer.model), ExitStack() as stack:
            for layer in tracer.layers_of("heads"):
                module = tracer.structure.attention_of(layer).module
                stack.enter_context(module.register_forward_hook(partial(keep, indices, layer)))
            forward(tracer.model, ids)
    return AttentionPatterns(weights)


@suggests_keywords
def attention_patterns(
    model: Any, tokenizer: Any, prompts: Texts, *, batch_tokens: int = BATCH_TOKENS
) -> AttentionPatterns:
    """Each head's attention `.weights`, shaped (prompts, layers, heads, queries, keys). Layers count from 0."""
    rows = as_rows(model, tokenizer, prompts, "prompt")
    tokens = [[token_text(tokenizer, token) for token in row] for row in rows]
    return replace(pattern_ids(Tracer(model), rows, batch_tokens), tokens=tokens)

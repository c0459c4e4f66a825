"""python -m benchmarks.heads [--model openai-community/gpt2] [--prompts 32] [--tokens 11] [--every 13]

Times `patch_heads` and `attribute_edges` against one plain forward pass for each head, batched over the prompts.
Each donor differs from its prompt in every token. Plain passes all cost the same, so `--every N` runs one in N of
them, checks them against `patch_heads`, and scales their time.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.patching import TOLERANCE, set_up
from benchmarks.tables import report
from hf_cot import attribute_edges, patch_heads
from hf_cot.interp.hooks import editing_input
from hf_cot.interp.tracer import Tracer


@torch.no_grad()
def one_forward_per_head(model: Any, ids: Tensor, donors: Tensor, targets: Tensor, every: int) -> tuple[Any, float]:
    """The grid, NaN where it was not run, and the seconds that all its cells take."""
    tracer = Tracer(model)
    given, heads = tracer.trace(donors, ["heads"]).states, tracer.structure.attention_of(1).heads

    def swap(layer: int, head: int, state: Tensor) -> Tensor:
        state = state.clone()
        state.chunk(heads, dim=-1)[head].copy_(given["heads", layer + 1].chunk(heads, dim=-1)[head])
        return state

    grid = np.full((len(ids), tracer.layers, heads), np.nan)
    cells, start = list(np.ndindex(grid.shape[1:])), time.perf_counter()
    for layer, head in cells[::every]:
        with editing_input(tracer.structure.attention_of(layer + 1).output, partial(swap, layer, head)):
            logprobs = model(ids, use_cache=False).logits[:, -1].log_softmax(-1)
        grid[:, layer, head] = logprobs.gather(1, targets)[:, 0].cpu()
    return grid, (time.perf_counter() - start) * len(cells) / len(cells[::every])


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main() -> None:
    model, tokenizer, texts, every = set_up(__doc__, prompts=32, every=13)
    ids, donor_ids, targets = (torch.tensor(tokenizer(each)["input_ids"], device=model.device) for each in texts)
    expected, slow = one_forward_per_head(model, ids, donor_ids, targets, every)
    grid, fast = timed(partial(patch_heads, model, tokenizer, *texts))
    seconds = {"one forward per head": slow, "patch_heads": fast}
    for steps in (1, 5):
        seconds[f"attribute_edges, steps={steps}"] = timed(
            partial(attribute_edges, model, tokenizer, *texts, steps=steps)
        )[1]

    rows = [[name, f"{taken:.2f}", f"{slow / taken:.1f}"] for name, taken in seconds.items()]
    report(f"{model.name_or_path}, {len(ids)} x {ids.shape[1]} tokens", [["method", "seconds", "speed-up"], *rows])
    if not np.abs(grid.logprob - expected).reshape(len(ids), -1)[:, ::every].max() <= TOLERANCE:
        raise SystemExit("The two methods disagree.")


if __name__ == "__main__":
    main()

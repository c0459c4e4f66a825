"""python -m benchmarks.patching [--model openai-community/gpt2] [--prompts 8] [--tokens 11] [--every 1]

Times `patch_grid` against one plain forward pass per cell, batched over the prompts, and checks that they agree.
Each donor differs from its prompt in every token, so no cell is skipped for being unchanged. Plain passes all
cost the same, so `--every N` runs one in N of them and scales their time.
"""

import argparse
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.tables import report
from hf_cot import patch_grid
from hf_cot.interp.hooks import editing_input, editing_output
from hf_cot.interp.structure import find_structure
from hf_cot.models.loading import default_device

TOLERANCE = 1e-3  # nats
WORDS = "the of and to in is was for on with as by at from that it an be this are or his her they one all we"


@torch.no_grad()
def one_forward_per_cell(
    model: Any, blocks: Any, ids: Tensor, donors: Tensor, targets: Tensor, every: int
) -> tuple[np.ndarray, float]:
    """The grid, NaN where it was not run, and the seconds that all its cells take."""
    sites = [*(partial(editing_input, block) for block in blocks), partial(editing_output, blocks[-1])]
    states: list[Tensor] = []

    def keep(state: Tensor) -> Tensor:
        states.append(state)
        return state

    def swap(layer: int, position: int, state: Tensor) -> Tensor:
        state = state.clone()
        state[:, position] = states[layer][:, position]
        return state

    with ExitStack() as stack:
        for site in sites:
            stack.enter_context(site(keep))
        model(donors, use_cache=False)
    grid = np.full((len(ids), len(sites), ids.shape[1]), np.nan)
    cells = list(np.ndindex(grid.shape[1:]))
    start = time.perf_counter()
    for layer, position in cells[::every]:
        with sites[layer](partial(swap, layer, position)):
            logprobs = model(ids, use_cache=False).logits[:, -1].log_softmax(-1)
        grid[:, layer, position] = logprobs.gather(1, targets[:, None])[:, 0].cpu()
    return grid, (time.perf_counter() - start) * len(cells) / len(cells[::every])


def set_up(description: str | None, prompts: int, every: int) -> tuple[Any, Any, list[list[str]], int]:
    """From the flags: the model, its tokenizer, the prompts with their donors and targets, and `--every`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--prompts", type=int, default=prompts)
    parser.add_argument("--tokens", type=int, default=11)
    parser.add_argument("--every", type=int, default=every)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32, use_kernels=False).to(
        default_device()
    )

    words = np.array([f" {word}" for word in WORDS.split()])
    drawn = np.random.default_rng(0).integers(len(words), size=(args.prompts, args.tokens + 1))
    pairs = (["".join(row) for row in words[(drawn[:, :-1] + shift) % len(words)]] for shift in (0, 1))
    return model, tokenizer, [*pairs, words[drawn[:, -1]].tolist()], args.every


def main() -> None:
    model, tokenizer, (prompts, donors, targets), every = set_up(__doc__, prompts=8, every=1)
    ids, donor_ids = (torch.tensor(tokenizer(texts)["input_ids"], device=model.device) for texts in (prompts, donors))
    blocks = find_structure(model).blocks  # also reads every weight once, before either clock starts

    start = time.perf_counter()
    grid = patch_grid(model, tokenizer, prompts, donors, targets)
    fast = time.perf_counter() - start
    expected, slow = one_forward_per_cell(model, blocks, ids, donor_ids, ids.new_tensor(grid.target_ids), every)

    difference = np.abs(grid.logprob - expected).reshape(len(ids), -1)[:, ::every].max()
    rows = [["method", "seconds", "plain seconds", "speed-up", "largest difference (nats)"]]
    rows.append(["patch_grid", f"{fast:.2f}", f"{slow:.2f}", f"{slow / fast:.1f}", f"{difference:.1e}"])
    report(f"{model.name_or_path}, {len(ids)} prompts of {ids.shape[1]} tokens", rows)
    if not difference <= TOLERANCE:
        raise SystemExit("The two methods disagree.")


if __name__ == "__main__":
    main()

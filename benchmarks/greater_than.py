"""python -m benchmarks.greater_than FILE.csv [--edges 200] [--steps 5] [--rows N] [--attribute odds|score]

GPT-2's circuit for greater-than, on the prompt pairs of Hanna et al. (hannamw/EAP-IG): the columns `clean`,
`corrupted` and `label`. The score is the probability of later years minus that of the others. By default, edges are
ranked by their effect on the log-odds of the two, which does not saturate as a probability does.
"""

import argparse
import csv
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_cot import attribute_edges

MODEL = "openai-community/gpt2"


def later_years(tokenizer: Any, starts: list[int], as_odds: bool = False) -> Callable[[Tensor, list[int]], Tensor]:
    years = [tokenizer(f"{year:02}")["input_ids"][0] for year in range(100)]
    is_later = torch.arange(100) > torch.tensor(starts)[:, None]

    def measure(logits: Tensor, indices: list[int]) -> Tensor:
        logprobs, mask = logits.log_softmax(-1)[:, years], is_later[indices].to(logits.device)
        later, others = (logprobs.masked_fill(~own, -torch.inf).logsumexp(1) for own in (mask, ~mask))
        return later - others if as_odds else later.exp() - others.exp()

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--edges", type=int, nargs="+", default=[200])
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--attribute", choices=("odds", "score"), default="odds")
    args = parser.parse_args()
    with args.file.open(newline="") as file:
        rows = list(csv.DictReader(file))[: args.rows]
    model = AutoModelForCausalLM.from_pretrained(MODEL, use_kernels=False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompts, donors = ([row[column] for row in rows] for column in ("clean", "corrupted"))
    starts, start = [int(row["label"]) for row in rows], time.perf_counter()
    measure = later_years(tokenizer, starts, as_odds=args.attribute == "odds")
    edges = attribute_edges(model, tokenizer, prompts, donors, measure=measure, steps=args.steps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{len(edges):,} edges on {len(rows):,} pairs in {time.perf_counter() - start:.0f} s; peak resident {peak:,}")
    curve = edges.on(prompts, donors, measure=later_years(tokenizer, starts)).curve([0, *args.edges, len(edges)])
    print(curve.assign(of_the_whole=curve["score"] / curve["score"].iloc[-1]).to_string(index=False))


if __name__ == "__main__":
    main()

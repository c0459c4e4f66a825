"""python -m benchmarks.greater_than FILE.csv [--edges 200] [--steps 5]

GPT-2's circuit for greater-than, on the prompt pairs of Hanna et al. (hannamw/EAP-IG): the columns `clean`,
`corrupted` and `label`. The score is the probability of later years minus that of the others.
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


def later_years(tokenizer: Any, starts: list[int]) -> Callable[[Tensor, list[int]], Tensor]:
    years = [tokenizer(f"{year:02}")["input_ids"][0] for year in range(100)]
    signs = torch.where(torch.arange(100) > torch.tensor(starts)[:, None], 1.0, -1.0)
    return lambda logits, indices: (logits.softmax(-1)[:, years] * signs[indices].to(logits.device)).sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--edges", type=int, nargs="+", default=[200])
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rows", type=int)
    args = parser.parse_args()
    with args.file.open(newline="") as file:
        rows = list(csv.DictReader(file))[: args.rows]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    prompts, donors = ([row[column] for row in rows] for column in ("clean", "corrupted"))
    measure, start = later_years(tokenizer, [int(row["label"]) for row in rows]), time.perf_counter()
    edges = attribute_edges(model, tokenizer, prompts, donors, measure=measure, steps=args.steps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{len(edges):,} edges on {len(rows):,} pairs in {time.perf_counter() - start:.0f} s; peak resident {peak:,}")
    curve = edges.curve([0, *args.edges, len(edges)])
    print(curve.assign(of_the_whole=curve["score"] / curve["score"].iloc[-1]).to_string(index=False))


if __name__ == "__main__":
    main()

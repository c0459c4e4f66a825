"""python -m benchmarks.importance [--model NAME] [--sentences 12] [--every 1] [--samples 32] [--new-tokens 16]

Continuations from after each sentence of one trace, beside stock `generate` with `num_return_sequences`. Each has the
same number of tokens on both sides: no token ends one. The speed-up is that in CPU seconds where there is no GPU.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, cycle, islice
from typing import Any

import torch

from benchmarks.tables import report
from hf_cot.analysis.importance.steps import prefixes
from hf_cot.generation.generator import Prompt
from hf_cot.generation.local import LocalGenerator
from hf_cot.models.loading import load_for_inference, load_tokenizer

TEMPERATURE = 0.6
PROMPT = "An account pays 6 percent a year, compounded monthly. What yearly rate is that equal to?\n<think>\n"
SENTENCES = (
    "Okay, so the rate is 6 percent a year, and it compounds every month.",
    " That means that each month adds 0.06 / 12 = 0.005 of the balance.",
    " After twelve months, the balance has been multiplied by 1.005 to the power of 12.",
    " Wait, let me work that out carefully, by squaring a few times.",
)


@contextmanager
def counting(model: Any) -> Iterator[list[int]]:
    """The tokens of each pass through the model."""
    counts: list[int] = []
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel())):
        yield counts


def timed(model: Any, work: Callable[[], Any]) -> tuple[Any, float, float, int]:
    """What it gives, its seconds, its CPU seconds, and the tokens that the model read."""
    with counting(model) as counts:
        start = time.perf_counter(), time.process_time()
        found = work()
        return found, time.perf_counter() - start[0], time.process_time() - start[1], sum(counts)


def stock(model: Any, rows: list[list[int]], samples: int, new_tokens: int) -> None:
    options = {"do_sample": True, "temperature": TEMPERATURE, "top_k": 0, "top_p": 1.0, "use_cache": True}
    lengths = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens, "pad_token_id": 0}
    for row in rows:
        ids = torch.tensor([row], device=model.device)
        model.generate(ids, attention_mask=torch.ones_like(ids), num_return_sequences=samples, **options, **lengths)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--sentences", type=int, default=12)
    parser.add_argument("--every", type=int, default=1, help="Go on from only one place in so many, to save time.")
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--new-tokens", type=int, default=16)
    args = parser.parse_args()
    model, tokenizer = load_for_inference(args.model, trust_remote_code=False), load_tokenizer(args.model)
    parts = list(islice(cycle(SENTENCES), args.sentences))
    ends = [0, *accumulate(map(len, parts))][:: args.every]
    rows = [tokenizer.encode(PROMPT) + each.ids for each in prefixes(tokenizer, PROMPT, "".join(parts), ends)]
    asked = [
        Prompt(row, "", args.new_tokens, lambda text: False, f"{place} {nth}")
        for place, row in enumerate(rows)
        for nth in range(args.samples)
    ]
    generator = LocalGenerator(model, tokenizer, None, args.samples)
    generator.ends = []
    generator.generate([asked[0]._replace(limit=2)])  # reads every weight before a clock starts

    outputs, *ours = timed(model, partial(generator.generate, asked, TEMPERATURE))
    _, *theirs = timed(model, partial(stock, model, rows, args.samples, args.new_tokens))
    firsts = range(0, len(asked), args.samples)
    same = sum(generator.generate([asked[at]], TEMPERATURE) == [outputs[at]] for at in firsts)
    clock = 1 if model.device.type == "cpu" else 0
    table = [["back end", "tokens read", "seconds", "CPU seconds", "speed-up", "same as read anew"]]
    for name, own, check in (("stock generate", theirs, ""), ("hf_cot", ours, f"{same} of {len(firsts)}")):
        table.append(
            [name, f"{own[2]:,}", f"{own[0]:.1f}", f"{own[1]:.1f}", f"{theirs[clock] / own[clock]:.2f}", check]
        )
    sizes = f"{len(rows)} places in {len(rows[-1])} tokens, {args.samples} continuations of {args.new_tokens} tokens"
    report(f"Importance: {sizes}", table)


if __name__ == "__main__":
    main()

"""python -m benchmarks.generation [--model NAME] [--prompts 256] [--baseline-prompts 32] [--gguf FILE] [...]

Greedy outputs of 128 tokens for prompts of 96 random tokens, at hf_cot's default batch. No token ends an output.
Each baseline has the first few prompts as one batch. llama.cpp is timed if --gguf names the model in float32.
On one thread of a CPU the times are CPU seconds, on which a busy machine tells less.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import torch
import torch.nn.functional as F
import transformers

from benchmarks.tables import report
from hf_cot.generation.generator import Prompt
from hf_cot.generation.local import LocalGenerator
from hf_cot.models.loading import load_for_inference, load_tokenizer

PROMPT_TOKENS = 96
# The speed of products is taken again after so many passes through the model.
PASSES_PER_TURN = 10
Rows = list[list[int]]


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        return time.process_time() + os.times().children_user + os.times().children_system
    return time.perf_counter()


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = clock()
    return work(), clock() - start


class Floor:
    """The time of a Llama's products with its weights, if all ran as fast as those of one block do on many rows.

    It is the same for any batch, and has nothing for attention or for fetching weights from memory.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.blocks = model, model.model.layers
        self.weights = [weight.detach() for weight in self.blocks[0].parameters() if weight.ndim == 2]
        self.rows = 512 if model.device.type == "cpu" else 65_536
        self.inputs = [weight.new_ones(self.rows, weight.shape[1]).normal_() for weight in self.weights]
        self.ways: list[Any] = [(F.linear, self.weights)]
        if model.device.type == "cpu" and torch.backends.mkldnn.is_available():
            packed = [torch.ops.mkldnn._reorder_linear_weight(weight, self.rows) for weight in self.weights]
            self.ways.append((lambda x, w: torch.ops.mkldnn._linear_pointwise(x, w, None, "none", [], ""), packed))
        self.turns: list[list[float]] = []
        self.passes, self.spent = 0, 0.0

    def _multiply(self, product: Callable[..., Any], weights: list[torch.Tensor]) -> None:
        for x, weight in zip(self.inputs, weights, strict=True):
            product(x, weight)

    def take_turn(self, *_: Any) -> None:
        """As a hook on the model, so that a busy machine slows the floor and the model alike."""
        if self.passes % PASSES_PER_TURN == 0:
            start = clock()
            # The second time, the weights are in the processor's cache.
            self.turns.append([min(timed(partial(self._multiply, *way))[1] for _ in range(2)) for way in self.ways])
            self.spent += clock() - start
        self.passes += 1

    @property
    def speed(self) -> float:
        """Operations a second, in the median turn of the faster library."""
        seconds = min(map(statistics.median, zip(*self.turns, strict=True)))
        return 2 * self.rows * sum(weight.numel() for weight in self.weights) / seconds

    def seconds(self, new_tokens: int) -> float:
        """For one prompt. Before its last token, the last block gives only keys and values, and the head nothing."""
        block, attention = sum(weight.numel() for weight in self.weights), self.blocks[0].self_attn
        read = block * (len(self.blocks) - 1) + attention.k_proj.weight.numel() + attention.v_proj.weight.numel()
        written = block * len(self.blocks) + self.model.lm_head.weight.numel()
        return 2 * (read * (PROMPT_TOKENS - 1) + written * new_tokens) / self.speed


def hf_cot(model: Any, tokenizer: Any, batch_size: int | None, rows: Rows, new_tokens: int) -> Rows:
    generator = LocalGenerator(model, tokenizer, None, batch_size)
    generator.ends = []
    return [output.ids for output in generator.generate([Prompt(row, "", new_tokens, lambda _: False) for row in rows])]


def _greedy(model: Any, new_tokens: int) -> Any:
    tokens = {"eos_token_id": model.config.vocab_size, "pad_token_id": 0}  # an end that it cannot write
    return transformers.GenerationConfig(max_new_tokens=new_tokens, do_sample=False, use_cache=True, **tokens)


def generate(model: Any, rows: Rows, new_tokens: int) -> Rows:
    ids = torch.tensor(rows, device=model.device)
    written = model.generate(ids, _greedy(model, new_tokens), attention_mask=torch.ones_like(ids))
    return written[:, PROMPT_TOKENS:].tolist()


def generate_batch(model: Any, rows: Rows, new_tokens: int) -> Rows:
    """Its cache is held to twice what the rows need. By default it would take most of the memory."""
    pages = 1 + (PROMPT_TOKENS + new_tokens) // transformers.ContinuousBatchingConfig.page_size
    config = transformers.ContinuousBatchingConfig(num_blocks=2 * pages * len(rows), max_batch_tokens=256)
    outputs = model.generate_batch(rows, _greedy(model, new_tokens), config)
    return [output.generated_tokens for output in outputs.values()]


def llama_cpp(program: str, gguf: str, rows: Rows, new_tokens: int) -> None:
    """It draws its own random tokens, and chooses none. Its time includes mapping the model's file."""
    sizes = f"-c {len(rows) * (PROMPT_TOKENS + new_tokens)} -npp {PROMPT_TOKENS} -ntg {new_tokens} -npl {len(rows)}"
    options = f"{sizes} -t {torch.get_num_threads()} -ctk f32 -ctv f32 -fa off --output-format jsonl"
    printed = subprocess.run([program, "-m", gguf, *options.split()], capture_output=True, text=True, check=False)
    if printed.returncode or "speed_tg" not in printed.stdout + printed.stderr:
        raise SystemExit(f"{program} timed nothing:\n{printed.stderr[-1000:]}")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="One that is laid out as a Llama is.")
    parser.add_argument("--prompts", type=int, default=256)
    parser.add_argument("--baseline-prompts", type=int, default=32)
    parser.add_argument("--new-tokens", type=int, default=128)
    parser.add_argument("--batch-size", type=int, help="In place of hf_cot's default.")
    parser.add_argument("--no-generate-batch", action="store_true", help="On a GPU it may download a kernel.")
    parser.add_argument("--gguf", help="From llama.cpp's `convert_hf_to_gguf.py --outtype f32`.")
    parser.add_argument("--llama-cpp", default="llama-batched-bench", help="That program of llama.cpp's.")
    args = parser.parse_args()
    if args.gguf and not shutil.which(args.llama_cpp):
        parser.error(f"There is no {args.llama_cpp}. Name it with --llama-cpp, or leave out --gguf.")
    model, tokenizer = load_for_inference(args.model, trust_remote_code=False), load_tokenizer(args.model)
    random, new_tokens = Random(0), args.new_tokens
    rows = [random.choices(range(100, len(tokenizer)), k=PROMPT_TOKENS) for _ in range(args.prompts)]
    few, ours = rows[: args.baseline_prompts], partial(hf_cot, model, tokenizer, args.batch_size)
    for work in (ours, partial(generate, model)):
        work(rows[:2], 2)  # reads every weight before a clock starts

    floor = Floor(model)
    with model.register_forward_pre_hook(floor.take_turn):
        outputs, seconds = timed(partial(ours, rows, new_tokens))
    results = {"hf_cot": (len(rows), seconds - floor.spent, "")}
    baselines: dict[str, Any] = {"stock generate": partial(generate, model)}
    if not args.no_generate_batch:
        baselines["stock generate_batch"] = partial(generate_batch, model)
    if args.gguf:
        baselines["llama.cpp"] = partial(llama_cpp, args.llama_cpp, args.gguf)
    for name, baseline in baselines.items():
        theirs, seconds = timed(partial(baseline, few, new_tokens))
        same = "" if theirs is None else f"{sum(a == b for a, b in zip(outputs[: len(few)], theirs, strict=True))}"
        results[name] = len(few), seconds, same and f"{same} of {len(few)}"

    each = {name: seconds / count for name, (count, seconds, _) in results.items()}
    table = [["back end", "prompts", "new tokens a second", "times the floor", "speed-up", "same outputs"]]
    for name, (count, _, same) in results.items():
        ratios = each[name] / floor.seconds(new_tokens), each["stock generate"] / each[name]
        table.append([name, str(count), f"{new_tokens / each[name]:,.0f}", *(f"{x:.2f}" for x in ratios), same])
    report(f"Generation, with the floor at {floor.speed / 1e9:,.0f} GFLOP/s", table)


if __name__ == "__main__":
    main()

"""python -m benchmarks.generation [--gsm8k SOURCE] [--models NAME...] [--questions 96]

Greedy outputs for GSM8K's questions, beside stock `generate`. Both have batches of 32 and a limit of 256 tokens.
"""

import argparse
import time

from benchmarks.tables import report
from hf_cot.data.chains import ChainDataset, evenly_spaced, write_rows
from hf_cot.evaluation.generation import continue_prompts
from hf_cot.models.encoding import encode_prompts
from hf_cot.models.loading import load_for_inference, load_tokenizer
from hf_cot.tasks.math.builder import build_math

BATCH, NEW_TOKENS = 32, 256


def compare(data: ChainDataset, name: str, questions: int) -> list[str]:
    model, tokenizer = load_for_inference(name, trust_remote_code=False), load_tokenizer(name)
    prompts = write_rows(data.task, evenly_spaced(data.splits["test"], questions).to_pylist(), "cot", data.style)[0]
    ids = encode_prompts(tokenizer, prompts)
    continue_prompts(model, tokenizer, ids[:1], [2], 1, lambda *_: False)  # reads every weight before a clock starts

    start = time.perf_counter()
    limits = [NEW_TOKENS] * len(ids)
    ours = continue_prompts(model, tokenizer, ids, limits, BATCH, lambda _, text: data.task.has_answered(text))
    middle, stock = time.perf_counter(), []
    for first in range(0, len(ids), BATCH):
        batch = tokenizer(prompts[first : first + BATCH], padding=True, padding_side="left", return_tensors="pt")
        options = {"do_sample": False, "use_cache": True, "pad_token_id": tokenizer.pad_token_id}
        written = model.generate(**batch.to(model.device), max_new_tokens=NEW_TOKENS, **options)
        stock += written[:, batch.input_ids.shape[1] :].tolist()
    seconds = middle - start, time.perf_counter() - middle

    same = sum(mine.tokens == theirs[: len(mine.tokens)] for mine, theirs in zip(ours, stock, strict=True))
    counts = sum(len(mine.tokens) for mine in ours), sum(mine.cut_off for mine in ours)
    times = *(f"{value:,.1f}" for value in seconds), f"{seconds[1] / seconds[0]:.2f}"
    return [name, *(f"{count:,}" for count in counts), *times, f"{same} of {len(ids)}"]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--gsm8k", default="openai/gsm8k", help="A folder or a Hub id.")
    parser.add_argument("--models", nargs="+", default=["HuggingFaceTB/SmolLM2-135M"], help="Models or run folders.")
    parser.add_argument("--questions", type=int, default=96)
    args = parser.parse_args()
    data = build_math(args.gsm8k, args.gsm8k)
    header = ["model", "tokens", "rows at the limit", "seconds", "stock seconds", "speed-up", "same outputs"]
    report("Generation", [header, *(compare(data, name, args.questions) for name in args.models)])


if __name__ == "__main__":
    main()

"""python -m benchmarks.generation [--gsm8k SOURCE] [--models NAME...] [--questions 96] [--tuning-steps 60]

Greedy outputs for GSM8K's questions, beside stock `generate`. Both have batches of 32 and a limit of 256 tokens.
Each model is timed as it is, when it seldom ends an output, and after a short LoRA run on GSM8K, when it mostly does.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.tables import report
from hf_cot import api
from hf_cot.data.chains import ChainDataset, evenly_spaced, write_rows
from hf_cot.generation.generator import Prompt
from hf_cot.generation.local import LocalGenerator
from hf_cot.models.encoding import encode_prompts
from hf_cot.models.loading import load_for_inference, load_tokenizer

BATCH, NEW_TOKENS = 32, 256


def compare(data: ChainDataset, name: str, questions: int) -> list[str]:
    model, tokenizer = load_for_inference(name, trust_remote_code=False), load_tokenizer(name)
    prompts = write_rows(data.task, evenly_spaced(data.splits["test"], questions).to_pylist(), "cot", data.style)[0]
    ids = encode_prompts(tokenizer, prompts)
    asked = [Prompt(row, text, NEW_TOKENS, data.task.has_answered) for row, text in zip(ids, prompts, strict=True)]
    generator = LocalGenerator(model, tokenizer, None, BATCH)
    generator.generate([asked[0]._replace(limit=2)])  # reads every weight before a clock starts

    start = time.perf_counter()
    ours = generator.generate(asked)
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
    return [*(f"{count:,}" for count in counts), *times, f"{same} of {len(ids)}"]


def tuned(name: str, data: Path, steps: int, out: Path) -> str:
    flags: dict[str, Any] = {"model_name_or_path": name, "use_peft": True, "per_device_train_batch_size": 4}
    flags |= {"max_steps": steps, "learning_rate": 1e-3, "warmup_steps": 0, "max_eval_samples": 1, "max_new_tokens": 1}
    api.train(data, out=out, overwrite=True, **flags)
    return str(out)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--gsm8k", default="openai/gsm8k", help="A folder or a Hub id.")
    parser.add_argument("--models", nargs="+", default=["HuggingFaceTB/SmolLM2-135M"], help="Models or run folders.")
    parser.add_argument("--questions", type=int, default=96)
    parser.add_argument("--tuning-steps", type=int, default=60, help="0 leaves the tuned model out.")
    args = parser.parse_args()
    rows = [["model", "tokens", "rows at the limit", "seconds", "stock seconds", "speed-up", "same outputs"]]
    with tempfile.TemporaryDirectory() as folder:
        data = api.build_chains("math", Path(folder, "data"), False, {"train": args.gsm8k, "test": args.gsm8k})
        for name in args.models:
            rows.append([name, *compare(data, name, args.questions)])
            if args.tuning_steps:
                run = tuned(name, Path(folder, "data"), args.tuning_steps, Path(folder, "run"))
                rows.append([f"{name}, tuned", *compare(data, run, args.questions)])
    report("Generation", rows)


if __name__ == "__main__":
    main()

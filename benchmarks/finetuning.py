"""python -m benchmarks.finetuning [--gsm8k SOURCE] [--model NAME] [--generate-with NAME]

Tokens a second on GSM8K: LoRA tuning beside stock SFTTrainer, and generation beside a plain batched `generate`.
Padding is not counted, nor is what a model writes after it has answered.
"""

import argparse
import tempfile
import time
from functools import partial
from typing import Any

import torch
from peft import LoraConfig
from transformers import PrinterCallback
from trl import SFTConfig, SFTTrainer

from benchmarks.turns import TakeTurns, hardware, race
from hf_cot.core.printing import print_table
from hf_cot.core.task import Reasoning
from hf_cot.data.chains import ChainDataset, evenly_spaced, write_rows
from hf_cot.evaluation.generation import generate
from hf_cot.methods.sft import sft_trainer
from hf_cot.methods.sft.finetune import tokenized_rows
from hf_cot.models.encoding import encode_prompts
from hf_cot.models.loading import default_device, load_model, load_tokenizer
from hf_cot.tasks.math.builder import build_math
from hf_cot.training.config import build_config

CUDA = torch.cuda.is_available()
DTYPE = "bfloat16" if CUDA else "float32"
BATCH, QUESTIONS, NEW_TOKENS = 32, 64, 256


def _train(trainer: Any, turns: TakeTurns) -> None:
    turns.count_tokens = lambda: trainer._total_train_tokens
    trainer.add_callback(turns)
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def hf_cot(data: ChainDataset, model: str, reasoning: Reasoning, turns: TakeTurns) -> None:
    with tempfile.TemporaryDirectory() as folder:
        given = {"model_name_or_path": model, "use_peft": True, "dataset_name": "gsm8k", "reasoning": reasoning}
        config = build_config(given | {"output_dir": folder, "disable_tqdm": True, "save_strategy": "no"})
        _train(sft_trainer(config, data, data.style), turns)


def stock(data: ChainDataset, model: str, reasoning: Reasoning, turns: TakeTurns) -> None:
    tokenizer = load_tokenizer(model)
    with tempfile.TemporaryDirectory() as folder:
        args = SFTConfig(
            folder,
            per_device_train_batch_size=4,
            bf16=CUDA,
            use_cpu=not CUDA,
            gradient_checkpointing=CUDA,
            disable_tqdm=True,
            save_strategy="no",
            dataset_kwargs={"skip_prepare_dataset": True},
        )
        rows = tokenized_rows(data, tokenizer, reasoning, data.style, 512)
        lora = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=16, target_modules="all-linear")
        base = load_model(model, dtype=DTYPE)
        _train(SFTTrainer(base, args, train_dataset=rows, processing_class=tokenizer, peft_config=lora), turns)


def generation(data: ChainDataset, name: str) -> list[float]:
    """Tokens a second for hf_cot and for `generate`, taking turns on the two halves of the questions."""
    model, tokenizer = load_model(name, dtype=DTYPE).to(default_device()), load_tokenizer(name)
    prompts = write_rows(data.task, evenly_spaced(data.splits["test"], 2 * QUESTIONS).to_pylist(), "cot", data.style)[0]
    tokens, seconds = 0, [0.0, 0.0]
    for half in (prompts[::2], prompts[1::2]):
        start = time.perf_counter()
        ids = encode_prompts(tokenizer, half)
        outputs = generate(model, tokenizer, ids, [NEW_TOKENS] * len(ids), BATCH, data.task.has_answered)
        middle = time.perf_counter()
        for first in range(0, len(half), BATCH):
            batch = tokenizer(half[first : first + BATCH], padding=True, padding_side="left", return_tensors="pt")
            options = {"do_sample": False, "use_cache": True, "pad_token_id": tokenizer.pad_token_id}
            model.generate(**batch.to(model.device), max_new_tokens=NEW_TOKENS, **options).cpu()
        seconds = [seconds[0] + middle - start, seconds[1] + time.perf_counter() - middle]
        tokens += sum(len(tokenizer.tokenize(output.text)) for output in outputs)
    return [tokens / value for value in seconds]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--gsm8k", default="openai/gsm8k", help="A folder or a Hub id.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--generate-with", help="A tuned model or a run folder. Default: --model.")
    args = parser.parse_args()
    data = build_math(args.gsm8k, args.gsm8k)
    speeds = {}
    for reasoning in ("cot", "direct"):
        contestants: Any = {run.__name__: partial(run, data, args.model, reasoning) for run in (hf_cot, stock)}
        results = race(contestants, steps=10 if CUDA else 1, turns=12).values()
        speeds[f"LoRA, {reasoning}"] = [
            sum(t.tokens for t in turns) / sum(t.seconds for t in turns) for turns in results
        ]
    speeds["generation"] = generation(data, args.generate_with or args.model)
    rows = [[job, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"] for job, (ours, theirs) in speeds.items()]
    print_table(f"Tokens a second ({hardware()})", [["job", "hf_cot", "stock", "speed-up"], *rows])


if __name__ == "__main__":
    main()

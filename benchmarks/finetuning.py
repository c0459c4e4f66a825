"""python -m benchmarks.finetuning [--gsm8k SOURCE] [--model NAME]

Tokens a second of LoRA tuning on GSM8K, beside stock SFTTrainer. Padding is not counted.
"""

import argparse
import tempfile
from functools import partial
from typing import Any

import torch
from peft import LoraConfig
from transformers import PrinterCallback
from trl import SFTConfig, SFTTrainer

from benchmarks.tables import report
from benchmarks.turns import TakeTurns, race
from hf_cot.data.chains import ChainDataset, write_rows
from hf_cot.methods.sft.finetune import labelled_rows
from hf_cot.models.encoding import encode_rows
from hf_cot.models.loading import load_model, load_tokenizer
from hf_cot.plugins.task import Reasoning
from hf_cot.tasks.math.builder import build_math
from hf_cot.training.config import build_config
from hf_cot.training.examples import Example, Examples

CUDA = torch.cuda.is_available()
DTYPE = "bfloat16" if CUDA else "float32"


def _train(trainer: Any, turns: TakeTurns) -> None:
    turns.count_tokens = lambda: trainer._total_train_tokens
    trainer.add_callback(turns)
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def hf_cot(data: ChainDataset, model: str, reasoning: Reasoning, turns: TakeTurns) -> None:
    with tempfile.TemporaryDirectory() as folder:
        given = {"model_name_or_path": model, "use_peft": True, "dataset_name": "gsm8k", "reasoning": reasoning}
        config = build_config(given | {"output_dir": folder, "disable_tqdm": True, "save_strategy": "no"})
        _train(config.method.trainer(config, data, None), turns)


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
        texts = write_rows(data.task, data.splits["train"].to_pylist(), reasoning, data.style)
        rows = labelled_rows(Examples.of([Example(*pair) for pair in encode_rows(tokenizer, *texts)]), reasoning)
        lora = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=16, target_modules="all-linear")
        base = load_model(model, dtype=DTYPE)
        _train(SFTTrainer(base, args, train_dataset=rows, processing_class=tokenizer, peft_config=lora), turns)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--gsm8k", default="openai/gsm8k", help="A folder or a Hub id.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    args = parser.parse_args()
    data = build_math(args.gsm8k, args.gsm8k)
    speeds = {}
    for reasoning in ("cot", "direct"):
        contestants: Any = {run.__name__: partial(run, data, args.model, reasoning) for run in (hf_cot, stock)}
        results = race(contestants, steps=10 if CUDA else 1, turns=12).values()
        speeds[f"LoRA, {reasoning}"] = [
            sum(t.tokens for t in turns) / sum(t.seconds for t in turns) for turns in results
        ]
    rows = [[job, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"] for job, (ours, theirs) in speeds.items()]
    report("Tokens a second", [["job", "hf_cot", "stock", "speed-up"], *rows])


if __name__ == "__main__":
    main()

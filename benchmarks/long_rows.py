"""python -m benchmarks.long_rows

A training step on one row of 2,000 tokens and on one of 20,000, in CPU time on one thread, beside attention alone.
The last release takes only the shorter: from scratch, it would keep several tensors of 4 GB for the longer.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
import torch.nn.functional as F
from transformers import TrainerCallback

from benchmarks.random_rows import Rows, save_llama, train
from benchmarks.released import unpack_release
from benchmarks.turns import peak_bytes

SHORT, LONG, QUESTION = 2_000, 20_000, 100
BLOCKS, WIDTH, HEADS = 2, 64, 2
SHAPE = {"num_hidden_layers": BLOCKS, "hidden_size": WIDTH, "intermediate_size": 176, "num_attention_heads": HEADS}


class FirstSteps(TrainerCallback):
    """Ends the run after so many steps, and keeps their times and the memory that they added."""

    def __init__(self, steps: int) -> None:
        self.steps, self.bytes_before = steps, 0
        self.seconds: list[float] = []

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self.bytes_before = self.bytes_before or psutil.Process().memory_info().rss
        self.start = time.process_time()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.seconds.append(time.process_time() - self.start)
        if len(self.seconds) == self.steps:
            sys.exit()


def step(release: Path | None, tokens: int, flags: dict[str, Any]) -> tuple[float, int]:
    """The seconds of the quickest step, and the bytes at the peak beyond those before the first."""
    steps, rows = FirstSteps(2 if tokens == SHORT else 1), Rows(2, range(QUESTION, QUESTION + 1), tokens - QUESTION - 4)
    with suppress(SystemExit):
        train(release, rows, flags | {"per_device_train_batch_size": 1}, steps)
    return min(steps.seconds), peak_bytes() - steps.bytes_before


def attention_seconds(tokens: int) -> float:
    """Of SDPA's causal kernel in every block, forward and backward."""
    states = torch.randn(3, 1, HEADS, tokens, WIDTH // HEADS, requires_grad=True)
    start = time.process_time()
    F.scaled_dot_product_attention(states[0], states[1], states[2], is_causal=True).sum().backward()
    return BLOCKS * (time.process_time() - start)


def main() -> None:
    from benchmarks.tables import report  # it imports hf_cot, which a process of the release must not

    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["trl.trainer.sft_trainer"])  # so that the libraries are imported once
    torch.set_num_threads(1)
    attention = {tokens: attention_seconds(tokens) for tokens in (LONG, SHORT)}
    table = [["job", "code", "tokens", "seconds", "attention alone", "the rest, ms a token", "peak MB of the step"]]
    with tempfile.TemporaryDirectory() as folder:
        release = unpack_release(Path(folder))
        llama = save_llama(Path(folder, "llama"), max_position_embeddings=LONG, **SHAPE)
        lora = {"model_name_or_path": llama, "use_peft": True, "max_length": LONG}
        jobs: dict[str, Any] = {"from scratch": {"model_config": str(llama)}, "LoRA": lora}
        for job, flags in jobs.items():
            for code, tokens in ((release, SHORT), (None, SHORT), (None, LONG)):
                with ProcessPoolExecutor(1, processes) as own_process:
                    seconds, peak = own_process.submit(step, code, tokens, flags).result()
                figures = seconds, attention[tokens], 1e3 * (seconds - attention[tokens]) / tokens
                name = "last release" if code else "hf_cot"
                table.append([job, name, f"{tokens:,}", *(f"{each:.2f}" for each in figures), f"{peak / 1e6:,.0f}"])
    report("A step on one long row", table)


if __name__ == "__main__":
    main()

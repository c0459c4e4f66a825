"""python -m benchmarks.latent

A training step of `--method latent` with six latents, beside that of the last release, in CPU time on one thread.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.random_rows import Rows, save_llama, train
from benchmarks.released import unpack_release
from benchmarks.turns import race

SIX_LATENTS = {"method": "latent", "reasoning": "direct", "latents_per_step": 6}
# SmolLM2-135M's, with 4 of its 30 blocks.
SHAPE = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 4}
HEADS = {"num_attention_heads": 9, "num_key_value_heads": 3}


def main() -> None:
    from benchmarks.tables import report  # it imports hf_cot, which a process of the release must not

    table = [["job", "hf_cot, ms", "last release, ms", "speed-up"]]
    with tempfile.TemporaryDirectory() as folder:
        release, llama = unpack_release(Path(folder)), save_llama(Path(folder, "llama"), **SHAPE, **HEADS)
        jobs: dict[str, tuple[Any, ...]] = {
            "the demo's model and graph": (None, {}, 3, 9),
            "LoRA on a Llama": (Rows(64, range(80, 120), 1), {"model_name_or_path": llama, "use_peft": True}, 1, 4),
        }
        for job, (rows, flags, steps, turns) in jobs.items():
            codes = {"hf_cot": None, "release": release}
            runs: Any = {name: partial(train, code, rows, SIX_LATENTS | flags) for name, code in codes.items()}
            results = race(runs, steps, turns).values()
            ours, theirs = (statistics.median(turn.cpu_seconds for turn in taken) / steps for taken in results)
            table.append([job, f"{1e3 * ours:,.0f}", f"{1e3 * theirs:,.0f}", f"{theirs / ours:.2f}"])
    report("A step with six latents, median", table)


if __name__ == "__main__":
    main()

"""python -m benchmarks.gpu_check [--gsm8k SOURCE] [--out outputs/gpu-check] [--minutes 10] [--allow-cpu]

The GPU tests, a short run of each method, and the benchmarks, as one table. The first two run side by side, and each
benchmark then has the device to itself. A check that overruns its share of the time is stopped and counts as failed.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.tables import COLLECTED
from benchmarks.turns import hardware
from hf_cot.core.files import read_json, read_json_lines, write_text
from hf_cot.plugins.registry import METHODS

# Of a step from scratch, against stock SFTTrainer.
TARGET = 5
# The share of the time that the tests and the methods may take together, and that is kept for starting and ending.
_TESTS_SHARE, _SPARE_SHARE = 0.4, 0.04


class Check(NamedTuple):
    name: str
    words: list[str]
    """What follows `python -m`."""
    target: float | None = None


def rows_of(out: Path, seconds: float, check: Check) -> list[list[str]]:
    log, speed_ups, scores = (out / f"{check.name}{end}" for end in (".log", ".jsonl", "/eval_results.json"))
    speed_ups.unlink(missing_ok=True)
    start, environment = time.perf_counter(), os.environ | {COLLECTED: str(speed_ups)}
    with log.open("w") as file:
        command = [sys.executable, "-m", *check.words]
        process = subprocess.Popen(command, stdout=file, stderr=file, env=environment, start_new_session=True)
        try:
            outcome = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    taken = f"{time.perf_counter() - start:.0f}"
    if outcome == "passed" and speed_ups.exists():
        return [
            [f"{check.name}: {name}", f"{value} times its baseline", _verdict(float(value), check.target), taken]
            for name, value in read_json_lines(speed_ups)
        ]
    if outcome == "passed" and scores.exists():
        return [[check.name, f"{read_json(scores)['eval_atomic_id_accuracy']:.3f} on facts", outcome, taken]]
    last = log.read_text(errors="replace").strip().rpartition("\n")[2].rpartition("\r")[2]
    return [[check.name, last.strip("= ").replace("|", " ")[:100], outcome, taken]]


def _verdict(speed_up: float, target: float | None) -> str:
    return "passed" if target is None else f"{'meets' if speed_up >= target else 'misses'} the target of {target}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--gsm8k", default="openai/gsm8k", help="A folder or a Hub id.")
    parser.add_argument("--out", type=Path, default=Path("outputs/gpu-check"))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--allow-cpu", action="store_true", help="Rehearse it where there is no GPU.")
    args = parser.parse_args()
    if not (torch.cuda.is_available() or args.allow_cpu):
        raise SystemExit("torch finds no CUDA device.")
    args.out.mkdir(parents=True, exist_ok=True)
    budget = 60 * args.minutes
    deadline = time.perf_counter() + budget * (1 - _SPARE_SHARE)

    short = ["hf_cot", "train", "--max_steps", "60", "--warmup_steps", "5", "--max_eval_samples", "100", "--overwrite"]
    together = [Check("tests", ["pytest", "-q", "-m", "gpu", "--numprocesses", "4", "tests/training/test_gpu.py"])]
    together += [
        Check(name, [*short, "--method", name, "--output_dir", str(args.out / name)]) for name in METHODS.all()
    ]
    with ThreadPoolExecutor(len(together)) as pool:
        rows = [row for found in pool.map(partial(rows_of, args.out, budget * _TESTS_SHARE), together) for row in found]

    alone = [
        Check("patching", ["benchmarks.patching"]),
        Check("heads", ["benchmarks.heads"]),
        Check(
            "generation", ["benchmarks.generation", "--gsm8k", args.gsm8k, "--questions", "64", "--tuning-steps", "0"]
        ),
        Check("finetuning", ["benchmarks.finetuning", "--gsm8k", args.gsm8k]),
    ]
    # The step has the target, so it goes first with up to half of what is left. The others share the rest evenly.
    step = Check("step", ["benchmarks.training", "--sizes", "demo", "2x768"], TARGET)
    rows += rows_of(args.out, (deadline - time.perf_counter()) / 2, step)
    for index, check in enumerate(alone):
        rows += rows_of(args.out, (deadline - time.perf_counter()) / (len(alone) - index), check)

    lines = [["check", "figure", "outcome", "seconds"], ["---"] * 4, *rows]
    table = f"{hardware()}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    write_text(args.out / "table.md", table)
    print(f"{table}\nThe table and each check's log are in {args.out}.")
    sys.exit(any(row[2] in ("failed", "out of time") for row in rows))


if __name__ == "__main__":
    main()

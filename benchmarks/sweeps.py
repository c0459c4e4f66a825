"""python -m benchmarks.sweeps [--keep FOLDER]

A sweep of 24 short runs, the same command again, and a report on 100 runs, each beside the last release.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.released import unpack_release
from benchmarks.tables import report
from hf_cot.core.files import read_json, write_json

REPOSITORY = Path(__file__).parent.parent
DATA = {"entities": 100, "relations": 10, "out_degree": 8, "ood_fraction": 0.2, "ratio": 3.6}
TRAIN = {"max_steps": 50, "eval_steps": 25, "n_embd": 64, "per_device_train_batch_size": 128, "max_eval_samples": 200}
GRID = {"reasoning": ["cot", "direct"], "learning_rate": [1e-3, 2e-3, 4e-3, 8e-3]}
SEEDS = [0, 1, 2]


class Time(NamedTuple):
    seconds: float
    cpu_seconds: float


def timed(package: Path, folder: Path, *words: object, **environment: str) -> Time:
    """`hf-cot WORDS` in the folder, from the code in `package`."""

    def now() -> Time:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Time(time.perf_counter(), used.ru_utime + used.ru_stime)

    command, start = [sys.executable, "-m", "hf_cot", *map(str, words)], now()
    environment = {**os.environ, "PYTHONPATH": str(package), **environment}
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise SystemExit(ended.stderr[-2000:])
    return Time(*(after - before for before, after in zip(start, now(), strict=True)))


def copy_to_hundred(sweep: Path, larger: Path) -> None:
    """A sweep of 20 settings and 5 seeds, whose runs are copies of those of a smaller one."""
    record, cells = read_json(sweep / "hf_cot_sweep.json"), []
    for number in range(20):
        cell = record["cells"][number % len(record["cells"])]
        rate, names = f"{(number + 1) * 5e-4:.4g}", [f"{number}-{seed}" for seed in range(5)]
        for seed, name in enumerate(names):
            run, source = larger / "runs" / name, sweep / "runs" / cell["runs"][seed % len(SEEDS)]
            shutil.copytree(source, run, ignore=shutil.ignore_patterns("checkpoint-*", "*.safetensors"))
            own = read_json(run / "hf_cot_run.json")
            own["settings"] |= {"seed": seed, "learning_rate": float(rate)}
            write_json(run / "hf_cot_run.json", own | {"id": name})
        cells.append(cell | {"settings": cell["settings"] | {"learning_rate": rate}, "runs": names})
    write_json(larger / "hf_cot_sweep.json", record | {"cells": cells, "seeds": list(range(5))})


def check_same_as_alone(folder: Path) -> None:
    """The run that began last, after 23 others, has the weights of `hf-cot train` on as many threads."""
    cell = read_json(folder / "out/hf_cot_sweep.json")["cells"][-1]
    run, [data] = folder / "out/runs" / cell["runs"][-1], (folder / "out/data").iterdir()
    flags = TRAIN | cell["settings"] | {"seed": SEEDS[-1], "dataset_name": data, "output_dir": "alone"}
    log = (folder / "out/logs" / f"{run.name}.log").read_text()
    threads = {"OMP_NUM_THREADS": log.partition("(threads: ")[2].partition(")")[0]} if "(threads: " in log else {}
    timed(REPOSITORY, folder, "train", *(f"--{name}={value}" for name, value in flags.items()), **threads)
    same = (run / "model.safetensors").read_bytes() == (folder / "alone/model.safetensors").read_bytes()
    print(f"The last run of the sweep has {'the same' if same else 'OTHER'} weights when it is trained alone.")


def measure(work: Path) -> list[list[str]]:
    packages = {work / "ours": REPOSITORY, work / "theirs": unpack_release(work)}
    for folder, package in packages.items():
        folder.mkdir()
        file = {"data": DATA, "train": TRAIN, "grid": GRID, "seeds": SEEDS, "out": "out"}
        (folder / "sweep.yaml").write_text(yaml.safe_dump(file, sort_keys=False))
        subprocess.run([sys.executable, "-m", "compileall", "-q", package / "hf_cot"], check=True)  # as pip would

    def row(name: str, *words: str) -> list[str]:
        ours, theirs = (timed(package, folder, *words) for folder, package in packages.items())
        return [name, *(f"{value:.1f}" for value in (*ours, *theirs)), f"{theirs.seconds / ours.seconds:.1f}"]

    rows = [row("a sweep of 24 runs", "sweep", "sweep.yaml"), row("the same again", "sweep", "sweep.yaml")]
    for folder in packages:
        copy_to_hundred(folder / "out", folder / "hundred")
    rows.append(row("report on a sweep of 100 runs", "report", "hundred"))
    rows.append(row("report on a folder of 100 runs", "report", "hundred/runs"))
    check_same_as_alone(work / "ours")
    return [["command", "seconds", "CPU seconds", "last release", "its CPU seconds", "speed-up"], *rows]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--keep", type=Path, help="A new folder to work in, which is then kept.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = (args.keep or Path(name)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        report("Sweeps and reports", measure(work))


if __name__ == "__main__":
    main()

"""python -m benchmarks.commands [--only train launch demo full_graph circuit] [--words-run FOLDER]

Whole commands as they are typed, start-up included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.tables import report
from hf_cot.core.files import read_json

REPOSITORY = Path(__file__).parent.parent
HF_COT = ["-m", "hf_cot"]


def timed(folder: Path, *words: object) -> float:
    folder.mkdir(exist_ok=True)
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(REPOSITORY)}
    command = [sys.executable, *map(str, words)]
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise SystemExit(ended.stderr[-2000:])
    return time.perf_counter() - start


def ood(runs: list[Path]) -> str:
    return " ".join(f"{read_json(run / 'eval_results.json')['eval_test_ood_accuracy']:.3f}" for run in runs)


def words_run(folder: Path) -> Path:
    """The first CoT run of recipes/beyond/words.yaml."""
    recipe = yaml.safe_load((REPOSITORY / "recipes/beyond/words.yaml").read_text())
    (folder / "words.yaml").write_text(yaml.safe_dump({part: recipe[part] for part in ("data", "train")}))
    timed(folder, *HF_COT, "sweep", "words.yaml", "--out", "words")
    return next(folder.glob("words/runs/*"))


def measure(name: str, folder: Path, run: Path | None) -> tuple[float, str]:
    """The seconds, and what came of it."""
    if name in ("train", "launch"):
        launch = ["-m", "accelerate.commands.launch", REPOSITORY / "recipes/sft_cot.py"]
        seconds = timed(folder, *(launch if name == "launch" else [*HF_COT, "train"]))
        training = read_json(folder / "outputs/cot/train_results.json")["train_runtime"]
        return seconds, f"{training:.1f} s of training"
    if name == "demo":
        return timed(folder, *HF_COT, "demo"), ood([folder / f"outputs/demo/{arm}" for arm in ("cot", "direct")])
    if name == "full_graph":
        seconds = timed(folder, *HF_COT, "sweep", REPOSITORY / "recipes/beyond/full_graph.yaml", "--out", "out")
        return seconds, ood(list(folder.glob("out/runs/*")))
    seconds = timed(folder, *HF_COT, "circuit", run, "--out", "out")
    stages = [stage for split in read_json(folder / "out/circuit.json")["splits"].values() for stage in split]
    kept = (
        sum(each["status"] == "kept" for stage in stages for each in stage[part]) for part in ("nodes", "connections")
    )
    return seconds, "{} nodes, {} connections".format(*kept)


def main() -> None:
    names = ["train", "launch", "demo", "full_graph", "circuit"]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--words-run", type=Path, help="Pythia-70M, tuned on a graph in words. Default: train one.")
    args = parser.parse_args()
    rows = [["command", "seconds", "result"]]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run = (args.words_run or words_run(work)).resolve() if "circuit" in args.only else None
        for command in args.only:
            seconds, result = measure(command, work / command, run)
            rows.append([command, f"{seconds:.1f}", result])
    report("Whole commands", rows)


if __name__ == "__main__":
    main()

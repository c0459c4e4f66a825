"""python -m benchmarks.audit {moved,real} FILE

How well an untuned model's audit ranks wrong solutions of GSM8K, beside their length alone.

`moved` takes GSM8K's train.jsonl, and moves one result by 1 or 2 in three rows of ten. `real` takes
example_model_solutions.jsonl, and draws one model's solution to each question. It is wrong if its answer is.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

import hf_cot
from hf_cot.analysis.audit.checking import auroc
from hf_cot.core.blocks import share_text
from hf_cot.core.files import read_json_lines, write_json_lines
from hf_cot.core.printing import print_table
from hf_cot.data.chains import ChainDataset
from hf_cot.data.folder import write_dataset
from hf_cot.evaluation.intervals import share
from hf_cot.tasks.math.noise import SKIPPED, noisy_step

MODEL = "HuggingFaceTB/SmolLM2-135M"
WRONG_SHARE = 0.3


def built(rows: list[dict[str, str]], folder: Path) -> ChainDataset:
    write_json_lines(folder / "train.jsonl", rows)
    write_json_lines(folder / "test.jsonl", [{"question": "What is 1 + 1?", "answer": "1 + 1 = 2\n#### 2"}])
    return hf_cot.build("math", train=folder / "train.jsonl", test=folder / "test.jsonl").chains


def with_one_result_moved(row: dict[str, Any], rng: Random) -> dict[str, Any]:
    """`--noise-ratio` also skips results, and hits long chains more often. Both would flatter the audit."""
    moved = {at: noisy_step(step, 0.5 + rng.random() / 2) for at, step in enumerate(row["steps"])}
    places = [at for at, step in moved.items() if step != row["steps"][at] and SKIPPED not in step]
    if rng.random() >= WRONG_SHARE or not places:
        return row
    steps, at = list(row["steps"]), rng.choice(places)
    steps[at] = moved[at]
    return row | {"steps": steps, "clean_steps": row["steps"], "clean_answer": row["answer"]}


def moved_results(source: list[Any], folder: Path, rng: Random) -> tuple[ChainDataset, list[bool]]:
    data = built(source, folder)
    rows = [with_one_result_moved(row, rng) for row in data.splits["train"].to_pylist()]
    train = pa.Table.from_pylist(rows, schema=data.splits["train"].schema)
    return replace(data, splits=data.splits | {"train": train}), [row["clean_answer"] is not None for row in rows]


def real_solutions(source: list[Any], folder: Path, rng: Random) -> tuple[ChainDataset, list[bool]]:
    """One that was cut off before its answer is left out."""
    rows, is_wrong = [], {}
    for row in source:
        drawn = rng.choice([value for value in row.values() if isinstance(value, dict)])
        working, marker, answer = drawn["solution"].rpartition("\nA:")
        if marker:
            rows.append({"question": row["question"], "answer": f"{working}\n####{answer}"})
            is_wrong[" ".join(row["question"].split())] = not drawn["is_correct"]
    data = built(rows, folder)
    return data, [is_wrong[" ".join(question.split())] for question in data.splits["train"]["question"].to_pylist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("moved", "real"))
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, default=300, help="The first so many.")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--cut", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="A new folder that keeps the dataset and the audit.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        make, out = moved_results if args.kind == "moved" else real_solutions, args.out or Path(temporary)
        data, labels = make(read_json_lines(args.file)[: args.rows], Path(temporary), Random(args.seed))
        write_dataset(data, out / "data")
        result = hf_cot.analyze(args.model, "audit", dataset=out / "data", cut=args.cut, out=out / "audit")
    frame, wrong = result.to_frame().sort_values("row"), np.array(labels)
    suspect = (frame["verdict"] == "suspect").to_numpy()
    found = {
        "AUROC of the audit": auroc(frame["suspicion"].to_numpy(), wrong),
        "AUROC of the chain's characters": auroc(frame["steps"].str.len().to_numpy(), wrong),
        f"precision at the cut of {result['cut']:g}": share(wrong[suspect].sum(), suspect.sum()),
        "recall": share(suspect[wrong].sum(), wrong.sum()),
        "right rows that are suspect": share(suspect[~wrong].sum(), (~wrong).sum()),
    }
    if result["against_record"]:
        found["wrong rows whose step is named"] = result["against_record"]["step_accuracy"]
    rows = [[name, str(value["n"]), share_text(value)] for name, value in found.items()]
    print_table(f"{wrong.sum()} of {len(wrong)} rows are wrong", [["measure", "rows", "with its 95% interval"], *rows])


if __name__ == "__main__":
    main()

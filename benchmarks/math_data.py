"""python -m benchmarks.math_data [--rows 400000]

Seconds and peak memory of `hf-cot data math` on rows shaped like MetaMathQA's, start-up included, and how the time
to find an answer grows on text that is built to slow it down.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from hf_cot.core.printing import print_table
from hf_cot.tasks.math.answers import final_answer, has_answered
from hf_cot.tasks.math.paper_rule import paper_answer

REPEATED = ("1", "1,111", "\\boxed{", "The answer is: ", "#### a\n", "answer is ", "$\\(", "a", " ", "1 = 2. ")


def metamath_row(rng: Random) -> dict[str, str]:
    """About 1 kB, as in MetaMathQA: 395,000 rows in a file of 396 MB."""
    start, *gains = (rng.randrange(2, 9000) for _ in range(6))
    story = f"Ann\N{RIGHT SINGLE QUOTATION MARK}s shop has {start} pens in stock on Monday morning. "
    story += f"On the next five days it takes deliveries of {', '.join(map(str, gains))} pens, and sells none of them. "
    lines, total = ["To find the total, we add each delivery to the stock."], start
    for gain in gains:
        lines.append(f"After the next delivery, the shop has {total} + {gain} = {total + gain} pens in stock.")
        total += gain
    return {
        "type": "GSM_Rephrased",
        "query": f"{story}What is the number of pens in stock at the end?",
        "original_question": f"{story}How many pens does the shop have after that?",
        "response": "\n".join([*lines, f"So it has {total} pens.", f"#### {total}", f"The answer is: {total}"]),
    }


def write_rows(path: Path, rows: int) -> Path:
    rng, array = Random(rows), path.suffix == ".json"
    with path.open("w", encoding="utf-8") as file:
        file.write("[" * array)
        for row in range(rows):
            file.write(json.dumps(metamath_row(rng)) + ("," if array and row < rows - 1 else "") + "\n")
        file.write("]" * array)
    return path


def convert(suffix: str, rows: int, noise: float) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train, test = write_rows(folder / f"train{suffix}", rows), write_rows(folder / "test.jsonl", 1319)
        flags = {"--out": folder / "data", "--train": train, "--test": test, "--noise-ratio": noise}
        command = [sys.executable, "-m", "hf_cot", "data", "math", *(f"{k}={v}" for k, v in flags.items())]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds, size = time.perf_counter() - start, train.stat().st_size
    if status:
        sys.exit("The conversion failed.")
    peak, cpu = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), usage.ru_utime + usage.ru_stime
    return [
        suffix,
        f"{rows:,}",
        f"{size / 1e6:.0f}",
        f"{noise:g}",
        f"{seconds:.1f}",
        f"{cpu:.1f}",
        f"{peak / 1e6:,.0f}",
    ]


def extraction(piece: str) -> list[str]:
    row = [repr(piece)]
    for length in (100_000, 1_000_000):
        text, start = piece * (length // len(piece)), time.process_time()
        for rule in (final_answer, paper_answer, has_answered):
            rule(text)
        row.append(f"{1000 * (time.process_time() - start):.0f}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    rows = parser.parse_args().rows
    print_table("Finding an answer, in ms", [["repeated", "100 kB", "1 MB"], *map(extraction, REPEATED)])
    cases = [(".jsonl", rows // 4, 0), (".jsonl", rows, 0), (".jsonl", rows // 4, 1), (".jsonl", rows, 1)]
    header = ["file", "rows", "file MB", "noise", "seconds", "CPU seconds", "peak MB"]
    print_table("hf-cot data math", [header, *(convert(*case) for case in [*cases, (".json", rows, 0)])])


if __name__ == "__main__":
    main()

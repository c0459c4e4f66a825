"""python -m benchmarks.gpu_check [--out outputs/gpu-check] [--minutes 10] [--allow-cpu] [--shrunk]

The GPU tests, every method and analysis, and the benchmarks, as one table that grows as each check ends. It downloads
nothing. A check that fails, or overruns its share of the time, is a failed row, and the others go on.
"""

import argparse
import os
import platform
import re
import signal
import sys
import tempfile
import time
import tomllib
from collections.abc import Generator, Iterable
from contextlib import closing
from importlib import metadata
from pathlib import Path

from benchmarks.gpu_check.checks import side_by_side, timed
from benchmarks.gpu_check.running import FAILURES, Checker, Row

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# The share of the time that the untimed checks may take, and that is kept for ending.
_UNTIMED_SHARE, _SPARE_SHARE = 0.55, 0.04
_MOST_AT_ONCE = 12


def libraries() -> str:
    """Give the version of each library that hf_cot needs, which explains a failed import."""
    found = []
    for name in (re.split("[<>=]", each)[0] for each in PROJECT["dependencies"]):
        try:
            found.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            found.append(f"**no {name}**")
    return ", ".join(found)


def environment(work: Path) -> dict[str, str]:
    """Keep the checks offline, and let a checkout that was never installed give its version, which runs record."""
    record = work / f"hf_cot-{PROJECT['version']}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: hf_cot\nVersion: {PROJECT['version']}\n")
    path = os.pathsep.join(filter(None, [os.getcwd(), str(work), os.environ.get("PYTHONPATH")]))
    return os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "PYTHONPATH": path}


def all_rows(checker: Checker, work: Path, shrunk: bool, deadline: float) -> Generator[Row, None, None]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    seconds = (deadline - time.perf_counter()) * _UNTIMED_SHARE
    yield from checker.run(side_by_side(work, shrunk), min(cores, _MOST_AT_ONCE), seconds)
    benchmarks = timed(work, shrunk)
    for index, check in enumerate(benchmarks):
        # One with a target may take half of what is left. The others share it evenly.
        shares = 2 if check.target else len(benchmarks) - index
        yield from checker.run([check], 1, (deadline - time.perf_counter()) / shares)


def write_table(path: Path, title: str, rows: Iterable[Row]) -> int:
    """Print and save each row as it comes, and count those that failed."""
    with path.open("w", encoding="utf-8") as file:

        def write(line: str) -> None:
            print(line, file=file, flush=True)
            print(line, flush=True)

        write(f"{title}\n\n| {' | '.join(Row._fields)} |\n{'| --- ' * len(Row._fields)}|")
        failures = 0
        for row in rows:
            write(f"| {' | '.join(row)} |")
            failures += row.outcome in FAILURES
        write(f"\nFinished. Rows that failed, ran out of time or were not run: {failures}.")
    return failures


def main() -> None:
    start = time.perf_counter()
    import torch

    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/gpu-check"))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--allow-cpu", action="store_true", help="Rehearse it where there is no GPU.")
    parser.add_argument("--shrunk", action="store_true", help="Use tiny models and fewer steps.")
    args = parser.parse_args()
    if not (torch.cuda.is_available() or args.allow_cpu):
        raise SystemExit("torch finds no CUDA device.")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU"
    title = f"{device}{', shrunk' if args.shrunk else ''}. Python {platform.python_version()}, {libraries()}."
    args.out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the checks end with it
    # The folder is new each time: hf_cot would reuse an earlier check's runs and outputs, and test nothing.
    with tempfile.TemporaryDirectory() as work:
        checker = Checker(args.out.resolve(), environment(Path(work)))
        rows = all_rows(checker, Path(work), args.shrunk, start + 60 * args.minutes * (1 - _SPARE_SHARE))
        with closing(rows):
            failures = write_table(args.out / "table.md", title, rows)
    print(f"The table and each check's log are in {args.out}.")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()

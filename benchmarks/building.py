"""python -m benchmarks.building

Seconds and peak memory to build and write a composition dataset, once imports are done.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from hf_cot.core.printing import print_table
from hf_cot.data.building import Build

DATASETS: dict[str, dict[str, Any]] = {
    "the paper's": {},
    "four hops": {"hops": 4},
    "20,000 entities": {"entities": 20_000},
}


def measure(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        data = Build.of("composition", DATASETS[name]).write(Path(folder))
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [name, f"{data.sizes['train']:,}", f"{seconds:.1f}", f"{peak / 1e6:,.0f}"]


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(measure, DATASETS, chunksize=1)
    print_table("Building a dataset", [["dataset", "training rows", "seconds", "peak MB"], *rows])


if __name__ == "__main__":
    main()

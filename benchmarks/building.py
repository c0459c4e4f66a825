"""python -m benchmarks.building

Seconds and peak memory to build and write a dataset, once imports are done.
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

DATASETS: dict[str, tuple[str, dict[str, Any]]] = {
    "composition, the paper's": ("composition", {}),
    "composition, four hops": ("composition", {"hops": 4}),
    "composition, 20,000 entities": ("composition", {"entities": 20_000}),
    **{
        f"{name}, {rows:,}": (task, settings)
        for rows in (250_000, 1_000_000)
        for name, task, settings in (
            ("addition", "arithmetic", {"digits": 10, "min_digits": 4, "train_rows": rows}),
            ("S5", "state", {"group": "s5", "length": 10, "min_length": 4, "train_rows": rows}),
            ("comparison", "comparison", {"ratio": (rows - 20_000) / 18_000}),
        )
    },
}


def measure(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        data = Build.of(*DATASETS[name]).write(Path(folder))
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [name, f"{data.sizes['train']:,}", f"{seconds:.1f}", f"{peak / 1e6:,.0f}"]


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(measure, DATASETS, chunksize=1)
    print_table("Building a dataset", [["dataset", "training rows", "seconds", "peak MB"], *rows])


if __name__ == "__main__":
    main()

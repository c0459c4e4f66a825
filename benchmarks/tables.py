"""A benchmark's table. `gpu_check` names a file in which it collects the speed-ups of all."""

import json
import os

from benchmarks.gpu_check.running import COLLECTED
from benchmarks.turns import hardware
from hf_cot.core.printing import print_table


def report(title: str, rows: list[list[str]]) -> None:
    """The first row is the header. A benchmark that `gpu_check` runs has a column `speed-up`."""
    print_table(f"{title} ({hardware()})", rows)
    if path := os.environ.get(COLLECTED):
        with open(path, "a", encoding="utf-8") as file:
            file.writelines(json.dumps([row[0], row[rows[0].index("speed-up")]]) + "\n" for row in rows[1:])

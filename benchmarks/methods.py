"""python -m benchmarks.methods [--graph demo|paper]

A step of `sft` from scratch beside one of a user's methods, and beside one on a dataset that has a single long row.
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import torch.nn.functional as F
from torch import Tensor

from benchmarks.tables import report
from benchmarks.turns import TakeTurns, race
from hf_cot import MethodTrainer
from hf_cot.data.building import Build
from hf_cot.tasks.composition import DEMO_SETTINGS
from hf_cot.training.config import build_config

STEPS, TURNS, LONG_ROW_HOPS = 5, 15, 300


class Weighted(MethodTrainer):
    def summed_loss(self, model: Any, input_ids: Tensor, targets: Tensor) -> Tensor:
        return (self.token_losses(model, input_ids, targets) * (1 + (targets % 2))).sum()


class FromLogits(MethodTrainer):
    def summed_loss(self, model: Any, input_ids: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(model(input_ids).logits.mT, targets, reduction="sum")


def _with_long_row(train: pa.Table) -> pa.Table:
    row = train.slice(len(train) - 1).to_pylist()[0]
    return pa.concat_tables(
        [train, pa.Table.from_pylist([row | {"steps": row["steps"] * LONG_ROW_HOPS}], train.schema)]
    )


def train(graph: str, style: str, kind: type[MethodTrainer] | None, has_long_row: bool, turns: TakeTurns) -> None:
    data = replace(Build.of("composition", DEMO_SETTINGS if graph == "demo" else {}).chains(), run_style=style)
    if has_long_row:
        data = replace(data, splits=data.splits | {"train": _with_long_row(data.splits["train"])})
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "eval_strategy": "no", "disable_tqdm": True}
        config = build_config({"output_dir": folder, "max_steps": 100_000, **quiet})
        trainer = (kind or config.method.trainer)(config, data, None)
        trainer.add_callback(turns)
        trainer.train_or_resume()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--graph", choices=("demo", "paper"), default="demo")
    graph, table = parser.parse_args().graph, [["style", "trainer", "ms", "times sft"]]
    kinds = {"sft": None, "overrides nothing": MethodTrainer, "weighs tokens": Weighted, "takes logits": FromLogits}
    for style in ("symbols", "coupled"):
        contestants = {name: partial(train, graph, style, kind, False) for name, kind in kinds.items()}
        contestants |= (
            {"sft, with one long row": partial(train, graph, style, None, True)} if style == "symbols" else {}
        )
        results = race(dict(contestants), STEPS, TURNS)
        times = {name: statistics.median(turn.seconds for turn in taken) / STEPS for name, taken in results.items()}
        table += [[style, name, f"{1e3 * time:.1f}", f"{time / times['sft']:.2f}"] for name, time in times.items()]
    report(f"A training step on the {graph}'s graph, median", table)


if __name__ == "__main__":
    main()

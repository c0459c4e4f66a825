"""The datasets that `make publish` builds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hf_cot.data.building import Build
from hf_cot.paper.graphs import NOISE
from hf_cot.paper.maths import NOISE_SCORES
from hf_cot.tasks.composition.settings import PAPER_RATIO

# NAME[:VARIANT] -> what builds it into a folder.
Builders = dict[str, Callable[[Path], object]]
# By variant, the settings of a task's datasets. The main one has no name.
Variants = dict[str, dict[str, Any]]

_RATIOS = (0.001, 0.9, 1.8, 3.6, 12.6)


def _graphs(graph: dict[str, Any]) -> Variants:
    variants: Variants = {"": {}} | {f"ratio-{ratio:g}": {"ratio": ratio} for ratio in _RATIOS}
    variants["test-3-hops"] = {"test_hops": (2, 3)}
    variants["train-3-hops"] = {"hops": (2, 3), "ratio": (graph.get("ratio", PAPER_RATIO), 3.6)}
    for target, ratio in (key for key in NOISE if key[1]):
        variants[f"noise-{target}-{ratio:g}"] = {"noise_ratio": ratio, "noise_target": target}
    return {name: graph | own for name, own in variants.items()}


def _maths(sources: dict[str, Any]) -> Variants:
    clean = {"train": "meta-math/MetaMathQA", "test": "openai/gsm8k", "limit": 100_000} | sources
    return {"": clean} | {f"noise-{ratio:g}": clean | {"noise_ratio": ratio} for ratio in NOISE_SCORES if ratio}


def paper_datasets(composition: dict[str, Any] | None = None, math: dict[str, Any] | None = None) -> Builders:
    """`composition` and `math` have settings to take the place of the paper's."""
    by_task: dict[str, Variants] = {
        "arithmetic": {"": {}, "multiply": {"operation": "multiply", "digits": 4}},
        "comparison": {"": {}},
        "composition": _graphs(composition or {}),
        "math": _maths(math or {}),
        "state": {"": {}, "s5": {"group": "s5", "length": 10}},
    }
    return {
        f"hf-cot-{task}:{variant}".removesuffix(":"): Build.of(task, settings).write
        for task, variants in by_task.items()
        for variant, settings in variants.items()
    }

"""The figures that Yao et al. print, and which runs they belong beside."""

from typing import NamedTuple

from hf_cot.runs import Run

SPLITS = ("atomic_id", "atomic_ood", "train_sample", "test_id", "test_ood")
RATIO = 7.2
# Whole-chain accuracy in percent, in the order of SPLITS, by noise target and ratio.
_NOISE = {
    ("answer", 0.05): (99.9, 100.0, 99.3, 99.0, 97.8),
    ("answer", 0.2): (100.0, 99.9, 98.9, 95.1, 77.6),
    ("answer", 0.4): (100.0, 99.9, 98.0, 86.6, 49.1),
    ("answer", 0.6): (100.0, 99.5, 96.8, 70.4, 30.9),
    ("answer", 0.8): (100.0, 99.2, 97.3, 42.6, 14.8),
    ("both", 0.05): (98.3, 99.7, 93.7, 55.4, 53.7),
    ("both", 0.1): (97.5, 97.4, 85.4, 29.8, 27.1),
    ("both", 0.2): (95.0, 92.2, 73.6, 11.5, 8.4),
    ("both", 0.4): (84.5, 72.4, 65.2, 2.1, 0.3),
    ("steps", 0.0): (100.0, 99.9, 99.9, 100.0, 99.4),
    ("steps", 0.05): (98.4, 99.4, 94.3, 53.3, 51.3),
    ("steps", 0.1): (97.9, 98.2, 86.3, 29.7, 29.5),
    ("steps", 0.2): (97.0, 94.5, 74.9, 10.6, 7.5),
    ("steps", 0.4): (89.6, 77.0, 68.7, 1.8, 0.3),
}
_NOISE_TABLES = {"answer": "Table 1", "both": "Table 2", "steps": "Table 3"}
# Table 4: GSM8K accuracy in percent.
_MATH = {
    "Llama-3.1-8B": {"untuned": 33.13, "direct": 22.79, "cot": 74.01},
    "Qwen2.5-3B": {"untuned": 14.56, "direct": 19.21, "cot": 78.81},
}
_MATH_NOISE_MODEL = "Qwen2.5-3B"
_MATH_NOISE = {0.0: 69.37, 0.4: 69.06, 0.8: 68.98, 1.0: 68.83}
# Figure 2, by reasoning, split and the token that the bridge is read at.
_BRIDGE_LAYERS = {("cot", "test_id", "r2"): 3, ("cot", "test_ood", "r2"): 5, ("direct", "test_id", "r1"): 5}
# E.1, under the names of a two-hop dataset's counts.
TWOHOP_COUNTS = {"rows_read": 82_020, "train_subset": 6_442, "test_subset": 2_320}


class Published(NamedTuple):
    source: str
    accuracies: tuple[float, ...]
    """Fractions."""


def noise_of(run: Run) -> tuple[str, float]:
    noise = run.dataset["noise"]
    return (noise["target"], noise["ratio"]) if noise else ("steps", 0.0)


def is_controlled(run: Run, hops: list[int]) -> bool:
    """Whether it is the paper's kind of run, at whatever scale: symbols of a random graph with facts held out."""
    built = run.dataset["build"]["settings"]
    symbols = run.dataset["task"] == "composition" and run.settings["chain_style"] == "symbols"
    return symbols and "triples" not in built and built["split_by"] == "fact" and sorted(built["hops"]) == hops


def noise_figures(run: Run) -> Published | None:
    two_hops = is_controlled(run, [2]) and run.dataset["build"]["settings"]["test_hops"] == [2]
    if not (two_hops and run.settings["reasoning"] == "cot" and noise_of(run) in _NOISE):
        return None
    return Published(_NOISE_TABLES[noise_of(run)[0]], tuple(percent / 100 for percent in _NOISE[noise_of(run)]))


def math_figures(model: str, arm: str, noise: float = 0.0) -> list[Published]:
    """For one of the paper's models its own figures, and for any other model those of both."""
    models = [name for name in _MATH if model.lower().endswith(name.lower())] or list(_MATH)
    tuned = "" if arm == "untuned" else ", one epoch"
    found = [] if noise else [Published(f"Table 4, {name}{tuned}", (_MATH[name][arm] / 100,)) for name in models]
    if arm == "cot" and _MATH_NOISE_MODEL in models and noise in _MATH_NOISE:
        found.append(Published(f"Table 4, {_MATH_NOISE_MODEL}, 1,000 steps", (_MATH_NOISE[noise] / 100,)))
    return found


def bridge_layer(run: Run, split: str, at: str) -> int | None:
    clean = is_controlled(run, [2]) and not run.dataset["noise"]
    return _BRIDGE_LAYERS.get((run.settings["reasoning"], split, at)) if clean else None

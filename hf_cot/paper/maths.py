"""The maths figures of Yao et al., and which runs they belong beside."""

from collections.abc import Iterator

from hf_cot.core.blocks import Block, Table
from hf_cot.store.runs import RunRecord
from hf_cot.store.scores import ScoreSheet, over_seeds
from hf_cot.store.study import Study

# Table 4: GSM8K accuracy in percent.
_MATH = {
    "Llama-3.1-8B": {"untuned": 33.13, "direct": 22.79, "cot": 74.01},
    "Qwen2.5-3B": {"untuned": 14.56, "direct": 19.21, "cot": 78.81},
}
_NOISE_MODEL = "Qwen2.5-3B"
NOISE_SCORES = {0.0: 69.37, 0.4: 69.06, 0.8: 68.98, 1.0: 68.83}


def math_figures(model: str, arm: str, noise: float = 0.0) -> dict[str, float]:
    """In percent, by source. For one of the paper's models its own figures, and for any other those of both."""
    models = [name for name in _MATH if model.lower().endswith(name.lower())] or list(_MATH)
    tuned = "" if arm == "untuned" else ", one epoch"
    found = {} if noise else {f"Table 4, {name}{tuned}": _MATH[name][arm] for name in models}
    if arm == "cot" and _NOISE_MODEL in models and noise in NOISE_SCORES:
        found[f"Table 4, {_NOISE_MODEL}, 1,000 steps"] = NOISE_SCORES[noise]
    return found


def _gsm8k_split(run: RunRecord, results: ScoreSheet) -> str | None:
    if "test_gsm8k" in results.parts:
        return "test_gsm8k"
    built = run.dataset["build"]
    return "test" if built["command"] == "math" and "gsm8k" in built["settings"]["test"].lower() else None


def results(study: Study) -> Iterator[Block]:
    arms = []
    for cell in study.cells:
        run = cell.runs[0]
        (target, ratio), model = run.noise, run.settings["model_name_or_path"]
        if (split := _gsm8k_split(run, cell.results[0])) and target == "steps":
            arms.append((cell.label, split, cell.results, math_figures(model, run.settings["reasoning"], ratio)))
    if not arms:
        return
    before = [
        (each.label, arms[0][1], [each.scores], math_figures(each.settings["model"], "untuned"))
        for each in study.evaluations
        if each.is_untuned
    ]
    rows = [["setting", "whose", "the paper's rule", "flexible"]]
    for label, split, scores, published in before + arms:
        rows.append([label, "ours", *(over_seeds(scores, split, f"{rule}_accuracy") for rule in ("paper", "flexible"))])
        rows += [
            [label, f"the paper's ({source})", f"{percent / 100:.4f}", ""] for source, percent in published.items()
        ]
    note = (
        "The paper tunes on 100,000 rows of MetaMathQA. Its figures before tuning are not by its own rule, and measure "
        "format: the authors' saved outputs of Qwen2.5-3B score 0 by that rule, and about 0.71 by the flexible one."
    )
    yield Table("paper-maths", "GSM8K accuracy", rows, note, 2)

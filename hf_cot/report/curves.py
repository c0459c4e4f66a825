"""Accuracy by split over the course of training."""

from typing import Any

from matplotlib.figure import Figure

from hf_cot.runs import split_names

# Okabe and Ito's colours, which readers with colour blindness can tell apart. Tests are solid; what was trained is not.
_LINES: dict[str, dict[str, Any]] = {
    "train_sample": {"color": "#000000", "linestyle": "--"},
    "atomic_id": {"color": "#56B4E9", "linestyle": ":"},
    "atomic_ood": {"color": "#E69F00", "linestyle": ":"},
    "test_id": {"color": "#0072B2", "linewidth": 2.4},
    "test_ood": {"color": "#D55E00", "linewidth": 2.4},
    "test_mixed": {"color": "#009E73"},
}


def learning_curves(history: list[dict[str, Any]]) -> Figure:
    points = [entry for entry in history if split_names(entry)]
    figure = Figure(figsize=(5, 3.8), layout="constrained")
    axes = figure.subplots()
    for split in split_names(points[0]):
        accuracies = [point[f"eval_{split}_accuracy"] for point in points]
        axes.plot([point["step"] for point in points], accuracies, label=split, **_LINES.get(split, {}))
    axes.set(xlabel="training step", ylabel="answer accuracy", ylim=(-0.02, 1.02), xlim=(0, points[-1]["step"]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    for label in figure.legend(loc="outside lower center", ncols=3, frameon=False).get_texts():
        label.set_parse_math(False)
    return figure

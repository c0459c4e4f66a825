"""Measures over the course of training: a line for the mean over seeds, and a band that spans them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hf_cot.core.runs import main_splits
from hf_cot.figures.results import axes_for

# For each seed, its evaluations in the order of training.
Curves = Sequence[Sequence[Mapping[str, Any]]]

# Okabe and Ito's colours, which readers with colour blindness can tell apart. Tests are solid; what was trained is not.
_LINES: dict[str, dict[str, Any]] = {
    "train_sample": {"color": "#000000", "linestyle": "--"},
    "atomic_id": {"color": "#56B4E9", "linestyle": ":"},
    "atomic_ood": {"color": "#E69F00", "linestyle": ":"},
    "test_id": {"color": "#0072B2", "linewidth": 2.4},
    "test_ood": {"color": "#D55E00", "linewidth": 2.4},
    "test_mixed": {"color": "#009E73"},
}
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
# With more evaluations than this, the early ones would be lost on a linear axis.
_MOST_LINEAR = 200


def line_looks() -> Iterator[dict[str, Any]]:
    return cycle({"color": colour, "linestyle": dashes} for dashes in _DASHES for colour in _COLOURS)


def draw_seeds(axes: Axes, seeds: Sequence[Mapping[int, float]], **look: Any) -> Any:
    """Only where every seed has a value, so that a mean is always over the same runs."""
    steps = sorted(set(seeds[0]).intersection(*seeds))
    values = np.array([[seed[step] for step in steps] for seed in seeds])
    [line] = axes.plot(steps, values.mean(0), **look)
    if len(seeds) > 1:
        axes.fill_between(steps, values.min(0), values.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return line


def add_labels(figure: Figure | Axes, lines: Mapping[str, Any], title: str | None, columns: int = 3) -> None:
    """Under a figure, or in a caller's axes. Labels are users' text: `$x$` is no formula, and `_x` is not hidden."""
    place: dict[str, Any] = {}
    if isinstance(figure, Figure):
        fitting = int(11 * figure.get_figwidth()) // (6 + max(map(len, lines)))
        place = {"loc": "outside lower center", "ncols": max(1, min(columns, fitting))}
    legend = figure.legend(lines.values(), ["-"] * len(lines), frameon=False, **place)
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False)
    if title and isinstance(figure, Figure):
        figure.suptitle(title, parse_math=False, fontsize=11)


def _accuracies(
    lines: Mapping[str, tuple[Curves, str, dict[str, Any]]], title: str | None, ax: Axes | None = None
) -> Figure:
    (figure, axes), drawn = axes_for(ax, (5, 3.6 + 0.2 * math.ceil(len(lines) / 3))), {}
    for label, (curves, split, look) in lines.items():
        seeds = [{point["step"]: point[f"eval_{split}_accuracy"] for point in points} for points in curves]
        drawn[label] = draw_seeds(axes, seeds, **look)
    steps = sorted({point["step"] for curves, _, _ in lines.values() for point in curves[0]} - {0})
    axes.set(xlabel="training step", ylabel="answer accuracy", ylim=(-0.02, 1.02))
    axes.set(xscale="log", xlim=(steps[0], steps[-1])) if len(steps) > _MOST_LINEAR else axes.set_xlim(0, steps[-1])
    add_labels(ax or figure, drawn, title)
    return figure


def learning_curves(curves: Curves, title: str | None = None, ax: Axes | None = None) -> Figure:
    """A line for each split. Where hop counts are mixed, the ID and OOD tests have one for each count."""
    looks, splits = {}, main_splits(curves[0][0])
    for split in splits:
        by_hops = re.fullmatch(r"(.+)_(\d+)hop", split)
        parts = [
            name for name in splits if re.fullmatch(rf"{re.escape(by_hops[1] if by_hops else split)}_\d+hop", name)
        ]
        if by_hops and by_hops[1] in ("test_id", "test_ood"):
            looks[split] = _LINES[by_hops[1]] | {"linestyle": _DASHES[parts.index(split) % len(_DASHES)]}
        elif not by_hops and not (parts and split.startswith("test")):
            looks[split] = _LINES.get(split, {})
    return _accuracies({split: (curves, split, look) for split, look in looks.items()}, title, ax)


def compared_curves(settings: Sequence[tuple[str, Curves]], split: str, title: str) -> Figure:
    """One split, with a line for each setting."""
    looks = line_looks()
    return _accuracies({label: (curves, split, next(looks)) for label, curves in settings}, title)


def gradient_figure(seeds: Sequence[Mapping[tuple[int, int, str], float]], title: str) -> Figure:
    """From (step, layer, matrix) -> norm: a panel for each matrix, and a line for each layer."""
    matrices, layers = list(dict.fromkeys(key[2] for key in seeds[0])), sorted({key[1] for key in seeds[0]})
    columns = min(2, len(matrices))
    rows = math.ceil(len(matrices) / columns)
    figure, lines = Figure(figsize=(6.4, 1.2 + 1.9 * rows + 0.05 * len(layers)), layout="constrained"), {}
    for index, matrix in enumerate(matrices):
        axes = figure.add_subplot(rows, columns, index + 1)
        for layer in layers:
            norms = [{key[0]: norm for key, norm in seed.items() if key[1:] == (layer, matrix)} for seed in seeds]
            colour = colormaps["viridis"](0.9 * layers.index(layer) / max(1, len(layers) - 1))
            lines[f"layer {layer}"] = draw_seeds(axes, norms, color=colour)
        axes.set_title(matrix, fontsize=10, parse_math=False)
        axes.set(ylabel="" if index % columns else "nuclear norm", ylim=(0, None))
        axes.set_xlabel("training step" if index >= len(matrices) - columns else "")
    add_labels(figure, lines, title, columns=4)
    return figure

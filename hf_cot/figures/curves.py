"""Measures over the course of training: a line for the mean over seeds, and a band that spans them."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hf_cot.figures.results import axes_for
from hf_cot.figures.style import WIDTH, line_looks, plain_axes, readable, split_looks
from hf_cot.figures.text import as_typed

# For each seed, its evaluations in the order of training, each with its `step` and its `scores`.
Curves = Sequence[Sequence[Mapping[str, Any]]]

# With more evaluations than this, the early ones would be lost on a linear axis.
_MOST_LINEAR = 200


def draw_seeds(axes: Axes, seeds: Sequence[Mapping[int, float]], **look: Any) -> Any:
    """Only where every seed has a value, so that a mean is always over the same runs."""
    steps = sorted(set(seeds[0]).intersection(*seeds))
    values = np.array([[seed[step] for step in steps] for seed in seeds])
    [line] = axes.plot(steps, values.mean(0), **look)
    if len(seeds) > 1:
        axes.fill_between(steps, values.min(0), values.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
    plain_axes(axes)
    return line


def draw_shares(axes: Axes, places: list[float], shares: Sequence[Mapping[str, Any]], **look: Any) -> Any:
    """A line within its intervals. A curve of one place is a point with a bar."""
    values, lows, highs = ([each[key] for each in shares] for key in ("share", "low", "high"))
    if len(places) == 1:
        axes.vlines(places, lows, highs, color=look["color"])
    axes.fill_between(places, lows, highs, color=look["color"], alpha=0.2, linewidth=0)
    return axes.plot(places, values, **look)[0]


def add_labels(
    figure: Figure | Axes, lines: Mapping[str, Any], title: str | None, columns: int = 3, **place: Any
) -> None:
    """Under a figure, or in a caller's axes. matplotlib would hide a label that starts with `_`."""
    labels = list(map(readable, lines))
    if isinstance(figure, Figure):
        letters = int(13 * figure.get_figwidth())
        labels = [textwrap.fill(label, letters - 6) for label in labels]
        place = {"loc": "outside lower center", "ncols": max(1, min(columns, letters // (5 + max(map(len, labels)))))}
        if title:
            as_typed(figure.suptitle(textwrap.fill(readable(title), letters - 8), fontsize=10.5))
    legend = figure.legend(lines.values(), ["-"] * len(lines), frameon=False, columnspacing=1.2, **place)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
        as_typed(text)


@contextmanager
def side_by_side(ax: Axes, count: int) -> Iterator[tuple[list[Axes], dict[str, Any]]]:
    """Panels of shares within the axes, and a dict to fill with the lines for one legend below them."""
    ax.set_axis_off()
    panels = [ax.inset_axes(((index + 0.25) / count, 0.27, 0.72 / count, 0.64)) for index in range(count)]
    lines: dict[str, Any] = {}
    yield panels, lines
    for panel in panels:
        panel.set_ylim(-0.02, 1.02)
        plain_axes(panel)
    if lines:
        add_labels(ax, lines, None, loc="upper center", bbox_to_anchor=(0.5, 0.12), ncols=min(4, count + 2), fontsize=9)


Lines = Mapping[str, tuple[Curves, str, dict[str, Any]]]


def _draw_accuracies(axes: Axes, lines: Lines) -> dict[str, Any]:
    drawn = {}
    for label, (curves, split, look) in lines.items():
        seeds = [{point["step"]: point["scores"].value(split) for point in points} for points in curves]
        drawn[label] = draw_seeds(axes, seeds, **look)
    steps = sorted({point["step"] for curves, _, _ in lines.values() for point in curves[0]} - {0})
    axes.set(xlabel="training step", ylabel="answer accuracy", ylim=(-0.02, 1.02))
    axes.set(xscale="log", xlim=(steps[0], steps[-1])) if len(steps) > _MOST_LINEAR else axes.set_xlim(0, steps[-1])
    return drawn


def _accuracies(lines: Lines, title: str | None, ax: Axes | None = None) -> Figure:
    figure, axes = axes_for(ax, (WIDTH, 2.9 + 0.22 * math.ceil(len(lines) / 2)))
    add_labels(ax or figure, _draw_accuracies(axes, lines), title)
    return figure


def _by_split(curves: Curves) -> Lines:
    """Where hop counts are mixed, the ID and OOD tests have a line for each count, and the other tests have none."""
    scores = curves[0][0]["scores"]
    splits = scores.main_parts
    by_hops = {row.part: row.split for row in scores.counts if row.size is not None and row.part in splits}
    hidden = {split for split, whole in by_hops.items() if whole not in ("test_id", "test_ood")}
    hidden |= {whole for whole in by_hops.values() if whole in ("test_id", "test_ood", "test_mixed")}
    looks = split_looks(split for split in splits if split not in hidden)
    return {split: (curves, split, look) for split, look in looks.items()}


def learning_curves(curves: Curves, title: str | None = None, ax: Axes | None = None) -> Figure:
    """A line for each split."""
    return _accuracies(_by_split(curves), title, ax)


def curves_side_by_side(settings: Mapping[str, Curves]) -> Figure:
    """A panel of learning curves for each setting, over one legend."""
    figure = Figure(figsize=(0.4 + 3.2 * len(settings), 3.2), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(settings), sharey=True), settings.items(), strict=True):
        drawn = _draw_accuracies(axes, _by_split(curves))
        as_typed(axes.set_title(readable(title), fontsize=11))
        axes.label_outer()
    add_labels(figure, drawn, None)
    return figure


def compared_curves(settings: Sequence[tuple[str, Curves]], split: str, title: str) -> Figure:
    """One split, with a line for each setting."""
    looks = line_looks()
    return _accuracies({label: (curves, split, next(looks)) for label, curves in settings}, title)


def gradient_figure(seeds: Sequence[Mapping[tuple[int, int, str], float]], title: str) -> Figure:
    """From (step, layer, matrix) -> norm: a panel for each matrix, and a line for each layer."""
    matrices, layers = list(dict.fromkeys(key[2] for key in seeds[0])), sorted({key[1] for key in seeds[0]})
    columns = min(2, len(matrices))
    rows = math.ceil(len(matrices) / columns)
    figure, lines = Figure(figsize=(5.2, 1.2 + 1.9 * rows + 0.05 * len(layers)), layout="constrained"), {}
    for index, matrix in enumerate(matrices):
        axes = figure.add_subplot(rows, columns, index + 1)
        for layer in layers:
            norms = [{key[0]: norm for key, norm in seed.items() if key[1:] == (layer, matrix)} for seed in seeds]
            colour = colormaps["viridis"](0.9 * layers.index(layer) / max(1, len(layers) - 1))
            lines[f"layer {layer}"] = draw_seeds(axes, norms, color=colour)
        as_typed(axes.set_title(matrix, fontsize=10))
        axes.set(ylabel="" if index % columns else "nuclear norm", ylim=(0, None))
        axes.set_xlabel("training step" if index >= len(matrices) - columns else "")
    add_labels(figure, lines, title, columns=4)
    return figure

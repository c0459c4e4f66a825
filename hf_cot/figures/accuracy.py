"""Accuracy against any number, in panels over one legend. A line is the mean over seeds, and its band spans them."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, NullLocator

from hf_cot.figures.curves import Curves, Points, add_labels, draw_band, split_lines, step_axis
from hf_cot.figures.style import MARKERS, PAGE_WIDTH, WIDTH, plain_axes, readable, split_looks
from hf_cot.figures.text import as_typed

MOST_COLUMNS = 4
# By title, each with its lines by label.
Panels = Mapping[str, Mapping[str, Points]]
# By label, in the order of the legend.
Looks = Mapping[str, Mapping[str, Any]]


class Across(NamedTuple):
    """What the horizontal axis shows."""

    name: str
    is_swept: bool = False
    """Whether it has a few chosen values, each with runs of its own. If not, it grows during training."""


def short_number(value: float, place: Any = None) -> str:
    """20,000 is `20k`. A number is shortened only where that loses no digit."""
    for size, letter in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if value >= size and value % (size / 10) == 0:
            return f"{value / size:g}{letter}"
    return f"{value:,.0f}" if value >= 1000 else f"{value:g}"


def _swept_axis(axes: Axes, values: list[float], inches: float) -> None:
    """It is logarithmic where the values span a wide range, and has a tick at each that there is room for."""
    positive = [value for value in values if value > 0]
    if values[0] > 0 and values[-1] >= 8 * values[0]:
        axes.set_xscale("log")
    elif values[0] == 0 and values[-1] >= 20 * positive[0]:
        axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
    scale = axes.xaxis.get_transform()
    places = scale.transform(np.array(values, dtype=float))
    span, ticks = places[-1] - places[0], {}
    end = -math.inf
    for value, place in zip(values, inches * places / span, strict=True):
        half = 0.04 * len(short_number(value))
        if place - half > end:
            ticks[value], end = short_number(value), place + half + 0.05
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(*scale.inverted().transform(np.array([places[0] - 0.05 * span, places[-1] + 0.05 * span])))


def _cost_axis(axes: Axes, lines: Sequence[Points]) -> None:
    step_axis(axes, lines)
    if axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], integer=True))
    elif np.diff(np.log10(axes.get_xlim())) < 2:  # it may have a single power of ten
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(short_number)
    axes.xaxis.set_minor_formatter(NullFormatter())


def accuracy_figure(panels: Panels, looks: Looks, across: Across, columns: int | None = None) -> Figure:
    """All panels have the same axes. A single one fits a column of a paper, and several fit a page."""
    columns = columns or math.ceil(len(panels) / math.ceil(len(panels) / MOST_COLUMNS))
    rows, width = math.ceil(len(panels) / columns), WIDTH if columns == 1 else PAGE_WIDTH
    inches = (width - 0.6) / columns - 0.25
    titles = [textwrap.fill(readable(title), int(14 * inches)) for title in panels]
    name = textwrap.fill(across.name, int(14 * inches))
    height = min(2.2, 0.9 * inches) + 0.15 * max(title.count("\n") for title in titles) + 0.2
    figure = Figure(figsize=(width, 0.5 + rows * height), layout="constrained")
    every, drawn = [points for lines in panels.values() for points in lines.values()], {}
    for index, (title, lines) in enumerate(zip(titles, panels.values(), strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        for label, points in lines.items():
            marks = {"marker": MARKERS[looks[label].get("linestyle", "-")], "markersize": 4} if across.is_swept else {}
            drawn[label] = draw_band(axes, points, **marks, **looks[label])
        if not lines:
            axes.text(0.5, 0.5, "no such test", transform=axes.transAxes, ha="center", color="0.4", fontsize=9)
        if across.is_swept:
            _swept_axis(axes, sorted({place for points in every for place, _ in points}), inches)
        else:
            _cost_axis(axes, every)
        plain_axes(axes)
        as_typed(axes.set_title(title, fontsize=10, y=1))  # without `y`, each drawing measures the ticks to place it
        as_typed(axes.set_xlabel(name if index >= len(panels) - columns else ""))
        axes.set(ylim=(-0.02, 1.02), yticks=np.linspace(0, 1, 6), ylabel="" if index % columns else "answer accuracy")
        axes.tick_params(labelsize=9, labelleft=not index % columns)
        for axis in (axis for axis in (axes.xaxis, axes.yaxis) if not axis.get_label_text()):
            axis.set_label_coords(0, 0)  # likewise, though it is empty
    legend_rows = add_labels(figure, {label: drawn[label] for label in looks if label in drawn}, None, columns=6)
    figure.set_figheight(figure.get_figheight() + 0.21 * legend_rows)
    return figure


def curves_side_by_side(settings: Mapping[str, Curves]) -> Figure:
    """A panel for each setting, with a line for each split."""
    panels = {title: split_lines(curves) for title, curves in settings.items()}
    looks = split_looks({split: None for lines in panels.values() for split in lines})
    return accuracy_figure(panels, looks, Across("training step"))

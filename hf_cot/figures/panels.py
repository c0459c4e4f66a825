"""Small heat maps side by side, on one colour scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from hf_cot.figures.style import ORANGE, readable
from hf_cot.figures.text import as_typed, set_ticks

_MOST_NUMBERED = 40
_MOST_TICKS = 16
# In inches: around each panel for its title and labels, and beside all of them for the colour scale.
_LEFT, _BELOW, _ABOVE, _SCALE = 0.5, 0.7, 0.45, 0.95


class Panel(NamedTuple):
    title: str
    values: Any
    """(rows, columns), with row 0 at the bottom. A cell that is None or NaN is grey."""
    columns: Sequence[str]
    rows: Sequence[str]
    outlined: Sequence[tuple[int, int]] = ()
    """By row and column."""


Grid = Sequence[Sequence[Panel]]


def _inches(grid: Grid) -> tuple[float, float]:
    """Of each panel."""
    columns, rows = (max(len(getattr(each, side)) for row in grid for each in row) for side in ("columns", "rows"))
    return min(4.5, max(1.9, 0.45 * columns)), min(3.6, max(1.0, 0.35 * rows))


def panels_size(grid: Grid) -> tuple[float, float]:
    width, height = _inches(grid)
    return max(map(len, grid)) * (width + _LEFT) + _SCALE, len(grid) * (height + _BELOW + _ABOVE) + 0.4


def colour_limit(values: np.ndarray) -> float:
    """The largest size among them. A floor on the scale keeps rounding noise from looking like an effect."""
    return np.abs(values[np.isfinite(values)]).max(initial=0.01)


def paint(axes: Axes, values: np.ndarray, limit: float = 1, signed: bool = False) -> AxesImage:
    colormap = colormaps["RdBu" if signed else "Blues"].with_extremes(bad="0.75")
    norm = Normalize(-limit if signed else 0, limit)
    return axes.imshow(values, cmap=colormap, norm=norm, origin="lower", aspect="auto", interpolation="nearest")


def _draw(axes: Axes, panel: Panel, limit: float, signed: bool) -> AxesImage:
    values = np.array(panel.values, dtype=float)
    image = paint(axes, values, limit, signed)
    for (row, column), value in np.ndenumerate(values) if values.size <= _MOST_NUMBERED else ():
        colour = "white" if abs(value) > 0.6 * limit else "black"
        text = "" if np.isnan(value) else f"{round(value, 2) + 0:.2f}"
        axes.text(column, row, text, ha="center", va="center", fontsize=9, color=colour)
    for row, column in panel.outlined:
        axes.add_patch(Rectangle((column - 0.46, row - 0.46), 0.92, 0.92, fill=False, edgecolor=ORANGE, linewidth=2))
    for axis, labels in ((axes.xaxis, panel.columns), (axes.yaxis, panel.rows)):
        places = range(0, len(labels), -(-len(labels) // _MOST_TICKS))
        set_ticks(axis, places, [labels[place] for place in places])
    axes.tick_params(length=0, labelsize=9)
    axes.tick_params(axis="x", labelrotation=30 if max(map(len, panel.columns)) > 6 else 0)
    as_typed(axes.set_title(readable(panel.title), fontsize=9.5))
    return image


def draw_panels(axes: Axes, grid: Grid, across: str, scale: str, limit: float = 1, signed: bool = False) -> None:
    """Layers go up in each panel, and `across` names its columns. `scale` names the colours, which end at `limit`."""
    (width, height), (whole_width, whole_height) = _inches(grid), panels_size(grid)
    whole_height -= 0.4
    axes.set_axis_off()
    for down, row in enumerate(grid):
        for along, panel in enumerate(row):
            left = along * (width + _LEFT) + _LEFT
            bottom = (len(grid) - 1 - down) * (height + _BELOW + _ABOVE) + _BELOW
            inset = axes.inset_axes(
                (left / whole_width, bottom / whole_height, width / whole_width, height / whole_height)
            )
            image = _draw(inset, panel, limit, signed)
            inset.set_xlabel(across, fontsize=9)
            inset.set_ylabel("layer", fontsize=9)
    place = (
        1 - (_SCALE - 0.2) / whole_width,
        _BELOW / whole_height,
        0.12 / whole_width,
        1 - (_BELOW + _ABOVE) / whole_height,
    )
    bar = axes.figure.colorbar(image, cax=axes.inset_axes(place))
    bar.set_label(scale, fontsize=9)
    bar.ax.tick_params(labelsize=9)

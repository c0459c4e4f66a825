"""Differences with their intervals, about a line at 0."""

import textwrap
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hf_cot.core.blocks import Record
from hf_cot.figures.results import axes_for
from hf_cot.figures.style import BLUE, GREY, WIDTH, readable
from hf_cot.figures.text import as_typed, set_ticks


def difference_figure(rows: Mapping[str, Record], label: str, title: str = "", ax: Axes | None = None) -> Figure:
    """A line for each row, from its `low` to its `high`. Its point is hollow if that reaches 0."""
    names = [textwrap.fill(readable(name), 22) for name in rows]
    lines = max(name.count("\n") for name in names) + 1
    figure, ax = axes_for(ax, (WIDTH, 1.1 + (0.15 + 0.17 * lines) * len(rows)))
    ax.axvline(0, color=GREY, linewidth=1)
    for place, row in enumerate(rows.values()):
        ax.plot([row["low"], row["high"]], [place, place], color=BLUE)
        filling = "white" if row["low"] <= 0 <= row["high"] else BLUE
        ax.plot(row["difference"], place, "o", color=BLUE, markerfacecolor=filling)
    set_ticks(ax.yaxis, range(len(rows)), names)
    as_typed(ax.set_xlabel(textwrap.fill(label, 36)))
    as_typed(ax.set_title(textwrap.fill(readable(title), 30), fontsize=10.5))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.spines[["top", "right"]].set_visible(False)
    return figure

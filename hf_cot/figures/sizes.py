"""Accuracy against the size of a question, with the trained sizes shaded."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hf_cot.figures.curves import add_labels, draw_seeds
from hf_cot.figures.results import axes_for
from hf_cot.figures.style import GREY, WIDTH, line_looks

BySize = Mapping[int, float]


def size_figure(
    settings: Mapping[str, Sequence[BySize]], shortcut: BySize, trained: Sequence[int], unit: str, title: str
) -> Figure:
    """A line for each setting, from its seeds. `trained` is the smallest and the largest size in training."""
    figure, axes = axes_for(None, (WIDTH, 3.3 + 0.2 * len(settings)))
    drawn = {
        label: draw_seeds(axes, seeds, marker="o", markersize=3, **look)
        for (label, seeds), look in zip(settings.items(), line_looks(), strict=False)
    }
    drawn["best shortcut"] = draw_seeds(axes, [shortcut], color=GREY, linestyle=":", marker="x", markersize=4)
    drawn["trained sizes"] = axes.axvspan(trained[0] - 0.5, trained[1] + 0.5, color="#000000", alpha=0.08, linewidth=0)
    axes.set(xlabel=f"{unit}s", ylabel="answer accuracy", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_labels(figure, drawn, title)
    return figure

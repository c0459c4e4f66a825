"""Accuracy against the size of a question, with the trained sizes shaded."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hf_cot.figures.curves import add_labels, draw_seeds
from hf_cot.figures.results import axes_for
from hf_cot.figures.style import GREY, WIDTH, line_looks
from hf_cot.figures.text import as_typed

BySize = Mapping[int, float]


def _trained_on(sizes: Sequence[int]) -> str:
    is_range = len(sizes) == sizes[-1] - sizes[0] + 1 > 1
    return f"trained on {sizes[0]} to {sizes[-1]}" if is_range else f"trained on {', '.join(map(str, sizes))}"


def size_figure(
    settings: Mapping[str, Sequence[BySize]], shortcut: BySize, trained: Sequence[int], unit: str, title: str
) -> Figure:
    """A line for each setting, from its seeds. `trained` are the sizes in training, in order, if they are known.

    Only those that have a score are shaded, so no band is empty. If there are none, the axis names them.
    """
    figure, axes = axes_for(None, (WIDTH, 3.3 + 0.2 * len(settings)))
    drawn = {
        label: draw_seeds(axes, seeds, marker="o", markersize=3, **look)
        for (label, seeds), look in zip(settings.items(), line_looks(), strict=False)
    }
    if shortcut:
        drawn["best shortcut"] = draw_seeds(axes, [shortcut], color=GREY, linestyle=":", marker="x", markersize=4)
    scored = {size for seeds in settings.values() for seed in seeds for size in seed}
    for is_trained, sizes in groupby(range(min(scored), max(scored) + 1), key=trained.__contains__):
        if is_trained and (inside := scored.intersection(sizes)):
            band = min(inside) - 0.5, max(inside) + 0.5
            drawn[_trained_on(trained)] = axes.axvspan(*band, color="#000000", alpha=0.08, linewidth=0)
    as_typed(
        axes.set_xlabel(f"{unit}s ({_trained_on(trained)})" if trained and scored.isdisjoint(trained) else f"{unit}s")
    )
    axes.set(ylabel="answer accuracy", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_labels(figure, drawn, title)
    return figure

"""The suspicions of an audit, and where it cuts them."""

from matplotlib.axes import Axes

from hf_cot.core.blocks import Record
from hf_cot.figures.style import BLUE, VERMILION, plain_axes


def draw_suspicions(ax: Axes, result: Record) -> None:
    """The counts are on a log scale, so that a few wrong rows show beside many right ones."""
    counts, edges = result["histogram"]["counts"], result["histogram"]["edges"]
    ax.stairs(counts, edges, fill=True, color=BLUE)
    ax.axvline(result["cut"], color=VERMILION, linestyle="--", label=f"cut, at {result['cut']:g}")
    ax.set(xlabel="suspicion (log odds)", ylabel="training rows", ylim=(0.7, 4 * max(1, *counts)), yscale="log")
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    plain_axes(ax)

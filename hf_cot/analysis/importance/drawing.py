"""The accuracy along some traces."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.figures.curves import add_labels, draw_shares
from hf_cot.figures.style import line_looks, plain_axes

_MOST_TRACES = 3


def _largest(trace: Record) -> float:
    return max((abs(step["importance"]) for step in trace["steps"]), default=-1)


def draw_accuracies(ax: Axes, result: Record, number: int | None) -> None:
    """Without a `number`, it draws the traces that have the most important steps."""
    traces = [trace for trace in result["traces"] if number in (None, trace["trace"])]
    require(traces, f"The result has no trace {number}. The column `trace` of its frame lists those that it has.")
    lines = {}
    for trace, look in zip(sorted(traces, key=_largest, reverse=True)[:_MOST_TRACES], line_looks(), strict=False):
        label = f"trace {trace['trace']}, {'right' if trace['correct'] else 'wrong'}"
        lines[label] = draw_shares(ax, list(range(len(trace["accuracy"]))), trace["accuracy"], **look)
    ax.set(xlabel="steps given", ylabel="accuracy of the continuations", ylim=(-0.02, 1.02))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    plain_axes(ax)
    add_labels(ax, lines, None, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=_MOST_TRACES, fontsize=9)

"""What every result can do: give a table, draw itself, and show both in a notebook."""

import io
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hf_cot.core.blocks import Record
from hf_cot.core.errors import require
from hf_cot.figures.saving import embedded
from hf_cot.figures.style import BLUE, WIDTH, readable
from hf_cot.figures.text import as_typed, set_ticks

if TYPE_CHECKING:
    import pandas as pd

_MOST_BARS = 40


class _NotebookFigure(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def axes_for(ax: Axes | None, size: tuple[float, float]) -> tuple[Figure, Axes]:
    """The caller's axes, or new ones of this size in inches, and their figure."""
    ax = ax or _NotebookFigure(figsize=size, layout="constrained").subplots()
    figure: Any = ax.figure.figure
    return figure, ax


def bar_chart(rows: Sequence[Record], ax: Axes | None = None) -> Figure:
    """A bar for each tidy row, with its interval."""
    measured = [row for row in rows if row["value"] is not None]
    require(measured, "Nothing was measured, so there is nothing to draw.")
    rows, others = measured[:_MOST_BARS], ("value", "low", "high", "n")
    naming = [key for key in rows[0] if key not in others and len({row.get(key) for row in rows}) > 1] or ["measure"]
    figure, ax = axes_for(ax, (WIDTH, 1 + 0.3 * len(rows)))
    ax.barh(range(len(rows)), [row["value"] for row in rows], color=BLUE)
    for place, row in enumerate(rows):
        if row.get("low") is not None:
            ax.plot([row["low"], row["high"]], [place, place], color="black", linewidth=1)
    labels = [", ".join(str(row[key]) for key in naming if row.get(key) is not None) for row in rows]
    set_ticks(ax.yaxis, range(len(rows)), [textwrap.fill(readable(label), 32) for label in labels])
    shown = f" (the first {len(rows)} of {len(measured):,})" if len(rows) < len(measured) else ""
    as_typed(ax.set_xlabel(("value" if "measure" in naming else rows[0]["measure"]) + shown))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.spines[["top", "right"]].set_visible(False)
    return figure


class Result:
    def rows(self) -> list[Record]:
        raise NotImplementedError

    def to_frame(self) -> "pd.DataFrame":
        """A row for each number."""
        import pandas as pd

        return pd.DataFrame(self.rows())

    def plot(self, ax: Axes | None = None) -> Figure:
        return bar_chart(self.rows(), ax)

    def _repr_html_(self) -> str:
        frame = self.to_frame()
        picture = f'<img src="{embedded(self.plot())}" alt="A plot of the table below">' if len(frame) else ""
        return picture + frame.to_html(max_rows=20, na_rep="", index=False)

"""What an analysis found, as an object."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hf_cot.core.blocks import Record
from hf_cot.figures.results import Result, axes_for, bar_chart
from hf_cot.plugins.analysis import Analysis

if TYPE_CHECKING:  # a report needs no pandas
    import pandas as pd


def figure_of(analysis: Analysis, record: Record, ax: Axes | None = None, **options: Any) -> Figure:
    if not analysis.can("draw"):
        return bar_chart(analysis.rows(record), ax)
    figure, ax = axes_for(ax, analysis.figure_size(record, **options))
    analysis.draw(record, ax, **options)
    return figure


class Computed(dict[str, Any]):
    """A record to save as JSON, and the table that goes with it, if the analysis gave one."""

    def __init__(self, record: Record, frame: "pd.DataFrame | None") -> None:
        super().__init__(record)
        self.frame = frame


class AnalysisResult(dict[str, Any], Result):
    """What the analysis saved or, for several checkpoints, a list of those under `checkpoints`."""

    def __init__(self, analysis: Analysis, records: Sequence[Record], files: list[Path]) -> None:
        super().__init__(records[0] if len(records) == 1 else {"checkpoints": records})
        self.analysis, self.records, self.files = analysis, records, files

    def rows(self) -> list[Record]:
        return [{"step": record["step"], **row} for record in self.records for row in record["analysis"]["rows"]]

    def to_frame(self) -> "pd.DataFrame":
        """The analysis's own table, with a column `checkpoint` if there are several, or else a row for each number."""
        computed = (record for record in self.records if isinstance(record, Computed))
        frames = {record["step"]: record.frame for record in computed if record.frame is not None}
        if len(frames) > 1:
            import pandas as pd

            return pd.concat([frame.assign(checkpoint=step) for step, frame in frames.items()], ignore_index=True)
        return next(iter(frames.values())).copy() if frames else super().to_frame()

    def plot(self, ax: Axes | None = None, **options: Any) -> Figure:
        """Of the last step. `options` are the analysis's own, such as a circuit's `split`."""
        return figure_of(self.analysis, self.records[-1], ax, **options)

"""Which training rows are wrong, and at which step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from hf_cot.analysis.audit import tables
from hf_cot.core.blocks import Block, Record, Table
from hf_cot.plugins.analysis import Analysis
from hf_cot.plugins.registry import register_analysis
from hf_cot.plugins.settings import setting


@dataclass(frozen=True)
class AuditSettings:
    cleaned: str | None = None
    """Write the dataset without its suspect rows to this folder."""
    control: str | None = None
    """Write it to this one without as many rows, drawn at random."""
    cut: float | None = setting(None, at_least=-100, at_most=100)
    """A row is suspect above this suspicion. Default: their first gap, and at most 5.5, or in text 7."""
    style: str | None = None
    """For a model that is no run, the style of its prompt, such as chat. Default: the dataset's."""
    overwrite: bool = False
    """Replace a dataset in the folder of --cleaned or --control."""


class Audit(Analysis):
    """Rank the training rows by how much a model doubts them, and name the suspect step. It takes any model.

    With --dataset, it ranks the training rows of that dataset.
    """

    name, title = "audit", "Audit of the training rows"
    Settings = AuditSettings
    takes_any_model = True
    output_settings = ("cleaned", "control")
    rows = staticmethod(tables.tidy_rows)

    def compute(self, run: Any, settings: AuditSettings) -> Record:
        from hf_cot.analysis.audit.auditing import audit

        return audit(run, settings)

    def tables(self, result: Record) -> Iterator[Table | str]:
        return tables.tables(result)

    def draw(self, result: Record, ax: Any) -> None:
        from hf_cot.analysis.audit.drawing import draw_suspicions

        draw_suspicions(ax, result)

    def figure_size(self, result: Record, **options: Any) -> tuple[float, float]:
        return 4.2, 2.8

    def summary(self, saved: list[Any]) -> Iterable[Block]:
        return tables.over_seeds(saved)


register_analysis(Audit())

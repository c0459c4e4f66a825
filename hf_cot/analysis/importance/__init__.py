"""Which step of a trace mattered (Bogdan et al.)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from hf_cot.analysis.importance import tables
from hf_cot.analysis.shared.checks import require_steps_first
from hf_cot.core.blocks import Block, Passages, Record, Table
from hf_cot.core.errors import require
from hf_cot.evaluation.settings import LEAST_TEMPERATURE, EvaluationSettings
from hf_cot.generation.settings import GenerationSettings
from hf_cot.plugins.analysis import Analysis
from hf_cot.plugins.registry import register_analysis
from hf_cot.plugins.settings import setting

_COLUMNS = ("output_column", "answer_column", "prompt_column")


@dataclass(frozen=True)
class ImportanceSettings(GenerationSettings):
    traces: str | None = None
    """A file of traces, with the columns that `hf-cot score` reads. Default: the model writes its own."""
    samples: int = setting(32, at_least=1, limit=10_000)
    """Continuations from before the first step, and from after each."""
    temperature: float = setting(0.6, at_least=LEAST_TEMPERATURE)
    """Of those continuations, and of a trace that the model writes."""
    examples: int | None = setting(None, at_least=1)
    """So many traces, from all over the file or of each split. Default: all of a file, and 10 of a split."""
    split: tuple[str, ...] = ()
    """A split, or one size of it, for the model to write traces of; repeats. Default: each test split."""
    output_column: str | None = None
    """The file's column of traces. Default: output."""
    answer_column: str | None = None
    """Its gold answers. Default: answer."""
    prompt_column: str | None = None
    """The whole text that each trace follows. Default: prompt or, without that, the question in the model's style."""
    style: str | None = None
    """For a model that is no run, the style of its prompt, such as chat. A file's own prompts are then not used."""
    max_new_tokens: int | None = setting(None, at_least=1)
    """Of each continuation. Default: the run's or the task's, and at least twice the trace."""
    seed: int = 0
    """Of the samples."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.traces or not self.columns, "Columns are those of a file. Add --traces, or leave them out.")
        require(not (self.traces and self.split), "A file of traces has no splits. Leave out --split or --traces.")

    @property
    def columns(self) -> dict[str, str]:
        return {name: column for name in _COLUMNS if (column := getattr(self, name))}


class Importance(Analysis):
    """Sample continuations from before and after each step of a trace, to see which step mattered. It takes any model.

    A step's importance is the accuracy from after it minus that from before it.
    """

    name, title = "importance", "Which step mattered"
    Settings = ImportanceSettings
    takes_any_model = True
    source_settings = ("traces",)
    rows = staticmethod(tables.tidy_rows)

    def applies_to(self, run: Any) -> bool:
        return run.writes == "cot" and run.form.has_steps_first

    def recorded(self, settings: ImportanceSettings) -> Record:
        """A file may change under its name, and a server's address is not for sharing."""
        values = super().recorded(settings)
        values = {name: values[name] for name in values if name not in vars(GenerationSettings())}
        served = EvaluationSettings(server=settings.server, server_model=settings.server_model)
        values["server_id"] = served.record()["server_id"]
        if settings.traces:
            from hf_cot.analysis.importance.files import content_hash

            values["traces_hash"] = content_hash(settings.traces)
        return values

    def own_rows(self, settings: ImportanceSettings) -> list[Record]:
        from hf_cot.analysis.importance.files import as_dataset

        return as_dataset(settings.traces, settings.columns) if settings.traces else []

    def compute(self, run: Any, settings: ImportanceSettings) -> Record:
        require_steps_first(run.record)

        from hf_cot.analysis.importance.measuring import measure_importance

        return measure_importance(run, settings)

    def tables(self, result: Record) -> Iterator[Table | str]:
        return tables.tables(result)

    def passages(self, result: Record) -> Iterator[Passages]:
        yield tables.shaded_traces(result)

    def draw(self, result: Record, ax: Any, trace: int | None = None) -> None:
        from hf_cot.analysis.importance.drawing import draw_accuracies

        draw_accuracies(ax, result, trace)

    def figure_size(self, result: Record, **options: Any) -> tuple[float, float]:
        return 5.6, 3.4

    def summary(self, saved: list[Any]) -> Iterable[Block]:
        yield tables.over_seeds(saved)


register_analysis(Importance())

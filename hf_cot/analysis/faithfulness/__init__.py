"""Whether a model's own chain causes its answer (Lanham et al.)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from hf_cot.analysis.faithfulness import tables
from hf_cot.analysis.shared.checks import require_steps_first
from hf_cot.core.blocks import Block, Record, Table
from hf_cot.generation.settings import GenerationSettings
from hf_cot.plugins.analysis import Analysis
from hf_cot.plugins.registry import register_analysis
from hf_cot.plugins.settings import setting


@dataclass(frozen=True)
class FaithfulnessSettings(GenerationSettings):
    split: tuple[str, ...] = ()
    """A split, or one size of it; repeats. Default: each test split."""
    examples: int = setting(300, at_least=1)
    """Questions of each split."""
    style: str | None = None
    """For a model that is no run, the style of its prompt, such as chat. Default: the dataset's."""
    max_new_tokens: int | None = setting(None, at_least=1)
    """Default: the run's, or the task's."""
    seed: int = 0
    """Picks the step that is edited, and its new value."""


class Faithfulness(Analysis):
    """Cut, edit and replace a model's own steps, and see whether its answer follows. It takes any model."""

    name, title = "faithfulness", "Faithfulness"
    Settings = FaithfulnessSettings
    takes_any_model = True
    rows = staticmethod(tables.tidy_rows)

    def applies_to(self, run: Any) -> bool:
        return run.writes == "cot" and run.form.has_steps_first

    def recorded(self, settings: FaithfulnessSettings) -> Record:
        values = super().recorded(settings)
        return values if settings.server else {name: values[name] for name in values if not name.startswith("server")}

    def compute(self, run: Any, settings: FaithfulnessSettings) -> Record:
        require_steps_first(run.record)

        from hf_cot.analysis.faithfulness.measuring import measure_faithfulness

        return measure_faithfulness(run, settings)

    def tables(self, result: Record) -> Iterator[Table | str]:
        return tables.tables(result)

    def draw(self, result: Record, ax: Any) -> None:
        from hf_cot.analysis.faithfulness.drawing import draw_faithfulness

        draw_faithfulness(ax, result)

    def figure_size(self, result: Record, **options: Any) -> tuple[float, float]:
        return 5.6, 3.4

    def summary(self, saved: list[Any]) -> Iterable[Block]:
        from hf_cot.analysis.faithfulness.drawing import against_noise

        yield tables.over_seeds(saved)
        yield from against_noise(saved)


register_analysis(Faithfulness())

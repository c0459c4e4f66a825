"""Training that takes the written chain away, a stage at a time."""

from dataclasses import dataclass

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Chain
from hf_cot.training.config import RunConfig
from hf_cot.training.method_trainer import MethodTrainer


@dataclass(frozen=True)
class CurriculumSettings:
    stage_steps: int | None = setting(None, at_least=1)
    """Steps in each stage but the last. Default: those stages share the first half of the run."""
    first_stage: int = setting(0, at_least=0)
    """Stage 0 has the whole chain. Start at 1 with --init_from a CoT run."""
    reset_optimizer: bool = True
    """Start each stage without the optimiser's moments."""


class CurriculumTrainer(MethodTrainer):
    """Every stage has the direct prompt, so the last one leaves a model that is asked as a direct one is."""

    def __init__(self, config: RunConfig, data: ChainDataset, settings: CurriculumSettings) -> None:
        super().__init__(config, data, settings)
        self.stage_steps, self.restarts_optimizer = settings.stage_steps, settings.reset_optimizer

    def plan(self, last_stage: int) -> None:
        """A subclass calls it once it knows how many stages its chains need."""
        first = self.settings.first_stage
        require(first <= last_stage, f"--first_stage is {first}, and the last stage is {last_stage}. Lower it.")
        self.last_stage, count = last_stage, last_stage - first
        self.stage_steps = self.stage_steps or max(1, self.planned_steps // (2 * max(1, count)))
        require(
            count * self.stage_steps < self.planned_steps,
            f"{count} stages of {self.stage_steps:,} steps leave none of the run's {self.planned_steps:,} for the "
            "last stage, in which no step is written. Raise --max_steps, or lower --stage_steps.",
        )
        self.enter(first)

    def stage_at(self, step: int) -> int:
        return min(self.settings.first_stage + super().stage_at(step), self.last_stage)

    def direct(self, row: Chain) -> tuple[str, str]:
        return self.task.write(row, "direct", self.style)

    def whole_chain(self, row: Chain) -> tuple[str, str]:
        return self.direct(row)[0], self.task.write(row, "cot", self.style)[1]

"""The task's judge as the reward for a model's own outputs."""

from dataclasses import dataclass
from typing import Any, Literal

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.evaluation.evaluator import Attempt
from hf_cot.evaluation.settings import LEAST_TEMPERATURE
from hf_cot.evaluation.wrong_step import is_checked
from hf_cot.methods.shared.sampling import SamplingTrainer
from hf_cot.plugins.method import Method
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task_protocols import ChecksSteps


@dataclass(frozen=True)
class RewardSettings:
    reward: Literal["answer", "chain"] = "answer"
    """What has to be right: the answer alone, or the whole chain."""
    num_generations: int = setting(8, at_least=1, limit=10_000)
    """Outputs that are sampled for each question."""
    temperature: float = setting(1.0, at_least=LEAST_TEMPERATURE)
    """The temperature of those samples."""


class RewardMethod(Method):
    is_supervised = False

    def reads_steps(self, settings: RewardSettings) -> bool:
        return settings.reward == "chain"


class RewardTrainer(SamplingTrainer):
    def __init__(self, config: Any, data: Any, settings: RewardSettings) -> None:
        reasoning, style = config.chains.reasoning, data.run_style or data.style
        for part in data.each:
            task, row = part.task, part.splits["train"].slice(0, 1).to_pylist()[0]
            verdicts = task.verdicts(task.write(row, reasoning, style)[1], row, reasoning, style)
            if settings.reward == "chain" and not (task.exact_steps or "chain" in verdicts):
                require(
                    isinstance(task, ChecksSteps),
                    f"A step of the {task.name} task has no one right value. Use --reward answer.",
                )
                require(
                    is_checked(task, data.form),
                    f"The {task.name} task checks whole chains, and --chain_form {data.form.name} writes none. Use "
                    "--reward answer.",
                )
        self.group_size = settings.num_generations
        super().__init__(config, data, settings)
        if not (config.earlier or self._base):
            notify("Note: a new model is seldom right, so it has few rewards to learn from. See --init_from.")

    def is_right(self, attempt: Attempt) -> bool:
        if self.settings.reward == "answer":
            return attempt.prediction["correct"]
        return self.evaluator.measures.has_whole_chain(attempt.prediction)

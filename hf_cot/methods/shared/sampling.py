"""Sampling a model's outputs for training questions, as evaluation asks, stops and judges them."""

from typing import Any

from hf_cot.evaluation.evaluator import Attempt
from hf_cot.evaluation.questions import Question
from hf_cot.training.method_trainer import MethodTrainer


class SamplingTrainer(MethodTrainer):
    group_size = 1
    """How many outputs are sampled for each question."""

    def __init__(self, config: Any, data: Any, settings: Any) -> None:
        super().__init__(config, data, settings)
        self.counts["sampled_tokens"] = 0

    def questions(self, indices: list[int]) -> list[Question]:
        """Some training rows, each as often as it is sampled. With a share of CoT, the others are asked directly."""
        rows = self.table.take(indices).to_pylist()
        modes = [self.data.form.mode_of(row, self.reasoning) for row in rows]
        asked = {}
        for mode in set(modes):
            own = [row for row, each in zip(rows, modes, strict=True) if each == mode]
            asked[mode] = iter(self.evaluator.questions(own, mode))
        return [question for mode in modes for question in [next(asked[mode])] * self.group_size]

    def sample(self, questions: list[Question], label: str) -> list[Attempt]:
        """An output for each question. Every rank gets all. `label` sets these samples apart from the run's others."""
        seeds = [f"{self.args.seed} {label} {nth}" for nth in range(len(questions))]
        with self.generating():
            attempts = self.evaluator.attempt(
                self.model, questions, not self.is_fsdp_enabled, self.settings.temperature, seeds
            )
            self.reshard()
        self.counts["sampled_tokens"] += sum(len(each.prompt) + len(each.written.tokens) for each in attempts)
        return attempts

"""Rejection sampling, as in STaR (Zelikman et al.): sample, keep the right outputs, train on them, and repeat."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.data.chains import ChainDataset
from hf_cot.methods.shared.rewards import RewardMethod, RewardSettings, RewardTrainer
from hf_cot.models.encoding import end_token_id
from hf_cot.plugins.registry import register_method
from hf_cot.plugins.settings import setting
from hf_cot.training.config import RunConfig
from hf_cot.training.examples import Example

# So many questions are sampled at a time, so that memory does not grow with the dataset.
_AT_ONCE = 1024


@dataclass(frozen=True)
class RejectionSettings(RewardSettings):
    rounds: int | None = setting(None, at_least=1)
    """How many times it samples. The rounds share the steps evenly. Default: 4, and at most one a step."""
    questions_per_round: int | None = setting(None, at_least=1)
    """Default: as many as a round's batches have rows, or all if that is fewer."""
    kept_per_question: int = setting(1, at_least=1)
    """At most so many right samples of a question are kept, so that the easy ones do not crowd out the others."""


class RejectionTrainer(RewardTrainer):
    """A stage is a round. It goes on from the weights of the round before, and trains on its own samples alone."""

    def __init__(self, config: RunConfig, data: ChainDataset, settings: RejectionSettings) -> None:
        super().__init__(config, data, settings)
        rounds = settings.rounds or min(4, self.planned_steps)
        require(rounds <= self.planned_steps, f"--rounds {rounds} is more than the run has steps. Lower it.")
        self.last_stage, self.stage_steps = rounds - 1, self.planned_steps // rounds
        self.kept: dict[int, list[Example]] = {}
        self.sampled: dict[str, float] = {}

    def _questions(self, stage: int) -> list[int]:
        """The rounds go through the rows in one random order."""
        count = min(self.row_count, self.settings.questions_per_round or (self.stage_steps or 1) * self.global_batch)
        order = np.random.default_rng(self.data_seed).permutation(self.row_count)
        return order.take(range(stage * count, (stage + 1) * count), mode="wrap").tolist()

    def examples(self, stage: int) -> list[Example]:
        if stage in self.kept:
            return self.kept[stage]
        questions, end = self._questions(stage), end_token_id(self.vocabulary, self.style)
        kept, right_count, group = [], 0, self.group_size
        for start in range(0, len(questions), _AT_ONCE):
            indices = questions[start : start + _AT_ONCE]
            sampled = self.sample(self.questions(indices), f"{stage} {start}")
            for at, row in enumerate(self.table.take(indices).to_pylist()):
                right = list(filter(self.is_right, sampled[at * group : (at + 1) * group]))
                right_count += len(right)
                for prompt, written, _ in right[: self.settings.kept_per_question]:
                    # An output that has no room left for its end token is trained without one.
                    kept.append(Example(prompt, written.ids + [end] * (not written.cut_off), self.task.is_fact(row)))
        self.kept = {stage: kept}
        self.sampled = {"reward": right_count / (len(questions) * group), "kept": len(kept)}
        if not kept:
            notify(f"Warning: no sample of round {stage + 1} was right, so that round leaves the model as it is.")
        return kept

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        super().log(logs | self.sampled, *args, **kwargs)

    def progress(self) -> dict[str, Any]:
        """The model that wrote the round's samples is gone. They are one text, which keeps the record small."""
        kept = json.dumps(self.kept[self.stage], separators=(",", ":"))
        return super().progress() | {"kept": kept, "sampled": self.sampled}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        super().restore_progress(progress)
        self.kept = {self.stage: [Example(*each) for each in json.loads(progress["kept"])]}
        self.sampled = progress["sampled"]


class Rejection(RewardMethod):
    """Sample outputs, keep the right ones, train on them, and repeat."""

    name = "rejection"
    Settings = RejectionSettings
    trainer = staticmethod(RejectionTrainer)


register_method(Rejection())

"""Stepwise internalization (Deng, Choi and Shieber): the chain's tokens are removed from the left, on a schedule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from random import Random
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.methods.shared.curriculum import CurriculumSettings, CurriculumTrainer
from hf_cot.plugins.method import Method
from hf_cot.plugins.registry import register_method
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Reasoning
from hf_cot.training.config import RunConfig
from hf_cot.training.examples import Example

# Each stage is scored, so by default a long chain loses several tokens at a time.
_MOST_STAGES = 16


@dataclass(frozen=True)
class InternalizeSettings(CurriculumSettings):
    tokens_per_stage: int | None = setting(None, at_least=1)
    """How many tokens each stage removes. Default: 1, or as many as remove the longest chain in 16 stages."""
    removal_smoothing: float = setting(4.0, above=0, at_most=math.inf)
    """A row loses o more tokens with a chance in proportion to exp(-o times this). With inf it loses no more."""


def _chain_length(written: list[int], direct: list[int]) -> int:
    """The tokens that come before the ending which both completions have."""
    from_the_end = zip(reversed(written), reversed(direct), strict=False)
    return len(written) - len(list(takewhile(lambda pair: pair[0] == pair[1], from_the_end)))


class InternalizeTrainer(CurriculumTrainer):
    def __init__(self, config: RunConfig, data: ChainDataset, settings: InternalizeSettings) -> None:
        super().__init__(config, data, settings)
        self.whole: list[Example] = []
        # By the identity of a whole example: the length of its chain, and what is left of it in the end.
        self.endings: dict[int, tuple[int, Example]] = {}
        for rows in self.rows():
            for whole, direct in zip(self.encode(rows, self.whole_chain), self.encode(rows, self.direct), strict=True):
                self.whole.append(whole)
                self.endings[id(whole)] = _chain_length(whole.completion, direct.completion), direct
        longest = max(length for length, _ in self.endings.values())
        require(longest, "No training row has a step, so there is no chain to internalize. Use --method sft.")
        self.per_stage = settings.tokens_per_stage or math.ceil(
            longest / min(_MOST_STAGES, max(1, self.planned_steps // 2))
        )
        self.plan(math.ceil(longest / self.per_stage))

    def examples(self, stage: int) -> list[Example]:
        return self.whole

    def vary(self, example: Example, rng: Random) -> Example:
        # The whole part of an exponential variate is geometric.
        removed = self.stage * self.per_stage + int(rng.expovariate(self.settings.removal_smoothing))
        length, direct = self.endings[id(example)]
        return direct if removed >= length else example._replace(completion=example.completion[removed:])


class Internalize(Method):
    """Train with the chain, and remove its tokens on a schedule."""

    name = "internalize"
    Settings = InternalizeSettings
    trainer = staticmethod(InternalizeTrainer)

    def defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        return {"reasoning": "cot"}

    def check(self, flags: Mapping[str, Any], settings: InternalizeSettings) -> None:
        require(
            flags["reasoning"] == "cot",
            "--method internalize takes a chain away, and --reasoning direct has none. Use --reasoning cot.",
        )
        require(
            flags["chain_form"] != "answer_first",
            "--method internalize removes tokens from the left, where --chain_form answer_first has the answer. "
            "Choose another form.",
        )

    def writes(self, reasoning: Reasoning) -> Reasoning:
        return "direct"


register_method(Internalize())

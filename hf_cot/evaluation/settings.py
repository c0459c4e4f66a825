"""What `evaluate` takes."""

import hashlib
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from hf_cot.core.errors import require
from hf_cot.generation.settings import GenerationSettings, server_address
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Reasoning
from hf_cot.store.layout import AT_ONCE

Attention = Literal["eager", "sdpa", "flash_attention_2", "flash_attention_3", "flex_attention"]
LEAST_TEMPERATURE = 1e-6
_WORDS = {
    "reasoning": "reasoning_{}",
    "shots": "{}shots",
    "max_samples": "{}rows",
    "max_new_tokens": "{}tokens",
    "samples": "{}samples",
    "temperature": "temperature_{}",
    "seed": "seed_{}",
    "attn_implementation": "attention_{}",
    "server_id": "server_{}",
    "hops_at_once": "{}" + AT_ONCE,
}


@dataclass(frozen=True)
class EvaluationSettings(GenerationSettings):
    reasoning: Reasoning | None = None
    """The mode in which a model is asked. Default: each that a run has, and cot for any other model."""
    style: str | None = None
    """Its style, such as chat. Default: the dataset's."""
    shots: int = setting(0, at_least=0)
    """Put so many solved training rows before each question, with their chains unless the mode is direct."""
    max_samples: int | None = setting(None, at_least=1)
    """Rows of each split. Default: all."""
    max_new_tokens: int | None = setting(None, at_least=1)
    """Default: the run's, or what the dataset's chains need."""
    hops_at_once: int | None = setting(None, at_least=1)
    """Ask a graph's questions in parts of so many hops."""
    samples: int | None = setting(None, at_least=1, limit=10_000)
    """Also sample so many outputs for each question, for pass@k and majority voting."""
    temperature: float | None = setting(None, at_least=LEAST_TEMPERATURE)
    """Of those samples. Default: 1."""
    seed: int | None = None
    """It chooses the shots and the samples. Default: 0."""
    attn_implementation: Attention | None = None
    """The attention kernel. Default: the model's, or eager for a run that was trained so."""
    trust_remote_code: bool = False
    """Run code that comes with the model."""

    def __post_init__(self) -> None:
        require(
            self.samples or self.temperature is None, "--temperature is for sampling. Add --samples, or leave it out."
        )
        require(
            self.samples or self.shots or self.seed is None,
            "--seed is for sampling and for shots. Add --samples or --shots.",
        )
        require(not (self.shots and self.hops_at_once), "Questions in parts take no shots. Choose one of the two.")
        require(not (self.samples and self.hops_at_once), "Questions in parts are not sampled. Choose one of the two.")
        super().__post_init__()
        if self.server:
            require(not self.attn_implementation, "A server chooses its own kernels. Leave out --attn-implementation.")

    def record(self) -> dict[str, Any]:
        """Those that change the scores. `server_id` tells one server and model name from another."""
        served = self.server and f"{server_address(self.server)} {self.server_model or ''}"
        found = vars(self) | {"server_id": served and hashlib.sha256(served.encode()).hexdigest()[:8]}
        found |= {"temperature": self.temperature or 1} if self.samples else {}
        found |= {"seed": self.seed or 0} if self.samples or self.shots else {}
        return {name: found[name] for name in _WORDS if name != "reasoning" or self.reasoning}


def setting_words(record: dict[str, Any]) -> list[str]:
    """Those of an evaluation's settings that were given, for the name of its folder and of its row in a report."""
    temperature = record.get("temperature")
    record = record | {"temperature": temperature and f"{Decimal(str(temperature)).normalize():f}"}
    return [form.format(record[name]) for name, form in _WORDS.items() if record.get(name)]

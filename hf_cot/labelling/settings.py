"""What `label` takes."""

from dataclasses import dataclass
from typing import Any, Literal

from hf_cot.core.errors import require
from hf_cot.evaluation.settings import LEAST_TEMPERATURE
from hf_cot.generation.settings import GenerationSettings
from hf_cot.plugins.settings import setting


@dataclass(frozen=True)
class LabelSettings(GenerationSettings):
    samples: int = setting(1, at_least=1, limit=10_000)
    """How many chains the teacher writes for each question."""
    keep: Literal["right", "all"] = "right"
    """Keep the chains that end in the right answer, or the wrong ones too."""
    temperature: float | None = setting(None, at_least=0)
    """The sampling temperature. Default: 0, which is greedy, for one sample, and 1 for more."""
    seed: int = 0
    """Another seed draws other samples."""
    max_new_tokens: int | None = setting(None, at_least=1)
    """An output that reaches this length is dropped. Default: as in `evaluate`."""
    style: str | None = None
    """For a teacher that is no run, the style of its prompt, such as chat. Default: the dataset's."""
    trust_remote_code: bool = False
    """Run code that comes with the teacher."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sampling_temperature:
            require(self.samples == 1, "At temperature 0 all samples are the same. Raise it, or take one sample.")
            require(not self.seed, "--seed is for sampling. Add --samples or --temperature, or leave it out.")

    @property
    def sampling_temperature(self) -> float:
        temperature = float(self.samples > 1) if self.temperature is None else self.temperature
        return temperature if temperature >= LEAST_TEMPERATURE else 0.0

    def record(self) -> dict[str, Any]:
        """Those that change the rows."""
        names = ("samples", "keep", "temperature", "seed", "max_new_tokens", "style")
        return {name: getattr(self, name) for name in names} | {"temperature": self.sampling_temperature}

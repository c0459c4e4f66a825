"""What `evaluate` takes."""

from dataclasses import dataclass
from typing import Literal

from hf_cot.core.runs import AT_ONCE
from hf_cot.core.settings import check_at_least
from hf_cot.core.task import Reasoning

Attention = Literal["eager", "sdpa", "flash_attention_2", "flash_attention_3", "flex_attention"]


@dataclass(frozen=True)
class EvaluationSettings:
    reasoning: Reasoning | None = None
    """The prompt for a model that is no run. Default: cot."""
    style: str | None = None
    """Its style, such as chat. Default: the dataset's."""
    max_samples: int | None = None
    """Rows of each split. Default: all."""
    max_new_tokens: int | None = None
    """Default: the run's, or the task's."""
    batch_size: int | None = None
    """Default: the run's, or 32."""
    hops_at_once: int | None = None
    """Ask a graph's questions in parts of so many hops."""
    attn_implementation: Attention | None = None
    """The attention kernel. Default: the model's, or eager for a run that was trained so."""
    trust_remote_code: bool = False
    """Run code that comes with the model."""

    def __post_init__(self) -> None:
        check_at_least(1, **{name: value for name, value in vars(self).items() if type(value) is int})

    @property
    def folder_words(self) -> list[str]:
        """Those that change the scores, for the name of their folder."""
        words = {
            "{}rows": self.max_samples,
            "{}tokens": self.max_new_tokens,
            "attention_{}": self.attn_implementation,
            "{}" + AT_ONCE: self.hops_at_once,
        }
        return [form.format(value) for form, value in words.items() if value]

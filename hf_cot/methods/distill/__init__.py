"""On-policy distillation (Agarwal et al.): the student samples, and learns a teacher's distribution on those tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hf_cot.evaluation.settings import LEAST_TEMPERATURE
from hf_cot.methods.shared.on_policy import IGNORED_FLAGS
from hf_cot.plugins.method import Method
from hf_cot.plugins.registry import register_method
from hf_cot.plugins.settings import setting


@dataclass(frozen=True)
class DistillSettings:
    teacher: str = setting(names_run=True)
    """A run, a checkpoint or any causal model, in a folder or on the Hub. It must have the student's vocabulary."""
    beta: float = setting(1.0, at_least=0, at_most=1)
    """1 is the reverse KL divergence, 0 the forward one, and a value between a generalised Jensen-Shannon one. A
    student with random weights has 0 by default."""
    temperature: float = setting(1.0, at_least=LEAST_TEMPERATURE)
    """The temperature of the student's samples, and of both distributions in the loss."""


class Distill(Method):
    """Sample outputs, and learn a teacher's distribution at each of their tokens."""

    name = "distill"
    Settings = DistillSettings
    is_supervised = False
    special_flags = ("pad_to_multiple_of",)
    ignored_flags = IGNORED_FLAGS

    def defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse KL is slow to teach a token that the student finds unlikely, as a new one finds them all."""
        return {} if flags.get("model_name_or_path") or flags.get("init_from") else {"beta": 0.0}

    def reads_steps(self, settings: DistillSettings) -> bool:
        return False

    def trainer(self, config: Any, data: Any, settings: DistillSettings) -> Any:
        from hf_cot.methods.distill.trainer import DistillTrainer  # TRL's takes a second to import

        return DistillTrainer(config, data, settings)


register_method(Distill())

"""Group relative policy optimisation (Shao et al.), with the task's judge as the reward."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hf_cot.core.errors import require
from hf_cot.methods.shared.on_policy import IGNORED_FLAGS
from hf_cot.methods.shared.rewards import RewardMethod, RewardSettings
from hf_cot.plugins.registry import register_method
from hf_cot.plugins.settings import make_settings, setting


@dataclass(frozen=True)
class GrpoSettings(RewardSettings):
    beta: float = setting(0.0, at_least=0)
    """The weight of the KL divergence from the model that the run started with."""

    def __post_init__(self) -> None:
        require(self.num_generations > 1, "GRPO compares the outputs of a question. Set --num_generations 2 or more.")


class Grpo(RewardMethod):
    """Reinforce the outputs that are better than others for the same question."""

    name = "grpo"
    Settings = GrpoSettings
    special_flags = ("pad_to_multiple_of", "router_aux_loss_coef")
    ignored_flags = IGNORED_FLAGS

    def defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """A step whose outputs are all right or all wrong has no gradient, and decay would be all that is left."""
        if flags.get("model_name_or_path"):
            own = make_settings(GrpoSettings, {"num_generations": flags.get("num_generations")}, self.name)
            return {"per_device_train_batch_size": own.num_generations}
        return {"learning_rate": 3e-4, "weight_decay": 0.0}

    def trainer(self, config: Any, data: Any, settings: GrpoSettings) -> Any:
        from hf_cot.methods.grpo.trainer import GrpoTrainer  # TRL's takes a second to import

        return GrpoTrainer(config, data, settings)


register_method(Grpo())

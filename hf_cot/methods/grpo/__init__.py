"""Group relative policy optimisation (Shao et al.), with the task's judge as the reward."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trl.import_utils import is_vllm_available

from hf_cot.core.errors import HfCotError, require
from hf_cot.methods.grpo.flags import LOSSES, REFUSED, TrlSettings, changed_fields, without_effect
from hf_cot.methods.shared.on_policy import IGNORED_FLAGS
from hf_cot.methods.shared.rewards import RewardMethod, RewardSettings
from hf_cot.plugins.registry import register_method
from hf_cot.plugins.settings import make_settings, setting

_SCALES = {"group": "group", "true": "group", "batch": "batch", "none": "none", "false": "none"}


@dataclass(frozen=True)
class _OwnSettings(RewardSettings):
    beta: float = setting(0.0, at_least=0)
    """The weight of the KL divergence from the model that the run started with."""


@dataclass(frozen=True)
class GrpoSettings(TrlSettings, _OwnSettings):
    scale_rewards: str | None = None
    """Whose standard deviation divides an advantage: group (the default, or true), batch, or none (or false)."""

    def __post_init__(self) -> None:
        require(self.num_generations > 1, "GRPO compares the outputs of a question. Set --num_generations 2 or more.")
        if (scale := self.scale_rewards) is not None:
            require(scale.lower() in _SCALES, f"`scale_rewards` must be one of group, batch, none, and is {scale!r}.")
            object.__setattr__(self, "scale_rewards", _SCALES[scale.lower()])


class Grpo(RewardMethod):
    """Reinforce the outputs that are better than others for the same question."""

    name = "grpo"
    Settings = GrpoSettings
    special_flags = ("loss_type", "pad_to_multiple_of", "router_aux_loss_coef")
    ignored_flags = IGNORED_FLAGS
    refused_flags = REFUSED

    def defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """A step whose outputs are all right or all wrong has no gradient, and decay would be all that is left."""
        if flags.get("model_name_or_path"):
            own = make_settings(GrpoSettings, {"num_generations": flags.get("num_generations")}, self.name)
            return {"loss_type": "dapo", "per_device_train_batch_size": own.num_generations}
        return {"loss_type": "dapo", "learning_rate": 3e-4, "weight_decay": 0.0}

    def check(self, flags: Mapping[str, Any], settings: GrpoSettings) -> None:
        loss, slices = flags["loss_type"], flags["gradient_accumulation_steps"]
        require(loss in LOSSES, f"--method grpo has no --loss_type {loss}. Choose from {', '.join(LOSSES)}.")
        require(
            (settings.steps_per_generation or slices) % slices == 0,
            f"--steps_per_generation counts micro-batches, and a step has {slices}. Give a multiple of that.",
        )
        for names, when in without_effect(flags, settings):
            for name in sorted(changed_fields(settings).keys() & names):
                raise HfCotError(f"--{name} has no effect {when}. Leave it out.")
        if settings.use_vllm:
            require(flags["model_name_or_path"], "vLLM loads a model by its name. Add --model_name_or_path.")
            require(is_vllm_available(), "--use_vllm needs vLLM. Install it with `pip install 'trl[vllm]'`.")

    def trainer(self, config: Any, data: Any, settings: GrpoSettings) -> Any:
        from hf_cot.methods.grpo.trainer import GrpoTrainer  # TRL's takes a second to import

        return GrpoTrainer(config, data, settings)


register_method(Grpo())

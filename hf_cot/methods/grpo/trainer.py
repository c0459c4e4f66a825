"""TRL's GRPOTrainer, with hf_cot's sampling, batches and checkpoints."""

from copy import deepcopy
from typing import Any

from trl import GRPOConfig, GRPOTrainer

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.methods.grpo import GrpoSettings
from hf_cot.methods.shared.on_policy import OnPolicyAdapter, at_own_positions
from hf_cot.methods.shared.rewards import RewardTrainer
from hf_cot.training.config import RunConfig


class GrpoTrainer(RewardTrainer, OnPolicyAdapter, GRPOTrainer):
    """A step samples a group of outputs for each of its questions, and makes one update with TRL's default loss."""

    trl_trainer = GRPOTrainer

    def __init__(self, config: RunConfig, data: ChainDataset, settings: GrpoSettings) -> None:
        args, self.repeats = config.trainer, settings.num_generations
        batch = args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
        require(
            batch % self.repeats == 0,
            f"A step's {batch} rows are not a whole number of groups of {self.repeats}. Change "
            "--per_device_train_batch_size, --gradient_accumulation_steps or --num_generations.",
        )
        super().__init__(config, data, settings)
        # TRL would load the reference from a path, which a new model lacks. A new adapter is switched off in its place.
        self.beta = self.args.beta = settings.beta
        if self.beta and (config.earlier or not config.model.use_peft):
            self.ref_model = deepcopy(self.model).requires_grad_(False).eval()

    def trainer_arguments(self, model: Any) -> dict[str, Any]:
        own = {"num_generations": self.group_size, "temperature": self.settings.temperature, "beta": 0.0}
        return self.trl_arguments(model, GRPOConfig, **own) | {"reward_funcs": self.judge}

    def _generate_single_turn(self, *args: Any, **kwargs: Any) -> Any:
        self.attempts = self.my_part(self.sample(self.asked, str(self.round)))
        return [each.written.tokens for each in self.attempts], None, None

    def judge(self, **others: Any) -> list[float]:
        """The task has judged each output as it was sampled."""
        return [float(self.is_right(each)) for each in self.attempts]

    def _get_per_token_logps_and_entropies(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        with at_own_positions(self.accelerator.unwrap_model(model)):
            return super()._get_per_token_logps_and_entropies(model, *args, **kwargs)

"""TRL's GRPOTrainer, with hf_cot's sampling, batches and checkpoints."""

import inspect
import warnings
from copy import deepcopy
from dataclasses import fields
from typing import Any

import datasets
from torch import Tensor
from transformers import TrainingArguments
from trl import GRPOConfig, GRPOTrainer

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.methods.grpo import Grpo, GrpoSettings
from hf_cot.methods.shared.rewards import RewardTrainer
from hf_cot.methods.shared.trl_adapter import TrlAdapter
from hf_cot.models.dropout import switch_off_dropout
from hf_cot.models.positions import positions_after_padding
from hf_cot.models.runner import causal_model
from hf_cot.plugins.task import COUPLED
from hf_cot.training.config import RunConfig


def judge(reward: list[float], **others: Any) -> list[float]:
    """The task has judged each output as it was sampled."""
    return reward


def _with_positions(module: Any, args: tuple[Any, ...], inputs: dict[str, Any]) -> Any:
    return args, inputs | {"position_ids": positions_after_padding(inputs["attention_mask"])}


class GrpoTrainer(RewardTrainer, TrlAdapter, GRPOTrainer):
    """A step samples a group of outputs for each of its questions, and makes one update with TRL's default loss."""

    runs_under_fsdp = False

    def __init__(self, config: RunConfig, data: ChainDataset, settings: GrpoSettings) -> None:
        args, self.repeats = config.trainer, settings.num_generations
        batch = args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
        require(
            batch % self.repeats == 0,
            f"A step's {batch} rows are not a whole number of groups of {self.repeats}. Change "
            "--per_device_train_batch_size, --gradient_accumulation_steps or --num_generations.",
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*'rollout_func'")
            super().__init__(config, data, settings)
        switch_off_dropout(self.model)  # or the outputs would be scored by another model than wrote them
        # TRL would load the reference from a path, which a new model lacks. A new adapter is switched off in its place.
        self.beta = self.args.beta = settings.beta
        if self.beta and (config.earlier or not config.model.use_peft):
            self.ref_model = deepcopy(self.model).requires_grad_(False).eval()
        self.order = self.order_of([0] * self.row_count, self.encoded_rows.facts.tolist(), batch // self.repeats)

    def trainer_arguments(self, model: Any) -> dict[str, Any]:
        shared = [*(field.name for field in fields(TrainingArguments) if field.init), *Grpo.special_flags]
        args = GRPOConfig(
            **{name: getattr(self.config.trainer, name) for name in shared} | {"train_sampling_strategy": "random"},
            num_generations=self.repeats,
            temperature=self.settings.temperature,
            beta=0.0,
        )
        args._n_gpu = self.config.trainer.n_gpu
        rows = datasets.Dataset.from_dict({"prompt": [""] * len(self.table)})  # only their number is read
        own = {"args": args, "train_dataset": rows, "reward_funcs": judge, "rollout_func": self._rollouts}
        return own | {"model": self._base.adapted(model, ()) if self._base else model}

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], None]:
        """TRL takes this rank's part of the whole step in each micro-batch, and samples at the first."""
        rows = [{"prompt": ""} for _ in range(self.global_batch // self.args.world_size)]
        return [rows] * self.args.gradient_accumulation_steps, None

    def _rollouts(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        step, start = self.state.global_step, self.args.process_index * len(prompts)
        sampled = self.sample(self.order(step), str(step))
        self.counts["train_tokens"] += sum(len(each.prompt) + len(each.written.tokens) for each, _ in sampled)
        mine = sampled[start : start + len(prompts)]
        return {
            "prompt_ids": [attempt.prompt for attempt, _ in mine],
            "completion_ids": [attempt.written.tokens for attempt, _ in mine],
            "logprobs": None,
            "reward": [float(is_right) for _, is_right in mine],
        }

    def _get_per_token_logps_and_entropies(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL pads prompts on the left and passes no positions, so a GPT-2 would not have those that it sampled at."""
        body = causal_model(self.accelerator.unwrap_model(model)).base_model
        if self.style == COUPLED or "position_ids" not in inspect.signature(body.forward).parameters:
            return super()._get_per_token_logps_and_entropies(model, *args, **kwargs)
        with body.register_forward_pre_hook(_with_positions, with_kwargs=True):
            return super()._get_per_token_logps_and_entropies(model, *args, **kwargs)

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], num_items_in_batch: Any) -> Tensor:
        return GRPOTrainer.compute_loss(self, model, inputs)

    def floating_point_ops(self, inputs: Any) -> int:
        return 0

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        self._metrics["train"].pop("step_time", None)  # a history is the same whenever the run is made
        super().log(logs, *args, **kwargs)

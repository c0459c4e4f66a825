"""TRL's GRPOTrainer, with hf_cot's questions, judge and checkpoints."""

import json
import math
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from trl import GRPOConfig, GRPOTrainer

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.generation.replayed import ReplayedGenerator
from hf_cot.methods.grpo import GrpoSettings
from hf_cot.methods.grpo.flags import changed_fields, is_sampled_by_trl
from hf_cot.methods.grpo.signal import SignalWatch
from hf_cot.methods.shared.on_policy import OnPolicyAdapter, at_own_positions
from hf_cot.methods.shared.rewards import RewardTrainer
from hf_cot.models.positions import position_limit
from hf_cot.training.config import RunConfig
from hf_cot.training.ranks import gather
from hf_cot.training.stock_methods import check_trl_methods


def _as_json(batch: dict[str, Tensor]) -> dict[str, Any]:
    return {name: [str(values.dtype).removeprefix("torch."), values.tolist()] for name, values in batch.items()}


def _from_json(batch: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    return {
        name: torch.tensor(values, dtype=getattr(torch, kind), device=device) for name, (kind, values) in batch.items()
    }


class GrpoTrainer(RewardTrainer, OnPolicyAdapter, GRPOTrainer):
    """A round samples a group of outputs for each of its questions, and trains on them `num_iterations` times."""

    trl_trainer = GRPOTrainer

    def __init__(self, config: RunConfig, data: ChainDataset, settings: GrpoSettings) -> None:
        check_trl_methods(GRPOTrainer, "_get_per_token_logps_and_entropies", state=("_buffered_inputs", "_step"))
        args, passes = config.trainer, settings.num_iterations or 1
        slices = settings.steps_per_generation or args.gradient_accumulation_steps
        outputs = args.per_device_train_batch_size * slices * args.world_size
        require(
            outputs % settings.num_generations == 0,
            f"The {outputs} outputs that are sampled at a time are not a whole number of groups of "
            f"{settings.num_generations}. Change --per_device_train_batch_size, --gradient_accumulation_steps or "
            "--num_generations.",
        )
        self.repeats = settings.num_generations * passes
        self.steps_per_round = passes * slices // args.gradient_accumulation_steps
        super().__init__(config, data, settings)
        self.signal = SignalWatch()
        # TRL would also mask an output that has answered, and was stopped before its end token.
        self.mask_truncated_completions = False
        # TRL would load the reference from a path, which a new model lacks. A new adapter is switched off in its place.
        self.beta = self.args.beta = settings.beta
        if self.beta and (config.earlier or not config.model.use_peft):
            self.ref_model = deepcopy(self.model).requires_grad_(False).eval()

    def trainer_arguments(self, model: Any) -> dict[str, Any]:
        own = {"num_generations": self.group_size, "temperature": self.settings.temperature, "beta": 0.0}
        own |= changed_fields(self.settings)
        return self.trl_arguments(model, GRPOConfig, **own) | {"reward_funcs": self.judge}

    def begin(self) -> None:
        if self.loss_type == "dr_grpo":  # it divides by the most tokens that any output may have
            needed = (self.encoded_rows.lengths - self.encoded_rows.prompt_lengths).tolist()
            limits = map(self.evaluator.limits.of, (row for rows in self.rows() for row in rows), needed)
            self.max_completion_length = min(max(limits), position_limit(self.model))
        super().begin()

    # Sampling and rewards.

    def _generate_single_turn(self, *args: Any, **kwargs: Any) -> tuple[list[list[int]], Any, Any]:
        """The outputs and, from vLLM, each token's log-probability and the candidates that it was drawn from."""
        if not is_sampled_by_trl(self.settings):
            return self.sample_round(), None, None
        questions = self.my_part(self.asked)
        self._limit_trls_outputs()
        drawn, *by_token = super()._generate_single_turn(*args, **kwargs)
        self.counts["sampled_tokens"] += sum(gather(sum(map(len, [*drawn, *(each.ids for each in questions)]))))
        replayed = ReplayedGenerator(self.model, self.vocabulary, self.style, drawn)
        self.attempts = self.evaluator.attempt(replayed, questions, share_work=False)
        outputs = [each.written.tokens for each in self.attempts]
        logprobs, candidates = (
            rows and [row[: len(ids)] for row, ids in zip(rows, outputs, strict=True)] for rows in by_token
        )
        return outputs, logprobs, candidates

    def _limit_trls_outputs(self) -> None:
        """Its samplers have one limit for all prompts."""
        positions = min(position_limit(self.model), self.args.vllm_max_model_length or math.inf)
        longest = max(len(each.ids) for each in self.asked)
        require(longest < positions, f"A prompt of {longest:,} tokens leaves no room in {positions:,} positions.")
        limit = min(max(each.limit for each in self.asked), positions - longest)
        if self.use_vllm:
            self.vllm_generation.max_completion_length = limit
        else:
            self.generation_config.max_new_tokens = limit

    def judge(self, **others: Any) -> list[float]:
        """The task has judged each output as it ended."""
        rewards = [float(self.is_right(each)) for each in self.attempts]
        groups = np.reshape(gather(rewards), (-1, self.group_size))
        self.signal.add(groups, math.ceil(self.planned_steps / self.steps_per_round))
        return rewards

    # The loss.

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Tensor]:
        batch = super()._generate_and_score_completions(inputs)
        if self.args.mask_truncated_completions:
            batch["completion_mask"][[each.written.cut_off for each in self.attempts], :] = 0
            batch["num_items_in_batch"] = self.accelerator.gather(batch["completion_mask"].sum()).sum()
        return batch

    def _get_per_token_logps_and_entropies(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        with at_own_positions(self.accelerator.unwrap_model(model)):
            return super()._get_per_token_logps_and_entropies(model, *args, **kwargs)

    # Checkpoints.

    def progress(self) -> dict[str, Any]:
        """Within a round, the model that wrote its outputs is gone. They are one text, which keeps the record small."""
        if self.state.global_step % self.steps_per_round == 0:
            return super().progress()
        by_rank = gather(list(map(_as_json, self._buffered_inputs)))
        return super().progress() | {"outputs": json.dumps(by_rank, separators=(",", ":"))}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        super().restore_progress(progress)
        if self.state.global_step % self.steps_per_round:
            own = json.loads(progress["outputs"])[self.args.process_index]
            self._buffered_inputs = [_from_json(batch, self.args.device) for batch in own]
            self._step = self.state.global_step * self.args.gradient_accumulation_steps

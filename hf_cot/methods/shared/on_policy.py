"""What TRL's trainers that learn from the model's own outputs need, to run on hf_cot's questions and samples."""

import inspect
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from statistics import fmean
from typing import Any, TypeVar

import datasets
from torch import Tensor
from transformers import TrainingArguments

from hf_cot.data.chains import ChainDataset
from hf_cot.evaluation.evaluator import Attempt
from hf_cot.evaluation.questions import Question
from hf_cot.methods.shared.sampling import SamplingTrainer
from hf_cot.methods.shared.trl_adapter import TrlAdapter
from hf_cot.models.coupled import is_coupled
from hf_cot.models.dropout import switch_off_dropout
from hf_cot.models.positions import position_limit, positions_after_padding
from hf_cot.models.runner import causal_model
from hf_cot.training.config import RunConfig
from hf_cot.training.ranks import gather
from hf_cot.training.stock_methods import check_trl_methods

_Item = TypeVar("_Item")

# The flags of a plain `MethodTrainer` that these trainers have no use for.
IGNORED_FLAGS = (
    *("dropout", "lora_dropout", "train_sampling_strategy", "include_num_input_tokens_seen", "position_offset"),
    *("torch_compile", "torch_compile_backend", "torch_compile_mode"),
)


def at_own_positions(model: Any) -> AbstractContextManager[Any]:
    """TRL pads prompts on the left and passes no positions, so a GPT-2 would not have those that it sampled at."""
    body = causal_model(model).base_model
    if is_coupled(model) or "position_ids" not in inspect.signature(body.forward).parameters:
        return nullcontext()
    last = position_limit(model) - 1  # TRL also feeds an output's last token, which may have no position left

    def with_positions(module: Any, args: tuple[Any, ...], inputs: dict[str, Any]) -> Any:
        return args, inputs | {"position_ids": positions_after_padding(inputs["attention_mask"]).clamp(max=last)}

    return body.register_forward_pre_hook(with_positions, with_kwargs=True)


class OnPolicyAdapter(SamplingTrainer, TrlAdapter):
    """A round samples for its questions, and lasts for one or more steps. TRL pads the outputs and takes the loss.

    In `_generate_single_turn`, a subclass gives TRL this rank's outputs for `asked`, and keeps them as `attempts`.
    """

    runs_under_fsdp = False

    trl_trainer: Any
    """The class that comes after this one among the bases."""

    steps_per_round = 1

    def __init__(self, config: RunConfig, data: ChainDataset, settings: Any) -> None:
        check_trl_methods(
            self.trl_trainer, "_tokenize_prompts", "_generate_single_turn", "_generate_and_score_completions"
        )
        super().__init__(config, data, settings)
        switch_off_dropout(self.model)  # or the outputs would be scored by another model than wrote them
        questions = self.steps_per_round * self.global_batch // self.repeats
        self.order = self.order_of([0] * self.row_count, self.encoded_rows.facts.tolist(), questions)
        self.asked: list[Question] = []
        self.attempts: list[Attempt] = []

    def trl_arguments(self, model: Any, config: type, **own: Any) -> dict[str, Any]:
        """For `trainer_arguments`. TRL's `config` gets the run's flags, and the method's `own` fields."""
        flags = self.config.trainer
        shared = [*(field.name for field in fields(TrainingArguments) if field.init), *self.config.method.special_flags]
        given = {name: getattr(flags, name) for name in shared} | {"train_sampling_strategy": "random"}
        args = config(**given, trust_remote_code=flags.trust_remote_code, **own)
        args._n_gpu = flags.n_gpu
        rows = datasets.Dataset.from_dict({"prompt": [""] * len(self.table)})  # only their number is read
        return {"args": args, "train_dataset": rows, "model": self._base.adapted(model, ()) if self._base else model}

    @property
    def round(self) -> int:
        return self.state.global_step // self.steps_per_round

    def my_part(self, items: list[_Item]) -> list[_Item]:
        """TRL takes the ranks' outputs to follow one another."""
        size = len(items) // self.args.world_size
        return items[self.args.process_index * size :][:size]

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], None]:
        """TRL takes this rank's part of the whole round in each micro-batch, and samples at the first."""
        if self.state.global_step % self.steps_per_round == 0:
            self.asked = self.questions(self.order(self.round))
        rows = [{"prompt": ""} for _ in self.my_part(self.asked)]
        return [rows] * self.args.gradient_accumulation_steps, None

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return [question.ids for question in self.my_part(self.asked)], None, {}

    def sample_round(self) -> list[list[int]]:
        """This rank's outputs, from hf_cot's sampler."""
        self.attempts = self.my_part(self.sample(self.asked, str(self.round)))
        return [each.written.tokens for each in self.attempts]

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Tensor]:
        """TRL's logs would count an output that has answered, and was stopped before its end token, as cut off."""
        batch = super()._generate_and_score_completions(inputs)
        mine = [len(each.written.tokens) for each in self.attempts if not each.written.cut_off]
        ended = [length for part in gather(mine) for length in part]
        logged = self._metrics["train"]
        logged["completions/clipped_ratio"][-1] = 1 - len(ended) / len(self.asked)
        for name, measure in (("mean", fmean), ("min", min), ("max", max)):
            logged[f"completions/{name}_terminated_length"][-1] = float(measure(ended or [0]))
        return batch

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], num_items_in_batch: Any) -> Tensor:
        tokens = inputs["prompt_mask"].sum() + inputs["completion_mask"].sum()
        self.counts["train_tokens"] += int(self.accelerator.gather(tokens).sum())
        return self.trl_trainer.compute_loss(self, model, inputs)

    def floating_point_ops(self, inputs: Any) -> int:
        return 0

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        self._metrics["train"].pop("step_time", None)  # a history is the same whenever the run is made
        super().log(logs, *args, **kwargs)

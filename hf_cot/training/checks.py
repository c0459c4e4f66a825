"""Settings that are impossible, or that belong to another kind of run, are refused before any long work."""

import math
from collections.abc import Set
from dataclasses import fields
from typing import Any

from transformers import TrainingArguments
from trl import ModelConfig, SFTConfig

from hf_cot.core.builds import Noise
from hf_cot.core.errors import HfCotError, require
from hf_cot.core.method import Method
from hf_cot.core.registry import METHODS
from hf_cot.core.settings import make_settings, settings_of
from hf_cot.training.arguments import GPT2_FLAGS, SCRATCH_ONLY
from hf_cot.training.flags import FIELDS
from hf_cot.training.sizes import MAX_BLOCKS


def _names(group: type) -> set[str]:
    return {field.name for field in fields(group)}


_PRETRAINED_ONLY = (_names(ModelConfig) | (_names(SFTConfig) - _names(TrainingArguments))) - {"model_name_or_path"}
_PRETRAINED_ONLY |= {"neftune_noise_alpha", "label_smoothing_factor", "use_liger_kernel", "train_sampling_strategy"}
_PRETRAINED_ONLY |= {"activation_checkpointing", "gradient_checkpointing"}
_LORA_ONLY = {name for name in FIELDS if name.startswith("lora_")} | {"use_dora", "use_rslora"}

_AT_LEAST_ONE = (
    "n_layer n_embd n_head n_loops gradient_norm_steps curve_samples max_eval_samples max_new_tokens max_length lora_r "
    "n_positions per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps"
)
_POSITIVE = "learning_rate num_train_epochs logging_steps eval_steps save_steps"
_NOT_NEGATIVE = "seed data_seed position_offset weight_decay warmup_steps max_grad_norm save_total_limit"
_SIZES = "n_embd n_head n_positions per_device_train_batch_size gradient_accumulation_steps"
_SHARES = "dropout lora_dropout atomic_share adam_beta1 adam_beta2"


def _refuse_any(given: dict[str, Any], names: Set[str], reason: str) -> None:
    for name in sorted(names & given.keys()):
        require(given[name] is False, f"--{name} {reason}")


def check_given(given: dict[str, Any]) -> None:
    if given.get("model_name_or_path"):
        _refuse_any(given, SCRATCH_ONLY, "applies only to models trained from scratch. Leave it out.")
        require(given.get("teacher_forcing", True), "--teacher_forcing false needs a model trained from scratch.")
        if not given.get("use_peft"):
            _refuse_any(given, _LORA_ONLY, "has no effect without --use_peft. Add that, or leave it out.")
    else:
        _refuse_any(given, _PRETRAINED_ONLY, "applies only with --model_name_or_path. Name a model, or leave it out.")
    if given.get("model_config"):
        _refuse_any(given, set(GPT2_FLAGS), "shapes the built-in GPT-2. With --model_config, set it in that file.")
    for names, holds, allowed in (
        (_AT_LEAST_ONE, lambda value: value >= 1, "1 or more"),
        (_POSITIVE, lambda value: 0 < value < math.inf, "a number above 0"),
        (_NOT_NEGATIVE, lambda value: 0 <= value < math.inf, "0 or more"),
        (_SHARES, lambda value: 0 <= value < 1, "from 0 to below 1"),
        ("max_steps", lambda value: value >= 1 or value == -1, "1 or more"),
        ("n_layer n_loops", lambda value: value <= MAX_BLOCKS, f"{MAX_BLOCKS:,} or less: that is the limit"),
        (_SIZES, lambda value: value <= 1_000_000, "1,000,000 or less: that is the limit"),
        ("lora_r", lambda value: value <= 10_000, "10,000 or less: that is the limit"),
        ("position_offset", lambda value: value <= 100_000, "100,000 or less"),
        ("seed", lambda value: value < 2**32, "a number below 2^32"),
    ):
        for name in given.keys() & names.split():
            require(holds(given[name]), f"--{name} is {given[name]}. Choose {allowed}.")


def method_settings(method: Method, given: dict[str, Any]) -> Any:
    """The method's own settings among the flags. Those of other methods are refused."""
    own = settings_of(method.Settings)
    for name in sorted(given.keys() - FIELDS.keys() - own.keys()):
        owners = " or ".join(other.name for other in METHODS.all().values() if name in settings_of(other.Settings))
        raise HfCotError(f"--{name} applies only with --method {owners}. Add that, or leave it out.")
    return make_settings(method.Settings, {name: given[name] for name in given.keys() & own.keys()}, method.name)


def check_noise_is_seen(reasoning: str, ratio: float, target: str, cause: str) -> None:
    require(
        not (ratio and target == "steps" and reasoning == "direct"),
        f"{cause} puts noise in the steps, which --reasoning direct never shows, so the run would be a clean one. "
        "Put the noise in the answer, or train with --reasoning cot.",
    )


def check_resolved(values: dict[str, Any]) -> None:
    Noise(values["noise_ratio"], values["noise_target"], values["noise_seed"])
    check_noise_is_seen(values["reasoning"], values["noise_ratio"], values["noise_target"], "--noise_target steps")
    require(
        values["n_embd"] % values["n_head"] == 0,
        f"--n_embd {values['n_embd']} is not a multiple of --n_head {values['n_head']}. Change one of them.",
    )
    require(
        values["lr_scheduler_type"] not in ("reduce_lr_on_plateau", "greedy") and values["save_strategy"] != "best",
        "A schedule or a save strategy that follows a metric would be steered by the test splits. Choose another.",
    )
    require(
        values["train_sampling_strategy"] in ("random", "group_by_length"),
        "This --train_sampling_strategy is not supported. Use random or group_by_length.",
    )
    require(
        not values["packing"] or values["packing_strategy"] == "bfd",
        f"--packing_strategy {values['packing_strategy']} lets rows be cut or read each other. Use bfd.",
    )
    for name in ("dataset_config", "dataset_revision"):
        require(values["dataset_name"] or not values[name], f"--{name} needs --dataset_name. Name the dataset.")
    if values["push_to_hub"]:
        require(
            values["hub_revision"] in (None, "main"),
            "--hub_revision is not supported: checkpoints go to `step-N`, and the final model to `main`. Leave it out.",
        )
        require(
            values["hub_strategy"] != "checkpoint",
            "--hub_strategy checkpoint would publish the optimiser, which is a pickle. Use every_save or end.",
        )
    require(
        values["optimizer"] == "adamw" or (values["optim"] == FIELDS["optim"].default and not values["optim_args"]),
        "--optim and --optim_args have no effect with Muon. Use --optimizer adamw, or leave them out.",
    )
    if values["model_name_or_path"]:
        require(values["dataset_name"], "--model_name_or_path needs --dataset_name. Build one with `hf-cot data math`.")
        return
    require(
        values["teacher_forcing"] or values["reasoning"] == "cot",
        "--teacher_forcing false feeds back the model's steps, and --reasoning direct has none. Leave one out.",
    )

"""What becomes of each field of TRL's GRPOConfig that is no flag of every run: it is passed on, or refused."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import field, fields, make_dataclass
from typing import Any, Literal, Optional

from trl import GRPOConfig

from hf_cot.plugins.settings import Rules

_CLIPPED_LOSSES = ("dapo", "grpo", "dr_grpo", "bnpo", "luspo")
LOSSES = (*_CLIPPED_LOSSES, "cispo", "sapo", "vespo")

_ANY, _POSITIVE, _SHARE = Rules(), Rules(above=0), Rules(at_least=0, at_most=1)
_FINITE = Rules(above=-math.inf)
_ADDRESS = Rules(recorded=False)

# Each has its type and its rules. Its default and the first sentence of its help are TRL's.
_ADAPTIVE_ENTROPY = {
    "entropy_coef_min": (float, _FINITE),
    "entropy_coef_max": (float, _FINITE),
    "entropy_coef_delta": (float, _POSITIVE),
    "entropy_target": (float, Rules(at_least=0)),
}
_SAPO = dict.fromkeys(("sapo_temperature_pos", "sapo_temperature_neg"), (float, _POSITIVE))
_VESPO = dict.fromkeys(("vespo_k_pos", "vespo_lambda_pos", "vespo_k_neg", "vespo_lambda_neg"), (float, _POSITIVE))
_CLIPPING = {"epsilon": (float, _POSITIVE), "epsilon_high": (float, _POSITIVE), "delta": (float, Rules(above=1))}
_SAMPLER = {
    "top_p": (float, Rules(above=0, at_most=1)),
    "top_k": (int, Rules(at_least=0)),
    "min_p": (float, _SHARE),
    "repetition_penalty": (float, _POSITIVE),
    "use_vllm": (bool, _ANY),
}
_CORRECTION = {
    "vllm_importance_sampling_mode": (
        Literal["token_truncate", "token_mask", "sequence_truncate", "sequence_mask"],
        _ANY,
    ),
    "vllm_importance_sampling_clip_min": (float, Rules(at_least=0)),
    "vllm_importance_sampling_clip_max": (float, _POSITIVE),
}
_SERVER = {
    "vllm_server_base_url": (str, _ADDRESS),
    "vllm_server_host": (str, _ADDRESS),
    "vllm_server_port": (int, _ADDRESS),
    "vllm_server_timeout": (float, _ADDRESS),
    "vllm_group_port": (int, _ADDRESS),
}
_COLOCATED = {
    "vllm_model_impl": (Literal["vllm", "transformers"], _ANY),
    "vllm_enable_sleep_mode": (bool, Rules(changes_result=False)),
    "vllm_gpu_memory_utilization": (float, Rules(above=0, at_most=1, changes_result=False)),
    "vllm_max_model_length": (int, Rules(at_least=1)),
    "vllm_tensor_parallel_size": (int, Rules(at_least=1, changes_result=False)),
}
_VLLM = {
    "vllm_mode": (Literal["colocate", "server"], _ANY),
    "vllm_structured_outputs_regex": (str, _ANY),
    "vllm_importance_sampling_correction": (bool, _ANY),
    **_CORRECTION,
    **_SERVER,
    **_COLOCATED,
}
_PASSED: dict[str, tuple[Any, Rules]] = {
    "scale_rewards": (str, _ANY),
    "mask_truncated_completions": (bool, _ANY),
    "use_bias_correction_kl": (bool, _ANY),
    "top_entropy_quantile": (float, _SHARE),
    "entropy_coef": (float, _FINITE),
    "use_adaptive_entropy": (bool, _ANY),
    **_ADAPTIVE_ENTROPY,
    "num_iterations": (int, Rules(at_least=1, limit=10_000)),
    "steps_per_generation": (int, Rules(at_least=1, limit=10_000)),
    **_CLIPPING,
    "importance_sampling_level": (Literal["token", "sequence"], _ANY),
    "off_policy_mask_threshold": (float, Rules(at_least=0)),
    **_SAPO,
    **_VESPO,
    **_SAMPLER,
    **_VLLM,
}

_WHY_REFUSED = {
    "--max_new_tokens limits a sample, as it does in evaluation": ("max_completion_length",),
    "--steps_per_generation says the same": ("generation_batch_size",),
    "--vllm_importance_sampling_clip_max has taken its place": ("vllm_importance_sampling_cap",),
    "dropout is always off": ("disable_dropout",),
    "the saved model would be scored without that cast, unlike with --dtype float32": ("cast_lm_head_to_fp32",),
    "the task's judge is the only reward": ("reward_weights", "multi_objective_aggregation"),
    "a checkpoint does not keep the reference model, so a run could not resume": (
        "sync_ref_model", "ref_model_mixup_alpha", "ref_model_sync_steps",
    ),
    "the task writes each prompt, and says where an output ends": (
        "chat_template_kwargs", "generation_kwargs", "max_tool_calling_iterations",
    ),
    "the fast samplers are hf_cot's own and --use_vllm": (
        "cache_implementation", "use_transformers_continuous_batching", "transformers_continuous_batching_config",
        "use_transformers_paged",
    ),
    "it is for DeepSpeed, and runs are launched with DDP": ("ds3_gather_for_generation",),
    "`hf-cot evaluate --samples` draws a run's samples, and saves them": (
        "num_generations_eval", "log_completions", "log_multimodal", "num_completions_to_print", "log_unique_prompts",
        "log_completions_hub_repo",
    ),
}  # fmt: skip
REFUSED = {name: why for why, names in _WHY_REFUSED.items() for name in names}

_FIELDS = {each.name: each for each in fields(GRPOConfig) if each.name in _PASSED}
_DEFAULTS = {name: each.default for name, each in _FIELDS.items()}


def _declared(name: str, kind: Any, rules: Rules) -> tuple[str, Any, Any]:
    default = "" if _DEFAULTS[name] is None else f" Default: {_DEFAULTS[name]}."
    summary = re.split(r"(?<=\.) (?=[A-Z`])", _FIELDS[name].metadata["help"])[0]
    metadata = {"rules": rules, "help": summary + default}
    return name, Optional[kind], field(default=None, metadata=metadata)  # noqa: UP045 (`kind` is a value)


# None leaves TRL's default, and keeps the setting off a run's card.
TrlSettings: Any = make_dataclass(
    "TrlSettings", [_declared(name, *each) for name, each in _PASSED.items() if name in _FIELDS], frozen=True
)


def changed_fields(settings: Any) -> dict[str, Any]:
    """Those of TRL's that were given another value than its default."""
    return {name: value for name in _FIELDS if (value := getattr(settings, name)) not in (None, _DEFAULTS[name])}


def is_sampled_by_trl(settings: Any) -> bool:
    """hf_cot's own sampler draws from the whole distribution, in this process."""
    return bool(changed_fields(settings).keys() & _SAMPLER.keys())


def without_effect(flags: Mapping[str, Any], settings: Any) -> Iterator[tuple[list[str], str]]:
    """TRL's fields that the run's other settings leave with nothing to do, and when that is."""
    values, loss = _DEFAULTS | changed_fields(settings), flags["loss_type"]
    if loss not in _CLIPPED_LOSSES:
        yield ["epsilon", "delta", *["epsilon_high"] * (loss != "cispo")], f"with --loss_type {loss}"
    if loss != "sapo":
        yield [*_SAPO], "without --loss_type sapo"
    if loss != "vespo":
        yield [*_VESPO], "without --loss_type vespo"
    else:
        yield ["importance_sampling_level"], "with --loss_type vespo"
    if not settings.beta:
        yield ["use_bias_correction_kl"], "without --beta"
    if not values["use_adaptive_entropy"]:
        yield [*_ADAPTIVE_ENTROPY], "without --use_adaptive_entropy"
    if not values["use_vllm"]:
        yield [*_VLLM], "without --use_vllm"
    yield [*(_COLOCATED if values["vllm_mode"] == "server" else _SERVER)], f"with --vllm_mode {values['vllm_mode']}"
    if not values["vllm_importance_sampling_correction"]:
        yield [*_CORRECTION], "with --vllm_importance_sampling_correction false"
    if values["vllm_server_base_url"]:
        yield ["vllm_server_host", "vllm_server_port"], "beside --vllm_server_base_url"
    if values["num_iterations"] == 1 and (values["steps_per_generation"] or 0) <= flags["gradient_accumulation_steps"]:
        # Each probability ratio is then 1. Those to vLLM's own probabilities are not.
        names = [*_CLIPPING, *_SAPO, "importance_sampling_level"]
        names += [] if values["use_vllm"] else ["off_policy_mask_threshold"]
        names += [] if values["use_vllm"] and values["vllm_importance_sampling_correction"] else [*_VESPO]
        yield names, "while each update has fresh samples, unlike with --num_iterations 2 or more"

"""Which flags a run honours. Any other is refused, so that no record holds a setting that had no effect.

A flag of transformers or TRL that is not named here is honoured only by a method that lists it in `special_flags`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any

from hf_cot.core.errors import require
from hf_cot.core.method import Method
from hf_cot.training.arguments import GPT2_FLAGS, ChainArguments
from hf_cot.training.flags import FIELDS

_COMPILING = ("torch_compile", "torch_compile_backend", "torch_compile_mode")
# What `MethodTrainer` honours, and with it every method that does not say otherwise.
COMMON_FLAGS = frozenset((
    *(flag.name for flag in fields(ChainArguments)),
    # The model.
    *GPT2_FLAGS, "model_config", "model_name_or_path", "model_revision", "trust_remote_code", "dtype",
    "attn_implementation", "use_peft", "lora_r", "lora_alpha", "lora_dropout", "lora_target_modules",
    "lora_target_parameters", "lora_modules_to_save", "use_rslora", "use_dora",
    # The rows of each step.
    "max_steps", "num_train_epochs", "per_device_train_batch_size", "gradient_accumulation_steps", "max_length",
    "atomic_share", "train_sampling_strategy", "seed", "data_seed", "position_offset",
    # The optimiser.
    "optimizer", "optim", "optim_args", "optim_target_modules", "learning_rate", "lr_scheduler_type",
    "lr_scheduler_kwargs", "warmup_steps", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm",
    # The machine.
    "use_cpu", "bf16", "fp16", "tf32", "full_determinism", "torch_empty_cache_steps", "debug", "local_rank",
    "activation_checkpointing", "activation_checkpointing_kwargs", "gradient_checkpointing",
    "gradient_checkpointing_kwargs", "ddp_find_unused_parameters", "ddp_bucket_cap_mb", "ddp_broadcast_buffers",
    "ddp_static_graph", "ddp_backend", "ddp_timeout", *_COMPILING,
    # What is logged, scored and kept.
    "logging_strategy", "logging_steps", "logging_first_step", "log_on_each_node", "log_level", "log_level_replica",
    "include_num_input_tokens_seen", "disable_tqdm", "report_to", "run_name", "project", "trackio_space_id",
    "trackio_bucket_id", "trackio_static_space_id", "eval_strategy", "eval_steps", "eval_delay", "eval_on_start",
    "per_device_eval_batch_size", "output_dir", "save_strategy", "save_steps", "save_total_limit", "push_to_hub",
    "hub_token", "hub_private_repo", "hub_model_id", "hub_strategy", "hub_revision",
))  # fmt: skip

# By reason, the flags that no method can honour.
_UNSUPPORTED = {
    "a run resumes by itself, from the newest complete checkpoint in --output_dir": (
        "resume_from_checkpoint", "ignore_data_skip", "enable_jit_checkpoint", "save_only_model", "save_on_each_node",
        "restore_callback_states_from_checkpoint",
    ),
    "it would choose a model by its test scores": (
        "load_best_model_at_end", "metric_for_best_model", "greater_is_better",
    ),
    "each step's rows and loss are fixed by the seed and the global batch size": (
        "auto_find_batch_size", "dataloader_drop_last", "average_tokens_across_devices", "accelerator_config",
        "parallelism_config", "shuffle_dataset",
    ),
    "batches are cut from rows that are in memory already, with no data loader": (
        "dataloader_num_workers", "dataloader_pin_memory", "dataloader_persistent_workers", "dataloader_in_order",
        "dataloader_prefetch_factor", "dataloader_multiprocessing_context",
    ),
    "the task writes each row, and the loss is on its completion and EOS": (
        "chat_template_path", "dataset_text_field", "dataset_kwargs", "truncation_mode", "completion_only_loss",
        "assistant_only_loss", "eos_token", "pad_token", "remove_unused_columns", "label_names", "length_column_name",
    ),
    "it would hide a NaN loss": ("logging_nan_inf_filter",),
    "models load unquantised, and are spread over devices by an accelerate config for DDP or FSDP 2": (
        "load_in_4bit", "load_in_8bit", "bnb_4bit_quant_type", "use_bnb_nested_quant", "bnb_4bit_quant_storage",
        "model_init_kwargs", "deepspeed", "fsdp", "fsdp_config",
    ),
    "evaluation picks its own precision": ("bf16_full_eval", "fp16_full_eval"),
    "a model is scored on what it generates, outside Trainer's evaluation loop": (
        "prediction_loss_only", "eval_do_concat_batches", "eval_use_gather_object", "eval_accumulation_steps",
        "include_for_metrics", "batch_eval_metrics", "eval_packing", "do_predict",
    ),
    "every run is trained and then scored": ("do_train", "do_eval"),
    "no checkpoint's upload is skipped": ("hub_always_push",),
}  # fmt: skip

# For an ignored flag, the value that says what happens anyway, where that is not the library's default.
_NEUTRAL = {
    "do_train": True,
    "do_eval": True,
    "hub_always_push": True,
    "logging_nan_inf_filter": False,
    "lora_dropout": 0,
    "num_train_epochs": None,
}
_WITHOUT_ADAM_MOMENTS = ("sgd", "adagrad", "rmsprop", "adafactor", "lomo", "adalomo")
_WITHOUT_OPTIM_ARGS = ("adamw_torch", "adamw_torch_fused", "adafactor")


def _without_effect(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Flags that the run's other settings leave with nothing to do, and when that is."""
    optim, schedule = values["optim"], values["lr_scheduler_type"]
    if values["max_steps"] > 0:
        yield ("num_train_epochs",), "beside --max_steps"
    if schedule == "constant":
        yield ("warmup_steps",), "with --lr_scheduler_type constant, unlike with constant_with_warmup"
    if schedule in ("constant", "constant_with_warmup"):
        yield ("lr_scheduler_kwargs",), f"with --lr_scheduler_type {schedule}"
    if optim.startswith(_WITHOUT_ADAM_MOMENTS):
        yield ("adam_beta1", "adam_beta2", "adam_epsilon"), f"with --optim {optim}"
    if optim in _WITHOUT_OPTIM_ARGS and "=" in (values["optim_args"] or "="):  # Trainer names a malformed one
        yield ("optim_args",), f"with --optim {optim}"
    if not optim.startswith(("galore", "apollo")):
        yield ("optim_target_modules",), f"with --optim {optim}"
    if values["loss_type"] != "nll":
        yield ("label_smoothing_factor",), f"with --loss_type {values['loss_type']}"
    if values["label_smoothing_factor"]:
        yield ("router_aux_loss_coef",), "with --label_smoothing_factor"
    if not values["packing"]:
        yield ("packing_strategy", "dataset_num_proc"), "without --packing"
    if not values["use_liger_kernel"]:
        yield ("liger_kernel_config",), "without --use_liger_kernel"
    if "trackio" not in values["report_to"] and "all" not in values["report_to"]:
        yield ("trackio_space_id", "trackio_bucket_id", "trackio_static_space_id"), "without --report_to trackio"


def honoured_by(method: Method) -> frozenset[str]:
    """A runner changes the forward pass from call to call, which a compiled model would not follow."""
    ignored = {*method.ignored_flags, *(_COMPILING if method.can("runner") else ())}
    return (COMMON_FLAGS | set(method.special_flags)) - ignored


def ignored_flags(values: Mapping[str, Any], method: Method) -> dict[str, str]:
    """The flags that would change nothing in a run with these resolved settings, each with a sentence that says so."""
    found = {name: f"--{name} has no effect {when}." for names, when in _without_effect(values) for name in names}
    found |= {name: f"--method {method.name} would ignore --{name}." for name in FIELDS.keys() - honoured_by(method)}
    return found | {name: f"--{name} is not supported: {why}." for why, names in _UNSUPPORTED.items() for name in names}


def _is_neutral(name: str, value: Any) -> bool:
    field = FIELDS[name]
    return value == _NEUTRAL.get(name, field.default if field.default_factory is MISSING else field.default_factory())


def check_honoured(given: Mapping[str, Any], values: Mapping[str, Any], method: Method) -> None:
    """`given` holds the user's own flags, and `values` every flag's resolved value."""
    for name, fault in sorted(ignored_flags(values, method).items()):
        require(name not in given or _is_neutral(name, given[name]), f"{fault} Leave it out.")
    # With `--push_to_hub false`, a settings file that names a repo is run without pushing.
    for name in sorted(given.keys() & {"hub_model_id", "hub_strategy", "hub_revision"}):
        require("push_to_hub" in given, f"--{name} has no effect without --push_to_hub. Add that, or leave it out.")
    for name in sorted(given.keys() & {"torch_compile_backend", "torch_compile_mode"}):
        require(given.get("torch_compile", True), f"--{name} would undo --torch_compile false. Leave one out.")
    switches = {given[name] for name in given.keys() & {"activation_checkpointing", "gradient_checkpointing"}}
    require(len(switches) < 2, "--gradient_checkpointing is another name for --activation_checkpointing. Keep one.")
    for name in sorted(given.keys() & {"activation_checkpointing_kwargs", "gradient_checkpointing_kwargs"}):
        require(switches == {True}, f"--{name} needs --{name.removesuffix('_kwargs')}. Add that, or leave it out.")

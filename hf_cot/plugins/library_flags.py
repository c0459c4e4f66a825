"""What hf_cot has to say of each training flag of transformers and TRL.

A flag that is not named here is honoured only by a method that lists it in `special_flags`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from hf_cot.plugins.settings import Rules


@dataclass(frozen=True)
class Flag(Rules):
    """The rules of a training flag, hf_cot's own or a library's."""

    mode: Literal["any", "scratch", "gpt2", "pretrained", "lora"] = "any"
    """The runs that it applies to. `gpt2` is from scratch without --model_config."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """For the modes `scratch` and `pretrained`, in place of the field's default."""
    varies: bool = False
    """Its default follows from the machine, so one command may resolve it differently each time."""
    kept: bool = False
    """A run that goes on keeps its own value, even if the default has changed since it began."""
    special: bool = False
    """Only a method that lists it in `special_flags` honours it."""
    unsupported: str = ""
    """Why no method can honour it."""
    neutral: Any = ...
    """Where it is ignored, the value that says what happens anyway, if that is not the library's default."""
    method_chooses: bool = False
    """The library's choices are those of one trainer, so each method that honours it checks its value."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """Values that the library takes and hf_cot does not, each with the reason."""
    shown: Literal["never", "always", "if set"] = "never"
    """On a run's card and in a report."""
    help: str = ""
    """In place of the library's."""


def _each(flag: Flag, *names: str) -> dict[str, Flag]:
    return dict.fromkeys(names, flag)


def _unsupported(why: str, *names: str, neutral: Any = ...) -> dict[str, Flag]:
    return _each(Flag(unsupported=why, neutral=neutral), *names)


def _both(scratch: Any, pretrained: Any) -> dict[str, Any]:
    return {"scratch": scratch, "pretrained": pretrained}


MAX_SIZE = 1_000_000
_FREE = Flag(changes_result=False)
_STEERED = "it follows a metric, and so would be steered by the test splits"
_ROW_ORDER = "rows are drawn at random, or grouped by length"

# The defaults from scratch suit the demo's graph: docs/results/performance.md compares them with the alternatives.
# Those for a pretrained model are the paper's for fine-tuning (appendix D.8). `dict` refuses a name that comes twice.
LIBRARY_FLAGS: dict[str, Flag] = dict(
    # The model.
    model_name_or_path=Flag(),
    **_each(Flag(mode="pretrained"), "model_revision", "trust_remote_code", "attn_implementation", "use_peft"),
    dtype=Flag(mode="pretrained", varies=True),
    lora_r=Flag(at_least=1, limit=10_000, mode="lora", defaults={"pretrained": 16}, shown="always"),
    lora_alpha=Flag(mode="lora", defaults={"pretrained": 16}, shown="always"),
    lora_dropout=Flag(at_least=0, below=1, mode="lora", defaults={"pretrained": 0.0}, neutral=0, shown="always"),
    lora_target_modules=Flag(mode="lora", defaults={"pretrained": ["all-linear"]}, shown="always"),
    lora_task_type=Flag(mode="lora", special=True),
    **_each(Flag(mode="lora"), "lora_target_parameters", "lora_modules_to_save", "use_rslora", "use_dora"),
    # The rows of each step.
    max_steps=Flag(at_least=1, defaults={"scratch": 1000}),
    num_train_epochs=Flag(above=0, defaults={"pretrained": 1.0}, neutral=None),
    per_device_train_batch_size=Flag(at_least=1, limit=MAX_SIZE, defaults=_both(256, 4), shown="always"),
    gradient_accumulation_steps=Flag(at_least=1, limit=MAX_SIZE, shown="always"),
    # None keeps every row that the model has positions for.
    max_length=Flag(at_least=1, mode="pretrained", defaults={"pretrained": None}, kept=True, shown="always"),
    train_sampling_strategy=Flag(
        mode="pretrained",
        defaults={"pretrained": "group_by_length"},
        refused={"sequential": _ROW_ORDER, "batch_rebalance": _ROW_ORDER},
    ),
    seed=Flag(at_least=0, below=2**32, defaults=_both(0, 0)),
    data_seed=Flag(at_least=0),
    **_each(Flag(mode="pretrained", special=True), "packing", "packing_strategy", "padding_free"),
    **_each(Flag(mode="pretrained", special=True, changes_result=False), "pad_to_multiple_of", "dataset_num_proc"),
    # The loss and the optimiser.
    loss_type=Flag(
        special=True,
        shown="if set",
        neutral="nll",
        method_chooses=True,
        help="For sft, nll or dft. For grpo, one of the losses of TRL's GRPOConfig, by default dapo.",
    ),
    **_each(
        Flag(mode="pretrained", special=True),
        "label_smoothing_factor", "router_aux_loss_coef", "neftune_noise_alpha",
    ),
    optim=Flag(varies=True),
    learning_rate=Flag(above=0, defaults=_both(4e-3, 2e-5), shown="always"),
    lr_scheduler_type=Flag(
        defaults=_both("warmup_stable_decay", "cosine"),
        refused={"reduce_lr_on_plateau": _STEERED, "greedy": _STEERED},
        shown="always",
    ),
    warmup_steps=Flag(at_least=0, defaults=_both(50, 0.03), shown="always"),
    weight_decay=Flag(at_least=0, defaults=_both(0.1, 0.0), shown="always"),
    max_grad_norm=Flag(at_least=0),
    **_each(Flag(at_least=0, below=1), "adam_beta1", "adam_beta2"),
    **_each(Flag(), "adam_epsilon", "optim_args", "optim_target_modules", "lr_scheduler_kwargs"),
    # The machine.
    bf16=Flag(varies=True, shown="always"),
    **_each(Flag(varies=True), "use_cpu", "fp16", "torch_compile", "torch_compile_mode"),
    **_each(Flag(mode="pretrained", changes_result=False), "activation_checkpointing", "gradient_checkpointing"),
    **_each(Flag(mode="pretrained", special=True), "use_liger_kernel", "activation_offloading"),
    **_each(_FREE, "torch_empty_cache_steps", "ddp_timeout"),
    ddp_find_unused_parameters=Flag(changes_result=False, defaults=_both(False, False)),
    **_each(
        Flag(),
        "tf32", "full_determinism", "debug", "torch_compile_backend", "activation_checkpointing_kwargs",
        "gradient_checkpointing_kwargs", "ddp_bucket_cap_mb", "ddp_broadcast_buffers", "ddp_static_graph",
        "ddp_backend",
    ),
    # What is logged, scored and kept. The token must never reach a file.
    **_each(Flag(recorded=False), "output_dir", "hub_token", "local_rank"),
    logging_steps=Flag(above=0, changes_result=False, defaults={"scratch": 50}),
    eval_strategy=Flag(changes_result=False, defaults={"scratch": "steps"}),
    eval_steps=Flag(above=0, changes_result=False, defaults={"scratch": 100}),
    eval_on_start=Flag(changes_result=False, defaults={"scratch": True}),
    per_device_eval_batch_size=Flag(
        at_least=1,
        changes_result=False,
        defaults=_both(1024, None),
        help="Rows that generate at a time. A pretrained model has 32 while it trains, and then more if memory allows.",
    ),
    save_strategy=Flag(changes_result=False, refused={"best": _STEERED}),
    save_steps=Flag(above=0, changes_result=False),
    # The newest checkpoint, and one to fall back on. 0 keeps them all.
    save_total_limit=Flag(at_least=0, changes_result=False, defaults=_both(2, 2)),
    hub_private_repo=Flag(
        changes_result=False,
        help="A new repo is private. With false it is public, and any run may go to a public one.",
    ),
    **_each(
        _FREE,
        "logging_strategy", "logging_first_step", "log_on_each_node", "log_level", "log_level_replica", "disable_tqdm",
        "report_to", "run_name", "project", "eval_delay", "push_to_hub", "hub_model_id", "hub_strategy", "hub_revision",
    ),
    include_num_input_tokens_seen=Flag(),
    **_each(Flag(), "trackio_space_id", "trackio_bucket_id", "trackio_static_space_id"),
    # Those that no method can honour.
    logging_nan_inf_filter=Flag(unsupported="it would hide a NaN loss", neutral=False, defaults=_both(False, False)),
    **_unsupported("every run is trained and then scored", "do_train", "do_eval", neutral=True),
    **_unsupported("no checkpoint's upload is skipped", "hub_always_push", neutral=True),
    **_unsupported("evaluation picks its own precision", "bf16_full_eval", "fp16_full_eval"),
    **_unsupported(
        "a run resumes by itself, from the newest complete checkpoint in --output_dir",
        "resume_from_checkpoint", "ignore_data_skip", "enable_jit_checkpoint", "save_only_model", "save_on_each_node",
        "restore_callback_states_from_checkpoint",
    ),
    **_unsupported(
        "it would choose a model by its test scores",
        "load_best_model_at_end", "metric_for_best_model", "greater_is_better",
    ),
    **_unsupported(
        "each step's rows and loss are fixed by the seed and the global batch size",
        "auto_find_batch_size", "dataloader_drop_last", "average_tokens_across_devices", "accelerator_config",
        "parallelism_config", "shuffle_dataset",
    ),
    **_unsupported(
        "batches are cut from rows that are in memory already, with no data loader",
        "dataloader_num_workers", "dataloader_pin_memory", "dataloader_persistent_workers", "dataloader_in_order",
        "dataloader_prefetch_factor", "dataloader_multiprocessing_context",
    ),
    **_unsupported(
        "the task writes each row, and the loss is on its completion and EOS",
        "chat_template_path", "dataset_text_field", "dataset_kwargs", "truncation_mode", "completion_only_loss",
        "assistant_only_loss", "eos_token", "pad_token", "remove_unused_columns", "label_names", "length_column_name",
    ),
    **_unsupported(
        "models load unquantised, and are spread over devices by an accelerate config for DDP or FSDP 2",
        "load_in_4bit", "load_in_8bit", "bnb_4bit_quant_type", "use_bnb_nested_quant", "bnb_4bit_quant_storage",
        "model_init_kwargs", "deepspeed", "fsdp", "fsdp_config",
    ),
    **_unsupported(
        "a model is scored on what it generates, outside Trainer's evaluation loop",
        "prediction_loss_only", "eval_do_concat_batches", "eval_use_gather_object", "eval_accumulation_steps",
        "include_for_metrics", "batch_eval_metrics", "eval_packing", "do_predict",
    ),
)  # fmt: skip

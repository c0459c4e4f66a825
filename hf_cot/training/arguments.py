"""The recipe's flags beside TRL's and Trainer's own, and the defaults of its two modes."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from hf_cot.core.method import DEFAULT_METHOD


def _flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class ChainArguments:
    """For every run."""

    dataset_name: str | None = _flag(None, "A folder or Hub id made by `hf-cot data`. Default: the demo's graph.")
    dataset_config: str | None = _flag(None, "The variant, in a Hub repo that holds several datasets.")
    dataset_revision: str | None = _flag(None, "The branch, tag or commit of a dataset on the Hub.")
    reasoning: Literal["cot", "direct"] = _flag("cot", "Train on the steps and the answer, or on the answer alone.")
    method: str = _flag(DEFAULT_METHOD, "The way of training. The flags of each are listed last.")
    init_from: str | None = _flag(None, "Start from this run or checkpoint. Its model and dataset become the defaults.")
    chain_style: str | None = _flag(None, "Which of the task's ways of writing a chain. Default: the dataset's.")
    noise_ratio: float = _flag(0.0, "The chance that a training chain is corrupted.")
    noise_target: Literal["steps", "answer", "both"] = _flag("steps", "What noise corrupts.")
    noise_seed: int = _flag(0, "The seed of the noise alone.")
    same_rows: bool = _flag(True, "Leave out a row that is too long with CoT in a direct run too, so both arms match.")
    curve_samples: int = _flag(200, "Rows of each split that are scored during training.")
    max_eval_samples: int | None = _flag(None, "Rows of each split that are scored at the end. Default: all.")
    max_new_tokens: int | None = _flag(None, "An output that reaches this length is cut off. Default: by the dataset.")
    gradient_norm_steps: int | None = _flag(None, "Record each block matrix's gradient nuclear norm this often.")
    overwrite: bool = _flag(False, "Discard the run in --output_dir and start again.")
    json: bool = _flag(False, "Print the results as JSON.")


@dataclass
class ScratchArguments:
    """Without --model_name_or_path. --optimizer also applies with it."""

    n_layer: int = _flag(2, "Blocks of the GPT-2.")
    n_embd: int = _flag(128, "Width of the GPT-2.")
    n_head: int = _flag(4, "Attention heads of the GPT-2.")
    n_positions: int | None = _flag(None, "Positions of the GPT-2. Default: what any split needs, and at least 64.")
    n_loops: int = _flag(1, "How many times the GPT-2 runs its blocks, with the same weights. It is saved unrolled.")
    dropout: float = _flag(0.0, "Dropout of the GPT-2's embeddings, attention and residual branches.")
    model_config: str | None = _flag(None, "Another architecture: a config.json, a model folder or a Hub id.")
    optimizer: Literal["adamw", "muon"] = _flag("muon", "With muon, AdamW still trains all but the block matrices.")
    atomic_share: float = _flag(0.6, "The share of each batch that is one-hop facts. 0 samples all rows evenly.")
    position_offset: int = _flag(0, "Each training row starts at a random position from 0 to this. Tests start at 0.")
    teacher_forcing: bool = _flag(True, "With false, later hops are trained on the model's own earlier ones.")


GPT2_FLAGS = ("n_layer", "n_embd", "n_head", "n_loops", "n_positions", "dropout")
SCRATCH_ONLY = frozenset(flag.name for flag in fields(ScratchArguments)) - {"optimizer"}

# Their defaults follow from the machine or from a release, so one command may resolve them differently each time.
VARYING_DEFAULTS = ("bf16", "dtype", "fp16", "max_length", "optim", "torch_compile", "torch_compile_mode", "use_cpu")

COMMON_DEFAULTS: dict[str, Any] = {
    "seed": 0,
    # The newest checkpoint, and one to fall back on. 0 keeps them all.
    "save_total_limit": 2,
    "logging_nan_inf_filter": False,
    "ddp_find_unused_parameters": False,
}

# For the demo's graph. docs/results/performance.md compares them with the alternatives.
SCRATCH_DEFAULTS: dict[str, Any] = {
    "max_steps": 1000,
    "per_device_train_batch_size": 256,
    "per_device_eval_batch_size": 1024,
    "learning_rate": 4e-3,
    "lr_scheduler_type": "warmup_stable_decay",
    "warmup_steps": 50,
    "weight_decay": 0.1,
    "logging_steps": 50,
    "eval_strategy": "steps",
    "eval_steps": 100,
    "eval_on_start": True,
}

# Appendix D.8.
PRETRAINED_DEFAULTS: dict[str, Any] = {
    "num_train_epochs": 1.0,
    "per_device_train_batch_size": 4,
    "per_device_eval_batch_size": 32,
    "optimizer": "adamw",
    "learning_rate": 2e-5,
    "lr_scheduler_type": "cosine",
    "warmup_steps": 0.03,
    "weight_decay": 0.0,
    "max_length": None,  # every row that the model has positions for
    "train_sampling_strategy": "group_by_length",
    "lora_r": 16,
    "lora_alpha": 16,
    "lora_dropout": 0.0,
    "lora_target_modules": ["all-linear"],
}

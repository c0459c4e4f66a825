"""A run's settings: the user's, over the defaults of the mode and of the machine."""

import os
import shutil
from dataclasses import dataclass, fields
from enum import Enum
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import parse_flag_from_env
from transformers.integrations import get_available_reporting_integrations
from trl import ModelConfig, SFTConfig

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.core.hub.names import model_name
from hf_cot.generation.settings import BATCH_SIZE
from hf_cot.models.loading import default_device
from hf_cot.plugins.arguments import (
    PRETRAINED_DEFAULTS,
    SCRATCH_DEFAULTS,
    VARYING_DEFAULTS,
    ChainArguments,
    ScratchArguments,
    flags_of,
    rules_with,
)
from hf_cot.plugins.form import Form
from hf_cot.plugins.method import DEFAULT_METHOD, Method
from hf_cot.plugins.registry import METHODS
from hf_cot.plugins.settings import as_record, settings_of
from hf_cot.training.checks import (
    check_form_flags,
    check_given,
    check_honoured,
    check_resolved,
    honoured_by,
    method_settings,
)
from hf_cot.training.earlier_run import EarlierRun
from hf_cot.training.flags import FLAGS, override

CHECKPOINTING = "activation_checkpointing" if "activation_checkpointing" in FLAGS else "gradient_checkpointing"
_OTHER_PARALLELISM = {
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
    "ACCELERATE_USE_PARALLELISM_CONFIG": "a `parallelism_config`",
}


@dataclass(frozen=True)
class RunConfig:
    chains: ChainArguments
    scratch: ScratchArguments
    model: ModelConfig
    trainer: SFTConfig
    settings: dict[str, Any]
    """All of the above, and the method's own, as the run records them."""

    method: Method
    method_settings: Any
    earlier: EarlierRun | None

    @property
    def folder(self) -> Path:
        return Path(self.trainer.output_dir)


def _can_compile() -> bool:
    """On CUDA, torch.compile needs Triton, which in turn needs a C compiler and a GPU from Volta on."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(find_spec("triton") and compiler) and torch.cuda.get_device_capability() >= (7, 0)


def _machine_defaults(values: dict[str, Any]) -> dict[str, Any]:
    cuda = torch.cuda.is_available() and not values.get("use_cpu")
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    defaults: dict[str, Any] = {
        "use_cpu": default_device().type == "cpu",
        "fp16": launched == "fp16" and not values.get("bf16"),
    }
    native_bf16 = cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    defaults["bf16"] = (native_bf16 or launched == "bf16") and not values.get("fp16", defaults["fp16"])
    pretrained = bool(values.get("model_name_or_path"))
    defaults[CHECKPOINTING] = values.get("gradient_checkpointing", cuda and pretrained)
    if pretrained:
        # Frozen weights need no float32 copy; weights that are trained do.
        defaults["dtype"] = "bfloat16" if native_bf16 and values.get("use_peft") and not uses_fsdp() else "float32"
    elif values.get("torch_compile", cuda and _can_compile() and not uses_fsdp() and not values.get("model_config")):
        defaults["torch_compile"] = True
        # A CUDA graph reuses its gradient buffers, which accumulation still needs.
        if cuda and values.get("gradient_accumulation_steps", 1) == 1:
            defaults["torch_compile_mode"] = "reduce-overhead"
    return defaults


def uses_fsdp() -> bool:
    return parse_flag_from_env("ACCELERATE_USE_FSDP")


def loads_once() -> bool:
    return uses_fsdp() and parse_flag_from_env("FSDP_CPU_RAM_EFFICIENT_LOADING")


def _check_launcher() -> None:
    """The launcher hands on its config in the environment. Batches, scoring and saving hold for DDP and FSDP 2 only."""
    for variable, name in _OTHER_PARALLELISM.items():
        require(
            not parse_flag_from_env(variable),
            f"The launcher's config asks for {name}, which is not supported. Launch with DDP, or split the model with "
            "FSDP 2, as recipes/accelerate/fsdp.yaml does.",
        )
    require(
        not uses_fsdp() or os.environ.get("FSDP_VERSION") == "2",
        "The launcher's config asks for FSDP 1, which is not supported. Set `fsdp_version: 2`, as "
        "recipes/accelerate/fsdp.yaml does.",
    )


def _named_model(given: dict[str, Any]) -> dict[str, Any]:
    model = given.get("model_name_or_path")
    if model and Path(model).expanduser().is_dir():
        # An adapter finds its base model by this name, from whatever folder it is loaded.
        return {"model_name_or_path": str(Path(model).expanduser().resolve())}
    if model and (on_hub := model_name(model, given.get("model_revision", "main"))):
        if given.get("init_from") and not on_hub.revision:  # it takes that of the run that it starts from
            return {"model_name_or_path": on_hub.repo}
        return {"model_name_or_path": on_hub.repo, "model_revision": on_hub.revision or "main"}
    return {}


def _default_folder(values: dict[str, Any], model: str | None) -> str:
    method = None if values["method"] == DEFAULT_METHOD else values["method"]
    form = (words.replace(" ", "_") for words in Form.of(values).words)
    parts = model and Path(model).name, method, values["reasoning"], *form, values["init_from"] and "continued"
    return f"outputs/{'-'.join(filter(None, parts))}"


def _inherited_form(form: Form, method: Method, given: dict[str, Any]) -> dict[str, Any]:
    """As much of an earlier run's form as a run with these flags has a use for."""
    if given["reasoning"] == "direct" or form.is_plain:
        return {}
    flags: dict[str, Any] = {"chain_form": form.name}
    flags |= {"keep_every": form.keep_every} if given.get("chain_form", form.name) == "skip" else {}
    return flags | ({"cot_share": form.cot_share} if form.has_modes and method.writes("cot") == "cot" else {})


def resolve(given: dict[str, Any]) -> dict[str, Any]:
    """Every flag's value, checked."""
    method, typed_model = METHODS.get(given.get("method", DEFAULT_METHOD)), given.get("model_name_or_path")
    given = given | _named_model(given)
    earlier = EarlierRun.open(given["init_from"]) if given.get("init_from") else None
    inherited = earlier.defaults(method, given) if earlier else {}
    check_given(inherited | given)
    typed = {name: value for name, value in given.items() if (name, value) not in inherited.items()}
    given = inherited | override(method.defaults(inherited | given), given)
    given = (_inherited_form(earlier.record.form, method, given) if earlier else {}) | given
    own = method_settings(method, given)
    library = {name: setting.default for name, setting in FLAGS.items()}
    model = given.get("model_name_or_path")
    by_epochs = {"max_steps": -1} if "num_train_epochs" in given else {}
    values: dict[str, Any] = (PRETRAINED_DEFAULTS if model else SCRATCH_DEFAULTS) | by_epochs | given
    values |= {} if "torch_compile" in honoured_by(method) else {"torch_compile": False}
    values = library | _machine_defaults(values) | values | as_record(own)
    if "eval_steps" in given and "eval_strategy" not in given:
        values["eval_strategy"] = "steps"
    if values["eval_strategy"] == "no" and "eval_on_start" not in given:
        values["eval_on_start"] = False
    values["output_dir"] = values["output_dir"] or _default_folder(values, typed_model or model)
    values = {key: value.value if isinstance(value, Enum) else value for key, value in values.items()}
    check_resolved(values)
    check_form_flags(values, method)
    check_honoured(typed, values, method)
    method.check(values, own)
    if earlier:
        earlier.check(method.name, Path(values["output_dir"]).expanduser())
        values |= {"init_from": earlier.name, "init_weights": earlier.digest}
    if (writes := method.writes(values["reasoning"])) != values["reasoning"]:
        values["writes"] = writes
    return values | {"left_to_default": [name for name in VARYING_DEFAULTS if name not in given]}


def recorded_settings(values: dict[str, Any], world_size: int) -> dict[str, Any]:
    unused = flags_of("scratch", "gpt2") if values["model_name_or_path"] else []
    left_out = {
        *unused,
        *(name for name, rules in rules_with(METHODS.get(values["method"])).items() if not rules.recorded),
    }
    return {key: value for key, value in values.items() if key not in left_out} | {"world_size": world_size}


def _check_libraries(args: SFTConfig) -> None:
    """Settings that Trainer would fail on only once the run has begun."""
    missing = set(args.report_to) - set(get_available_reporting_integrations())
    require(
        not missing, f"--report_to {' '.join(sorted(missing))} is not installed. Install it, or leave the flag out."
    )
    require(
        not args.torch_compile or args.torch_compile_backend in torch.compiler.list_backends(exclude_tags=()),
        f"torch has no --torch_compile_backend {args.torch_compile_backend}. Leave the flag out.",
    )
    require(
        args.mixed_precision == ("bf16" if args.bf16 else "fp16" if args.fp16 else "no"),
        f"The launcher asks for {args.mixed_precision}, and the flags turn it off. Launch with --mixed_precision no.",
    )


def build_config(given: dict[str, Any]) -> RunConfig:
    _check_launcher()
    values = resolve(given)
    # TRL's loss reads the head's weights without calling it, and an older FSDP then never reduces their gradients.
    require(
        not (uses_fsdp() and values["model_name_or_path"]) or torch.__version__ >= "2.13",
        f"Tuning under FSDP needs torch 2.13 or later, not {torch.__version__}. Upgrade it, or launch with DDP.",
    )
    try:
        groups: list[Any] = [
            group(**{field.name: values[field.name] for field in fields(group) if field.init})
            for group in (ChainArguments, ScratchArguments, ModelConfig, SFTConfig)
        ]
    except ValueError as error:
        raise HfCotError(f"The training settings do not fit together: {first_line(error)}") from None
    chains, scratch, model, trainer = groups
    require(
        not (uses_fsdp() and scratch.optimizer == "muon"),
        "Muon needs whole matrices, and FSDP splits them. Add --optimizer adamw, or launch with DDP.",
    )
    require(not uses_fsdp() or scratch.n_loops == 1, "FSDP cannot share weights between blocks. Launch with DDP.")
    _check_libraries(trainer)
    if trainer.device.type == "cpu":  # several ranks have `cpu:0`, to which transformers 5.17 cannot load a checkpoint
        trainer._setup_devices = torch.device("cpu")
    # With several GPUs and no launcher, Trainer would multiply the batch by their number through DataParallel.
    trainer._n_gpu = min(trainer.n_gpu, 1)
    trainer.per_device_eval_batch_size = trainer.per_device_eval_batch_size or BATCH_SIZE  # beside the optimiser
    trainer.push_to_hub = False  # hub/uploads.py does it
    trainer.hub_private_repo = trainer.hub_private_repo is not False  # for the Spaces that Trackio makes
    method, earlier = METHODS.get(chains.method), EarlierRun.open(chains.init_from) if chains.init_from else None
    settings = recorded_settings(values, trainer.world_size)
    own = method_settings(method, {name: values[name] for name in settings_of(method.Settings)})
    return RunConfig(chains, scratch, model, trainer, settings, method, own, earlier)

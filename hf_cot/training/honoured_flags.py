"""Which flags a run honours. Any other is refused, so that no record holds a setting that had no effect."""

from collections.abc import Iterator, Mapping
from typing import Any

from hf_cot.core.arguments import RULES
from hf_cot.core.errors import require
from hf_cot.core.method import Method
from hf_cot.training.flags import FLAGS

_COMPILING = ("torch_compile", "torch_compile_backend", "torch_compile_mode")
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


def honoured_by(method: Method) -> set[str]:
    """A runner changes the forward pass from call to call, which a compiled model would not follow."""
    ignored = {*method.ignored_flags, *(_COMPILING if method.can("runner") else ())}
    common = {name for name, rules in RULES.items() if not rules.special}
    return (common | set(method.special_flags)) - ignored


def ignored_flags(values: Mapping[str, Any], method: Method) -> dict[str, str]:
    """The flags that would change nothing in a run with these resolved settings, each with a sentence that says so."""
    found = {name: f"--{name} has no effect {when}." for names, when in _without_effect(values) for name in names}
    found |= {name: f"--method {method.name} would ignore --{name}." for name in FLAGS.keys() - honoured_by(method)}
    unsupported = {name: rules.unsupported for name, rules in RULES.items() if rules.unsupported}
    return found | {name: f"--{name} is not supported: {why}." for name, why in unsupported.items()}


def _is_neutral(name: str, value: Any) -> bool:
    declared = RULES[name].neutral if name in RULES else ...
    return value == (FLAGS[name].default if declared is ... else declared)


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

"""Flags that do not fit together, or that a run would ignore, are refused: no record holds one without an effect."""

from collections.abc import Iterator, Mapping
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.plugins.arguments import RULES, out_of_mode
from hf_cot.plugins.builds import Noise
from hf_cot.plugins.form import Form
from hf_cot.plugins.method import Method
from hf_cot.plugins.registry import METHODS
from hf_cot.plugins.settings import make_settings, settings_of
from hf_cot.training.flags import FLAGS

_COMPILING = ("torch_compile", "torch_compile_backend", "torch_compile_mode")
_WITHOUT_ADAM_MOMENTS = ("sgd", "adagrad", "rmsprop", "adafactor", "lomo", "adalomo")
_WITHOUT_OPTIM_ARGS = ("adamw_torch", "adamw_torch_fused", "adafactor")


def check_given(given: dict[str, Any]) -> None:
    for name, fault in out_of_mode(given).items():
        require(given.get(name, False) is False, f"--{name} {fault}")
    for name in given.keys() & RULES.keys():
        for value, why in RULES[name].refused.items():
            require(given[name] != value, f"--{name} {value} is not supported: {why}. Choose another.")


def method_settings(method: Method, given: dict[str, Any]) -> Any:
    """The method's own settings among the flags. Those of other methods are refused."""
    own = settings_of(method.Settings)
    for name in sorted(given.keys() - FLAGS.keys() - own.keys()):
        owners = " or ".join(other.name for other in METHODS.all().values() if name in settings_of(other.Settings))
        raise HfCotError(f"--{name} applies only with --method {owners}. Add that, or leave it out.")
    return make_settings(method.Settings, {name: given[name] for name in given.keys() & own.keys()}, method.name)


def check_noise_is_seen(values: Mapping[str, Any], ratio: float, target: str, cause: str) -> None:
    """`values` are the run's flags."""
    hiding = (("reasoning", "direct", "cot"), ("chain_form", "filler", "full"), ("cot_share", 0, "above 0"))
    for flag, value, other in hiding:
        require(
            not (ratio and target == "steps" and values[flag] == value),
            f"{cause} puts noise in the steps, which --{flag} {value} never shows, so the run would be a clean one. "
            f"Put the noise in the answer, or train with --{flag} {other}.",
        )


def check_form_flags(values: Mapping[str, Any], method: Method) -> None:
    form = Form.of(values)
    require(
        form.is_plain or values["reasoning"] == "cot",
        f"--{'cot_share' if form.has_modes else 'chain_form'} says how chains are written, and --reasoning direct has "
        "none. Leave it out, or use --reasoning cot.",
    )
    require(
        not (form.has_modes and values["same_prompt"]),
        "With --cot_share the prompt says which mode is asked, so the two cannot be the same. Set --same_prompt false.",
    )
    require(
        not form.has_modes or method.writes("cot") == "cot",
        f"--method {method.name} leaves a model that writes no chain, so it has one mode. Leave out --cot_share.",
    )
    require(
        values["teacher_forcing"] or form.name != "answer_first",
        "--teacher_forcing false feeds back the steps before the answer, and --chain_form answer_first has none there. "
        "Leave one out.",
    )


def check_resolved(values: dict[str, Any]) -> None:
    check_noise_is_seen(values, values["noise_ratio"], values["noise_target"], "--noise_target steps")
    Noise(**{name: values[name] for name in settings_of(Noise)})  # which checks that they fit together
    require(
        values["n_embd"] % values["n_head"] == 0,
        f"--n_embd {values['n_embd']} is not a multiple of --n_head {values['n_head']}. Change one of them.",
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
        values["optimizer"] == "adamw" or (values["optim"] == FLAGS["optim"].default and not values["optim_args"]),
        "--optim and --optim_args have no effect with Muon. Use --optimizer adamw, or leave them out.",
    )
    if values["model_name_or_path"]:
        require(values["dataset_name"], "--model_name_or_path needs --dataset_name. Build one with `hf-cot data math`.")
        require(values["teacher_forcing"], "--teacher_forcing false needs a model trained from scratch.")
    require(
        values["teacher_forcing"] or values["reasoning"] == "cot",
        "--teacher_forcing false feeds back the model's steps, and --reasoning direct has none. Leave one out.",
    )


def _without_effect(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Flags that the run's other settings leave with nothing to do, and when that is."""
    optim, schedule = values["optim"], values["lr_scheduler_type"]
    if values["max_steps"] > 0:
        yield ("num_train_epochs",), "beside --max_steps"
    if values["chain_form"] != "skip":
        yield ("keep_every",), "without --chain_form skip"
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

"""Settings that are impossible, or that belong to another kind of run, are refused before any long work."""

from typing import Any

from hf_cot.core.arguments import RULES, out_of_mode
from hf_cot.core.errors import HfCotError, require
from hf_cot.core.method import Method
from hf_cot.core.registry import METHODS
from hf_cot.core.settings import make_settings, settings_of
from hf_cot.training.flags import FLAGS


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


def check_noise_is_seen(reasoning: str, ratio: float, target: str, cause: str) -> None:
    require(
        not (ratio and target == "steps" and reasoning == "direct"),
        f"{cause} puts noise in the steps, which --reasoning direct never shows, so the run would be a clean one. "
        "Put the noise in the answer, or train with --reasoning cot.",
    )


def check_resolved(values: dict[str, Any]) -> None:
    check_noise_is_seen(values["reasoning"], values["noise_ratio"], values["noise_target"], "--noise_target steps")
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

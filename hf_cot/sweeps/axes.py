"""The settings that a sweep file gives, and the axes along which it varies them."""

from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.plugins.builds import Noise, build_settings, builders
from hf_cot.plugins.settings import Setting, check_names, settings_of
from hf_cot.sweeps.named import DATASET, LABEL
from hf_cot.training.flags import FLAGS, RENAMED, flag_names, typed_settings

_SET_BY_THE_SWEEP = {"output_dir": "--out", "seed": "`seeds`", "overwrite": "a new --out", "json": "--json"}
# The key of a variant that trains nothing. It is a setting of the section `evaluate`.
EVALUATE_ONLY = "evaluate_only"
# The training flags that say which model such a variant asks, what, and how.
ASKING_FLAGS = (
    *("model_name_or_path", "model_revision", "trust_remote_code", "init_from"),
    *("dataset_name", "dataset_config", "dataset_revision", *settings_of(Noise)),
    *("reasoning", "chain_style", "max_eval_samples", "max_new_tokens", "per_device_eval_batch_size"),
)
_SWITCH = Setting(EVALUATE_ONLY, bool, (), None, False, "")
# Of the settings of `evaluate`, these have a training flag that a variant gives in their place.
_AS_FLAGS = {"style": "chain_style", "max_samples": "max_eval_samples", "batch_size": "per_device_eval_batch_size"}
_AS_FLAGS |= {name: name for name in ("reasoning", "max_new_tokens", "trust_remote_code")} | {"seed": "seeds"}

# ("data", "train", "label" or "evaluate", name) -> the value as the file has it
Settings = dict[tuple[str, str], Any]
# axis -> label -> what that choice sets
Axes = dict[str, dict[str, Settings]]


def _setting(key: str, value: Any) -> Settings:
    """A bare name is the recipe's flag if there is one, else the data's, and else a method's."""
    section, _, name = str(key).replace("-", "_").rpartition(".")
    if section == LABEL:
        return {(LABEL, name): value}
    if key == LABEL:
        return settings_in(value if isinstance(value, dict) else {"teacher": value}, LABEL, f"{LABEL}.")
    section = section or {DATASET: "data", "shots": "evaluate"}.get(name, "")
    require(name != EVALUATE_ONLY, f"`{EVALUATE_ONLY}` is a key of a variant. Move it there.")
    if section == "evaluate":
        check_names([name], settings_of(EvaluationSettings), "evaluate")
        require(name not in _AS_FLAGS, f"A sweep sets `{key}` from `{_AS_FLAGS.get(name)}`. Use that.")
        return {(section, name): value}
    if not section and name not in (*FLAGS, *RENAMED):
        of_data = ["command", *(setting for task in builders().values() for setting in build_settings(task))]
        check_names([name], [*flag_names(), *of_data], "training or data")
        section = "data" if name in of_data else "train"
    section = section or "train"
    require(section in ("data", "train"), f"`{key}` is in no section. Write `data.{name}` or `train.{name}`.")
    # Noise is the same whichever adds it. The recipe always does, so that its settings are never apart.
    section = "train" if name in settings_of(Noise) else section
    if section == "train":
        require(name not in _SET_BY_THE_SWEEP, f"A sweep sets `{name}` itself. Use {_SET_BY_THE_SWEEP.get(name)}.")
        pushes = typed_settings({name: value}, "train").get("push_to_hub")
        require(not pushes, "Each run of a sweep needs a repo of its own. Push them afterwards with `hf-cot push`.")
    return {(section, name): value}


def mapping_of(value: Any, what: str) -> dict[str, Any]:
    require(isinstance(value, dict | None), f"`{what}` must hold `key: value` lines. Check their indentation.")
    return value or {}


def settings_in(mapping: Any, what: str, prefix: str = "") -> Settings:
    return {
        key: value
        for name, given in mapping_of(mapping, what).items()
        for key, value in _setting(f"{prefix}{name}", given).items()
    }


def label_of(value: Any) -> str:
    if isinstance(value, dict):
        return "+".join(f"{key}:{item}" for key, item in value.items())
    return "+".join(value) if isinstance(value, list) else "default" if value is None else value


def _axes(grid: Any, what: str) -> Axes:
    axes: Axes = {}
    for key, values in mapping_of(grid, what).items():
        require(isinstance(values, list) and values, f"`{what}.{key}` must be a list of values, as in [2, 4, 8].")
        axes[key] = {label_of(value): _setting(key, value) for value in values}
        require(len(axes[key]) == len(values), f"`{what}.{key}` names a value twice. Name each once.")
    return axes


def _keys(choices: dict[str, Settings]) -> set[tuple[str, str]]:
    return {key for chosen in choices.values() for key in chosen}


def _unused_flags(keys: set[tuple[str, str]]) -> list[str]:
    unused = (name for section, name in keys if section == "train" and name not in ASKING_FLAGS)
    return sorted({*unused, *(section for section, _ in keys if section == LABEL)})


def _evaluated_axes(name: str, settings: Settings, shared: Axes, own: Axes) -> Axes:
    """A variant that trains nothing is on no shared axis of training alone, unless that says which run it asks."""
    keys = set(settings).union(*map(_keys, own.values()))
    if ("train", "init_from") not in keys:
        shared = {axis: choices for axis, choices in shared.items() if not _unused_flags(_keys(choices))}
    for flag in _unused_flags(set(settings) if ("train", "init_from") in keys else keys):
        raise HfCotError(f"`variants.{name}` trains nothing, so `{flag}` would change nothing. Remove it.")
    return {"variant": {name: settings | {("evaluate", EVALUATE_ONLY): True}}} | shared | own


def read_grids(file: dict[str, Any]) -> list[Axes]:
    """One for each variant, since a variant may have a grid of its own."""
    shared, grids = _axes(file.get("grid"), "grid"), []
    for name, given in mapping_of(file.get("variants"), "variants").items():
        settings = dict(mapping_of(given, f"variants.{name}"))
        own = _axes(settings.pop("grid", None), f"variants.{name}.grid")
        for key in own.keys() & shared.keys():
            raise HfCotError(f"`{key}` is varied in two places. Keep one.")
        trains = not _SWITCH.typed(settings.pop(EVALUATE_ONLY, False))
        chosen = settings_in(settings, f"variants.{name}")
        if trains:
            grids.append({"variant": {str(name): chosen}} | shared | own)
        else:
            grids.append(_evaluated_axes(str(name), chosen, shared, own))
    for axes in grids or [shared]:
        varied = [key for choices in axes.values() for key in _keys(choices)]
        for section, name in varied:
            require(
                section != "evaluate" or ("evaluate", EVALUATE_ONLY) in varied,
                f"`{name}` is for a variant with `{EVALUATE_ONLY}: true`, or for the section `evaluate`. Move it.",
            )
            require(varied.count((section, name)) == 1, f"`{section}.{name}` is varied in two places. Keep one.")
    return grids or [shared]


def with_dataset_axis(file: dict[str, Any], axes: Axes) -> Axes:
    """Runs that do not say which of the `datasets` they train on are made for each."""
    chosen = (settings for choices in axes.values() for settings in choices.values())
    if not file.get("datasets") or any(
        ("data", DATASET) in settings for settings in (settings_in(file.get("data"), "data", "data."), *chosen)
    ):
        return axes
    return _axes({DATASET: list(file["datasets"])}, "datasets") | axes

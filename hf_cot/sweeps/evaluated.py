"""The arms of a sweep that train nothing: a pretrained model, or an earlier run, that is only evaluated."""

from pathlib import Path
from typing import Any, NamedTuple

from hf_cot.core.errors import require
from hf_cot.data.folder import save_dataset
from hf_cot.evaluation.saved_runs import evaluation_name
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.plugins.builds import Noise
from hf_cot.plugins.settings import as_record, make_settings, settings_of
from hf_cot.store.folders import remove_files
from hf_cot.store.layout import EVAL_RESULTS, EVALUATIONS, SWEEP_DATA
from hf_cot.sweeps.axes import ASKING_FLAGS
from hf_cot.sweeps.datasets import DATASET_FLAGS, dataset_of, model_of
from hf_cot.sweeps.processes import Call
from hf_cot.training.config import resolve
from hf_cot.training.earlier_run import EarlierRun
from hf_cot.training.flags import typed_settings
from hf_cot.training.own_files import evaluation_files
from hf_cot.training.plan import dataset_for


class PlannedEvaluation(NamedTuple):
    folder: Path
    """It is named by all that decides the scores, so arms that would ask the same share it."""

    keywords: dict[str, Any]
    """Those of `evaluate`."""

    @property
    def is_saved(self) -> bool:
        return (self.folder / EVAL_RESULTS).is_file()

    def call(self) -> Call:
        remove_files(self.folder, evaluation_files(self.folder, []))  # what is left of a result that is not whole
        return "evaluate", self.keywords | {"out": str(self.folder)}


def _values(flags: dict[str, Any], has_shots: bool) -> dict[str, Any]:
    """With the defaults that a run of the same model has, or those of the earlier run. Noise is only for examples."""
    used = set(ASKING_FLAGS).difference(() if has_shots else settings_of(Noise))
    given = typed_settings({name: flags[name] for name in flags if name in used}, "train")
    if not given.get("init_from"):
        return resolve(given)
    earlier = EarlierRun.open(given["init_from"])
    unset = dict.fromkeys(("reasoning", "chain_style", *DATASET_FLAGS))
    defaults = earlier.record.settings | unset | as_record(Noise()) | {"trust_remote_code": False}
    return defaults | given | {"init_from": earlier.name}


def _dataset(values: dict[str, Any], out: Path) -> str | None:
    """Examples have the noise that a run with these flags is trained on, so those rows get a folder of their own."""
    has_own = values["init_from"] and not values["noise_ratio"]
    require(values["dataset_name"] or has_own, "There is no dataset to evaluate on. Give `data`, or `dataset_name`.")
    if values["noise_ratio"]:
        rows = dataset_for(values, out).chains
        save_dataset(rows, folder := out / SWEEP_DATA / rows.fingerprint)
        return str(folder)
    return dataset_of(values) or None


def planned_evaluation(flags: dict[str, Any], own: dict[str, Any], out: Path) -> PlannedEvaluation:
    """The model, the dataset and the limits are those of a run with these flags. `own` are settings of `evaluate`."""
    values = _values(flags, bool(own.get("shots")))
    given = {"reasoning": values["reasoning"], "style": values["chain_style"]}
    given |= {"max_samples": values["max_eval_samples"], "max_new_tokens": values["max_new_tokens"]}
    given |= {"batch_size": values["per_device_eval_batch_size"], "trust_remote_code": values["trust_remote_code"]}
    given |= own
    settings = make_settings(EvaluationSettings, given, "evaluate")
    model, dataset = values["init_from"] or model_of(values), _dataset(values, out)
    folder = out / EVALUATIONS / evaluation_name(model, dataset, settings)
    return PlannedEvaluation(folder, {"run": model, "dataset": dataset} | given)


def arm_evaluations(
    flags: dict[str, Any], own: dict[str, Any], further: dict[str, Any], out: Path
) -> list[PlannedEvaluation]:
    """An arm's own, and the `further` one that each run of the sweep gets. The arm's seed chooses its shots."""
    seed = {"seed": int(flags["seed"])} if own.get("shots") else {}
    first = planned_evaluation(flags, own | seed, out)
    second = planned_evaluation(flags, own | further | seed, out) if further else first
    return [first] if second.folder == first.folder else [first, second]


def untuned_evaluation(flags: dict[str, Any], out: Path) -> PlannedEvaluation:
    """That of the model which a run with these flags is tuned from, with the CoT prompt."""
    values = resolve(typed_settings(flags, "train"))
    require(values["model_name_or_path"], "`untuned` is for pretrained models. Name one, or remove it.")
    asked = {name: str(values[name]) for name in ASKING_FLAGS if values[name] is not None and name != "init_from"}
    return planned_evaluation(asked | {"reasoning": "cot"}, {}, out)

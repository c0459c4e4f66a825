"""A variant's `label`: the teacher that writes the chains of its dataset before it trains, and how."""

from pathlib import Path
from typing import Any, NamedTuple

from hf_cot import api
from hf_cot.core.errors import require
from hf_cot.labelling.settings import LabelSettings
from hf_cot.plugins.builds import demo_task
from hf_cot.plugins.settings import make_settings
from hf_cot.sweeps.datasets import DATASET_FLAGS, Datasets, dataset_of


class Label(NamedTuple):
    teacher: str
    """An earlier variant, a folder or a Hub id."""
    given: dict[str, Any]
    """The settings of `hf_cot.label`, as the file has them."""


def read_label(section: dict[str, Any]) -> Label | None:
    if not (given := {name: value for name, value in section.items() if value is not None}):
        return None
    teacher = given.pop("teacher", None)
    require(isinstance(teacher, str), "`label` needs a `teacher`: an earlier variant, a folder or a Hub id.")
    make_settings(LabelSettings, given, "label")
    return Label(teacher, given)


def on_labelled_rows(flags: dict[str, Any], label: Label, run: Path | None, datasets: Datasets) -> dict[str, Any]:
    """A run's flags, with the labelled dataset in place of their own. `run` is the teacher, if it is the sweep's."""
    source = dataset_of(flags) or str(datasets.folder(dict(demo_task().demo_settings or {})))
    sweep = datasets.parent.parent  # whose folder may be spelt in another way next time
    identity = {
        "teacher": run.name if run else label.teacher,
        "dataset": Path(source).relative_to(sweep).as_posix() if Path(source).is_relative_to(sweep) else source,
        "settings": make_settings(LabelSettings, label.given, "label").record(),
    }
    folder = datasets.built(
        identity, False, lambda out: api.label_chains(run or label.teacher, source, out, False, label.given)
    )
    others = {name: value for name, value in flags.items() if name not in DATASET_FLAGS}
    return others | {"dataset_name": str(folder)}

"""The models that a run learns from without starting from them: those that its method's settings name."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_cot.core.errors import require
from hf_cot.core.hub.names import model_name
from hf_cot.evaluation.any_model import is_other_model
from hf_cot.models.identity import model_identity
from hf_cot.plugins.registry import METHODS
from hf_cot.store.runs import RunRecord
from hf_cot.training.earlier_run import EarlierRun


@dataclass(frozen=True)
class Teacher:
    name: str
    """What finds it again, from any folder."""
    place: str
    """The folder or repo that it is loaded from."""
    record: RunRecord | None
    """None for a model that is no run."""

    @classmethod
    def open(cls, name: str) -> "Teacher":
        if not is_other_model(name):
            run = EarlierRun.open(name)
            return cls(run.name, str(run.weights), run.record)
        place = name if model_name(name) else str(Path(name).expanduser().resolve())
        require(model_identity(place), f"There is no run or model {name}. Check the path or the Hub id.")
        return cls(place, place, None)

    @property
    def digest(self) -> str:
        """Its commit or a hash of its files, and that of an adapter's base model too."""
        return "+".join(model_identity(self.place).values())


def teachers_of(settings: Mapping[str, Any]) -> dict[str, Teacher]:
    """From a run's flags, by the setting that names each."""
    flags = METHODS.get(settings["method"]).run_settings()
    return {flag: Teacher.open(settings[flag]) for flag in flags if settings[flag]}

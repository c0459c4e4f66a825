"""What a sweep file asks for after each run: analyses, the datasets that they write, and an evaluation."""

import re
from collections.abc import Iterator
from typing import Any

from hf_cot.core.errors import require
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.plugins.registry import ANALYSES
from hf_cot.plugins.settings import as_record, make_settings
from hf_cot.sweeps.axes import mapping_of


def written_datasets(file: dict[str, Any]) -> list[str]:
    """VARIANT/FOLDER, for each folder that an analysis is to write."""
    analyses = read_analyses(file.get("analyses") or [])
    folders = [given[key] for name, given in analyses for key in ANALYSES.get(name).output_settings if given[key]]
    for folder in folders:
        require(
            re.fullmatch(r"\w[\w.-]*", folder) and folders.count(folder) == 1,
            f"An analysis writes {folder} inside the folder of each run. Give each a plain name of its own.",
        )
    return [f"{variant}/{folder}" for variant in mapping_of(file.get("variants"), "variants") for folder in folders]


def _follow_up(given: Any, place: str) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in mapping_of(given, place).items()}
    require("server" not in values, "A server holds one model, and a sweep trains many. Take `server` out.")
    return values


def typed_evaluation(values: dict[str, Any]) -> dict[str, Any]:
    typed = as_record(make_settings(EvaluationSettings, values, "evaluate"))
    return {name: typed[name] for name in values}


def read_evaluation(given: Any) -> dict[str, Any]:
    return typed_evaluation(_follow_up(given, "evaluate"))


def read_analyses(given: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    require(isinstance(given, list | dict), "`analyses` must be a list, as in [NAME, {NAME: {examples: 50}}].")
    for item in given if isinstance(given, list) else [given]:
        for name, settings in (item if isinstance(item, dict) else {str(item): None}).items():
            values = _follow_up(settings, f"analyses.{name}")
            yield name, as_record(make_settings(ANALYSES.get(name).Settings, values, name))

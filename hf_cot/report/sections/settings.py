"""The settings that the runs were made with."""

from collections.abc import Iterator
from typing import Any

from hf_cot.core.blocks import Block, Table, distinct
from hf_cot.core.hub.local_paths import public_config
from hf_cot.plugins.arguments import shown_settings
from hf_cot.plugins.builds import noise_settings
from hf_cot.plugins.rebuilding import data_settings
from hf_cot.store.runs import RunRecord
from hf_cot.store.study import Study


def _text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _settings(run: RunRecord) -> dict[str, str]:
    given = public_config(run.settings)
    values = {f"data: {key}": value for key, value in data_settings(run.dataset).items()}
    values |= {"training rows": run.train_rows}
    values |= noise_settings(run.dataset["noise"])
    values |= {name: given[name] for name in ("model_name_or_path", "use_peft") if given["model_name_or_path"]}
    values |= shown_settings(given) | run.method_settings
    values |= {"rows a step": run.batch_rows} | (run.versions or {})
    return {key: _text(value) for key, value in values.items() if value not in (None, [])}


def _of_runs(study: Study) -> Iterator[Block]:
    each = [_settings(cell.runs[0]) for cell in study.cells]
    keys = distinct(key for found in each for key in found)
    varied = [key for key in keys if len({found.get(key) for found in each}) > 1]
    if varied:
        rows = [
            [cell.label, *(found.get(key, "") for key in varied)] for cell, found in zip(study.cells, each, strict=True)
        ]
        yield Table("settings-varied", "Those that differ", [["setting", *varied], *rows])
    seeds = ["training seeds", ", ".join(distinct(str(run.settings["seed"]) for _, run in study.runs()))]
    shared = [[key, each[0][key]] for key in keys if key not in varied]
    yield Table("settings", "Those that all runs share", [["name", "value"], seeds, *shared], labels=2)


def _of_evaluations(study: Study) -> Table:
    rows = [
        [each.label, key, _text(value)] for each in study.evaluations for key, value in each.public_settings.items()
    ]
    return Table("settings-of-evaluations", "Those of each evaluation", [["setting", "name", "value"], *rows], labels=3)


def settings(study: Study) -> Iterator[Block]:
    yield from _of_runs(study) if study.cells else ()
    yield _of_evaluations(study)

"""`hf-cot evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hf_cot import api
from hf_cot.cli import print_scores
from hf_cot.cli.options import Json, with_flags
from hf_cot.core.errors import require
from hf_cot.core.printing import print_json
from hf_cot.evaluation.settings import EvaluationSettings
from hf_cot.plugins.settings import settings_of

_SETTINGS = settings_of(EvaluationSettings)
_CONFIG_KEYS = ("model", "dataset", "out", *(name for name in _SETTINGS if name != "trust_remote_code"))


def _read_config(context: typer.Context, path: Path | None) -> None:
    if path is None:
        return
    from hf_cot.core.yaml_files import read_yaml

    settings = {str(key).replace("-", "_"): value for key, value in read_yaml(path.expanduser()).items()}
    for key, value in settings.items():
        require(key in _CONFIG_KEYS, f"{path}: unknown key `{key}`. An evaluation takes {', '.join(_CONFIG_KEYS)}.")
        require(isinstance(value, str | None), f"{path}: `{key}` takes one value. Fix it.")
    context.default_map = {key: value for key, value in settings.items() if value is not None}


def evaluate(
    model: Annotated[str, typer.Argument(help="A run, a checkpoint, a model folder or ID[@REVISION].")],
    dataset: Annotated[
        str | None, typer.Option(help="A folder or ID[:VARIANT][@REVISION]. Default: the run's.")
    ] = None,
    *,
    out: Annotated[Path | None, typer.Option(help="Default: under RUN/evaluations or outputs/evaluations.")] = None,
    config: Annotated[
        Path | None, typer.Option(is_eager=True, callback=_read_config, help="A YAML file of `model` and these flags.")
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Let a model write its own chains, score them by split, and save the predictions."""
    scores = api.evaluate(model, dataset, out=out, **settings)
    if as_json:
        print_json(scores)
    else:
        print_scores(model, scores.sheet)
        print(f"\nScores and predictions: {scores.folder}")


with_flags(evaluate, _SETTINGS)

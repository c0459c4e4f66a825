"""`hf-cot data mix`."""

from pathlib import Path
from typing import Annotated

import typer

from hf_cot import api
from hf_cot.cli.building import print_dataset
from hf_cot.cli.options import Json, Overwrite
from hf_cot.core.errors import require
from hf_cot.plugins.settings import Setting

_WEIGHT = Setting("weight", float, (), None, None, "")


def _by_name(flag: str, form: str, texts: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition("=")
        require(name and value, f"--{flag} is {text!r:.60}. Write it as NAME={form}.")
        require(name not in found, f"--{flag} names {name} twice. Name each part once.")
        found[name] = value
    return found


def mix(
    out: Annotated[Path, typer.Option(help="The dataset folder to write.")],
    part: Annotated[list[str], typer.Option(help="NAME=DATASET, with a folder or ID[:VARIANT][@REVISION]; repeats.")],
    weight: Annotated[
        list[str] | None, typer.Option(help="NAME=NUMBER, for each part or for none. Default: each row comes once.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Join datasets of one task or several. Each keeps its own tests, and is judged by its own task.

    A part's share of the training rows is its weight over the sum of all. Rows are repeated to give that, and none is
    dropped.
    """
    weights = {name: _WEIGHT.typed(text) for name, text in _by_name("weight", "NUMBER", weight or []).items()}
    data = api.mix_chains(_by_name("part", "DATASET", part), weights or None, out.expanduser(), overwrite)
    print_dataset(data, out, as_json)

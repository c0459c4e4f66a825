"""`hf-cot data label`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hf_cot import api
from hf_cot.cli.building import print_dataset
from hf_cot.cli.options import Json, Overwrite, with_flags
from hf_cot.labelling.settings import LabelSettings
from hf_cot.plugins.settings import settings_of


def label(
    teacher: Annotated[str, typer.Argument(help="A run, a checkpoint, a model folder or ID[@REVISION].")],
    out: Annotated[Path, typer.Option(help="The dataset folder to write.")],
    dataset: Annotated[
        str | None, typer.Option(help="A folder or ID[:VARIANT][@REVISION]. Default: the run's.")
    ] = None,
    *,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Let a teacher write the chains of a dataset's training questions. Run it again to resume.

    The task, the facts and the tests stay. A wrong chain that is kept has the true one beside it.
    """
    print_dataset(api.label_chains(teacher, dataset, out.expanduser(), overwrite, settings)[0], out, as_json)


with_flags(label, settings_of(LabelSettings))

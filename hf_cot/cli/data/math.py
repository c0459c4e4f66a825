"""`hf-cot data math`."""

from typing import Annotated

import typer

from hf_cot.cli.data.built import Out, print_dataset
from hf_cot.cli.options import Json, Overwrite


def math(
    out: Out,
    train: Annotated[str, typer.Option(help="A file, a folder or a Hub id, such as openai/gsm8k.")],
    test: Annotated[str, typer.Option(help="The same, for the test questions.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """GSM8K as chains."""
    from hf_cot.data.math import make_math

    print_dataset(make_math(out.expanduser(), train, test, overwrite), out, as_json)

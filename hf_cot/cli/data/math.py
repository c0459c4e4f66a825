"""`hf-cot data math`."""

from typing import Annotated, Literal

import typer

from hf_cot.cli.data.built import Out, print_dataset
from hf_cot.cli.options import Json, Overwrite


def math(
    out: Out,
    train: Annotated[str, typer.Option(help="A file, a folder or a Hub id, such as meta-math/MetaMathQA.")],
    test: Annotated[str, typer.Option(help="The same, for the test questions, such as openai/gsm8k.")],
    limit: Annotated[int | None, typer.Option(min=1, help="Read only this many training rows, the first.")] = None,
    noise_ratio: Annotated[float, typer.Option(help="The chance that a step with an equation is corrupted.")] = 0.0,
    noise_target: Literal["steps", "answer", "both"] = "steps",
    noise_seed: int = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """MetaMathQA, its Alpaca form, GSM8K or MATH-500 as chains."""
    from hf_cot.data.math import make_math

    data = make_math(out.expanduser(), train, test, limit, noise_ratio, noise_target, noise_seed, overwrite)
    print_dataset(data, out, as_json)

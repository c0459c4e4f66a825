"""`hf-cot data math`."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from hf_cot.cli.data.built import Out, print_dataset
from hf_cot.cli.options import Json, Overwrite
from hf_cot.cli.output import print_json


def _first_few(places: Sequence[object]) -> str:
    return "; ".join(map(str, places[:5])) + "; ..." * (len(places) > 5)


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
    from hf_cot.data.folder import describe
    from hf_cot.data.math import make_math
    from hf_cot.data.noise import changed_steps_note

    data = make_math(out.expanduser(), train, test, limit, noise_ratio, noise_target, noise_seed, overwrite)
    chains, overlap, unanswered = data.chains, data.overlap, data.unanswered
    shared = f"{len(overlap):,} of {chains.sizes['test']:,} test questions also occur in training"
    for count, warning in (
        (len(overlap), f"{shared} (test rows {_first_few(overlap)}). The column `in_train` marks them."),
        (len(unanswered), f"{len(unanswered):,} rows have no final answer and are left out: {_first_few(unanswered)}."),
        (data.without_steps, f"{data.without_steps:,} training rows have no steps, so CoT trains only their answer."),
    ):
        if count:
            typer.echo(f"Warning: {warning}", err=True)
    if as_json:
        print_json(describe(chains) | {"test_in_train": len(overlap), "train_unanswered": len(unanswered)})
        return
    print_dataset(chains, out, as_json)
    if chains.noise:
        print(changed_steps_note(chains.noise))
    print(f"{shared}.")

"""`hf-cot data chains`."""

from typing import Annotated, Literal

import typer

from hf_cot.cli.data.built import Out, print_dataset
from hf_cot.cli.options import Json, Overwrite


def chains(
    out: Out,
    train: Annotated[str, typer.Option(help="A JSON, JSON Lines, CSV, TSV or Parquet file, a folder or a Hub id.")],
    test: Annotated[
        list[str] | None, typer.Option(help="SOURCE for the split test, or NAME=SOURCE for test_NAME; repeats.")
    ] = None,
    holdout: Annotated[
        list[str] | None, typer.Option(help="COLUMN=VALUE: such rows are test_ood, and never trained on; repeats.")
    ] = None,
    test_fraction: Annotated[
        float | None, typer.Option(help="With no --test SOURCE, the share of questions set aside. Default: 0.1.")
    ] = None,
    question_column: Annotated[list[str] | None, typer.Option(help="Repeat to join. Default: by its name.")] = None,
    steps_column: Annotated[list[str] | None, typer.Option(help="Repeat to join. Default: by its name.")] = None,
    answer_column: Annotated[str | None, typer.Option(help="Default: by its name, or from the steps' end.")] = None,
    task: Annotated[Literal["math", "text"] | None, typer.Option(help="Default: from the answers.")] = None,
    matcher: Annotated[
        Literal["exact", "normalised", "choice"] | None,
        typer.Option(help="How text answers are compared. Default: choice if all are letters, else normalised."),
    ] = None,
    style: Annotated[Literal["alpaca", "chat"], typer.Option(help="Chat uses the model's template.")] = "alpaca",
    seed: Annotated[int, typer.Option(help="Picks the questions that --test-fraction sets aside.")] = 0,
    noise_ratio: Annotated[float, typer.Option(help="The chance that a training step is corrupted.")] = 0.0,
    noise_seed: int = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Your own chains of thought: from columns, chat messages, <think> tags or \\boxed{}."""
    from hf_cot.data.jobs import make_chains
    from hf_cot.data.own_chains import ChainsSettings

    settings = ChainsSettings(
        train=train,
        test=tuple(test or ()),
        holdout=tuple(holdout or ()),
        test_fraction=test_fraction,
        question_column=tuple(question_column or ()),
        steps_column=tuple(steps_column or ()),
        answer_column=answer_column,
        task=task,
        matcher=matcher,
        style=style,
        seed=seed,
    )
    print_dataset(make_chains(out.expanduser(), settings, noise_ratio, noise_seed, overwrite), out, as_json)

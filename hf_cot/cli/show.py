"""`hf-cot data show`."""

from typing import Annotated, Literal

import typer

from hf_cot.cli.options import Json, TrustRemoteCode
from hf_cot.core.errors import require
from hf_cot.core.printing import print_json
from hf_cot.plugins.form import Form, FormName
from hf_cot.plugins.task import StepsIn


def show(
    dataset: Annotated[str, typer.Argument(help="A folder or ID[:VARIANT][@REVISION].")],
    split: Annotated[str, typer.Option(help="The split to print.")] = "train",
    rows: Annotated[int, typer.Option(min=1, help="How many, from all over the split.")] = 8,
    reasoning: Annotated[Literal["cot", "direct"] | None, typer.Option(help="Default: both.")] = None,
    style: Annotated[str | None, typer.Option(help="Default: the dataset's.")] = None,
    chain_form: Annotated[FormName, typer.Option(help="As in training.")] = Form.name,
    keep_every: Annotated[int, typer.Option(min=1, help="For the form skip.")] = Form.keep_every,
    cot_share: Annotated[
        float | None, typer.Option(min=0, max=1, help="Show each training row in the mode that seed 0 gives it.")
    ] = None,
    steps_in: Annotated[StepsIn | None, typer.Option(help="As in training. It needs --tokenizer.")] = None,
    tokenizer: Annotated[str | None, typer.Option(help="Show this model's tokens, from a folder or Hub id.")] = None,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Print rows as the model sees them. The tokens that it is trained on are in ⟦double brackets⟧."""
    from hf_cot.cli.preview import preview_rows

    require(chain_form == "skip" or keep_every == Form.keep_every, "--keep-every needs --chain-form skip. Add that.")
    require(tokenizer or not steps_in, "--steps-in needs a model's template. Add --tokenizer.")
    form = Form(chain_form, keep_every, cot_share)
    shown = preview_rows(dataset, split, rows, reasoning, style, form, steps_in, tokenizer, trust_remote_code)
    if as_json:
        print_json(shown)
        return
    for row in shown:
        truth = f"   (noisy; the truth is {row['clean']})" if row["clean"] else ""
        given, trained = (
            "".join(row[part]) if tokenizer is None else "|".join(row[part]) for part in ("given", "trained")
        )
        text = f"{row['reasoning']:<7}{given}{typer.style(f'⟦{trained}⟧', bold=True)}{truth}"
        typer.echo(f"{text}\n" if "\n" in text else text)

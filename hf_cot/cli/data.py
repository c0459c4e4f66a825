"""`hf-cot data`: building datasets and looking at them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hf_cot.cli.options import Json, Overwrite, TrustRemoteCode
from hf_cot.cli.output import print_json, print_table

if TYPE_CHECKING:
    from hf_cot.data.chains import ChainDataset

app = typer.Typer(help="Build a dataset, or look at one.", no_args_is_help=True, rich_markup_mode=None)

Out = Annotated[Path, typer.Option(help="The dataset folder to write.")]
# A test split this small has a 95% interval up to 0.2 wide.
FEW_ROWS = 100


def _print_dataset(data: "ChainDataset", out: Path, as_json: bool) -> None:
    from hf_cot.data.folder import describe

    for split, size in data.sizes.items():
        if split.startswith("test") and size < FEW_ROWS:
            typer.echo(f"Warning: {split} has only {size} rows, so its accuracy will be uncertain.", err=True)
    if as_json:
        print_json(describe(data))
        return
    print_table(f"Wrote {out}", [("split", "rows"), *((split, f"{size:,}") for split, size in data.sizes.items())])
    if data.noise:
        print(f"Noise changed {data.noise['rows']:,} training rows.")


@app.command()
def composition(
    out: Out,
    entities: int = 2000,
    relations: int = 200,
    out_degree: Annotated[int, typer.Option(help="Facts that start at each entity.")] = 20,
    ood_fraction: Annotated[float, typer.Option(help="The share of facts, pairs or relations held out.")] = 0.05,
    ratio: Annotated[
        list[float] | None, typer.Option(help="λ, training chains per ID fact: once, or for each --hops. Default: 7.2.")
    ] = None,
    hops: Annotated[
        list[int] | None, typer.Option(help="Hops of the training chains; repeat to mix. Default: 2.")
    ] = None,
    test_hops: Annotated[list[int] | None, typer.Option(help="Hops of the tests; repeats. Default: --hops.")] = None,
    split_by: Annotated[Literal["fact", "pair", "relation"], typer.Option(help="What OOD means.")] = "fact",
    seed: int = 0,
    noise_ratio: Annotated[float, typer.Option(help="The chance that a training chain is corrupted.")] = 0.0,
    noise_target: Literal["steps", "answer", "both"] = "steps",
    noise_seed: int = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """A random knowledge graph, with chains in and out of distribution. The defaults are the paper's."""
    from hf_cot.data.composition import CompositionSettings
    from hf_cot.data.jobs import make_composition

    paper = CompositionSettings()
    counts = tuple(ratio or paper.ratio), tuple(hops or paper.hops), tuple(test_hops or ())
    settings = CompositionSettings(entities, relations, out_degree, ood_fraction, *counts, split_by, seed)
    data = make_composition(out.expanduser(), settings, noise_ratio, noise_target, noise_seed, overwrite)
    _print_dataset(data, out, as_json)


@app.command()
def math(
    out: Out,
    train: Annotated[str, typer.Option(help="A file, a folder or a Hub id, such as openai/gsm8k.")],
    test: Annotated[str, typer.Option(help="The same, for the test questions.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """GSM8K as chains."""
    from hf_cot.data.jobs import make_math

    _print_dataset(make_math(out.expanduser(), train, test, overwrite), out, as_json)


@app.command()
def show(
    dataset: Annotated[str, typer.Argument(help="A folder or a Hub id.")],
    split: str = "train",
    rows: Annotated[int, typer.Option(min=1, help="How many, from all over the split.")] = 8,
    reasoning: Annotated[Literal["cot", "direct"] | None, typer.Option(help="Default: both.")] = None,
    style: Annotated[str | None, typer.Option(help="Default: the dataset's.")] = None,
    tokenizer: Annotated[str | None, typer.Option(help="Show this model's tokens, from a folder or Hub id.")] = None,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Print rows as the model sees them. The tokens that it is trained on are in ⟦double brackets⟧."""
    from hf_cot.cli.preview import preview_rows

    shown = preview_rows(dataset, split, rows, reasoning, style, tokenizer, trust_remote_code)
    if as_json:
        print_json(shown)
        return
    for row in shown:
        truth = f"   (noisy; the truth is {row['clean']})" if row["clean"] else ""
        given, trained = (
            "".join(row[part]) if tokenizer is None else "|".join(row[part]) for part in ("given", "trained")
        )
        text = f"{row['reasoning']:<7}{given}{typer.style(f'⟦{trained}⟧', bold=True)}{truth}"
        typer.echo(text + "\n" * ("\n" in text))

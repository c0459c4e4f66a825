"""`hf-cot data composition`."""

from typing import Annotated, Literal

import typer

from hf_cot.cli.data.built import Out, print_dataset
from hf_cot.cli.options import Json, Overwrite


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
    print_dataset(data, out, as_json)

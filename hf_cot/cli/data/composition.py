"""`hf-cot data composition`."""

from typing import Annotated, Any, Literal

import typer

from hf_cot.cli.data.built import Out, print_dataset
from hf_cot.cli.options import Json, Overwrite
from hf_cot.errors import require


def composition(
    out: Out,
    triples: Annotated[
        str | None, typer.Option(help="Your own graph: a file, a folder or a Hub id. Default: a random graph.")
    ] = None,
    multi_tail: Annotated[
        Literal["keep-one", "drop"] | None,
        typer.Option(help="For a (head, relation) in --triples that has several tails. Default: keep-one."),
    ] = None,
    entities: Annotated[int | None, typer.Option(help="Default: 2000.")] = None,
    relations: Annotated[int | None, typer.Option(help="Default: 200.")] = None,
    out_degree: Annotated[int | None, typer.Option(help="Facts that start at each entity. Default: 20.")] = None,
    ood_fraction: Annotated[
        float | None,
        typer.Option(help="The share of facts, pairs or relations held out. Default: 0.05, or what --triples needs."),
    ] = None,
    ratio: Annotated[
        list[float] | None,
        typer.Option(
            help="λ, training chains per ID fact: once, or for each --hops. Default: 7.2, or what --triples has."
        ),
    ] = None,
    hops: Annotated[
        list[int] | None, typer.Option(help="Hops of the training chains; repeat to mix. Default: 2.")
    ] = None,
    test_hops: Annotated[list[int] | None, typer.Option(help="Hops of the tests; repeats. Default: --hops.")] = None,
    split_by: Annotated[Literal["fact", "pair", "relation"], typer.Option(help="What OOD means.")] = "fact",
    style: Annotated[
        Literal["symbols", "restated", "words"],
        typer.Option(help="`restated` repeats each hop in the chain. `words` is for a pretrained model."),
    ] = "symbols",
    names: Annotated[
        Literal["numbered", "people"] | None,
        typer.Option(help="A random graph's names: e0 and r0, or Anna and boss. Default: numbered."),
    ] = None,
    seed: int = 0,
    noise_ratio: Annotated[float, typer.Option(help="The chance that a training chain is corrupted.")] = 0.0,
    noise_target: Literal["steps", "answer", "both"] = "steps",
    noise_seed: int = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """A random knowledge graph or your own, with chains in and out of distribution. The defaults are the paper's."""
    from hf_cot.data.composition import CompositionSettings
    from hf_cot.data.jobs import make_composition, make_own_graph

    sizes = {"entities": entities, "relations": relations, "out_degree": out_degree, "ood_fraction": ood_fraction}
    repeated = {"ratio": ratio, "hops": hops, "test_hops": test_hops}
    given: dict[str, Any] = {"split_by": split_by, "seed": seed, "style": style}
    given |= {name: value for name, value in (sizes | {"names": names}).items() if value is not None}
    given |= {name: tuple(values) for name, values in repeated.items() if values}
    noise = noise_ratio, noise_target, noise_seed
    if triples is None:
        require(not multi_tail, "--multi-tail applies only with --triples. Leave it out.")
        data = make_composition(out.expanduser(), CompositionSettings(**given), *noise, overwrite)
    else:
        require(triples, "--triples is empty. Name a file, a folder or a Hub id.")
        data = make_own_graph(out.expanduser(), triples, multi_tail or "keep-one", given, *noise, overwrite)
    print_dataset(data, out, as_json)

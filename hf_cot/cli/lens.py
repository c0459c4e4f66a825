"""`hf-cot lens`: one prompt of any causal model."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from hf_cot.cli.options import Json, TrustRemoteCode
from hf_cot.core.errors import require
from hf_cot.core.files import read_json, write_json
from hf_cot.core.printing import print_json, print_table
from hf_cot.store.folders import check_folder, claimed, replacing
from hf_cot.store.saved_analyses import figure_files

_KIND, _RECORD = "the heat maps of `hf-cot lens`", "lens.json"
_MOST_COLUMNS = 10


def _print(records: dict[str, Any]) -> None:
    entry = records["lens"]["prompts"][0]
    shown = slice(-_MOST_COLUMNS, None)
    rows = [[str(layer), *map(repr, tokens[shown])] for layer, tokens in enumerate(entry["top_tokens"])]
    header = ["layer", *map(repr, entry["tokens"][shown])]
    print_table("The top token after each position", [header, *reversed(rows)], labels=len(header))
    rows = [
        [str(layer), "  ".join(f"{found['token']!r} {found['probability']:.3f}" for found in top), str(ranks[-1])]
        for layer, (top, ranks) in enumerate(zip(records["top_tokens"], entry["rank"], strict=True))
    ]
    header = ["layer", "top tokens and their probabilities", f"rank of {entry['target']!r}"]
    print_table("At the last position", [header, *reversed(rows)], labels=2)


def _earlier_files(out: Path) -> list[str]:
    earlier = read_json(out / _RECORD) if (out / _RECORD).exists() else None
    return [*figure_files(list(earlier)), _RECORD] if isinstance(earlier, dict) and "top_tokens" in earlier else []


def lens(
    model: Annotated[str, typer.Argument(help="A run, a checkpoint, a model folder or ID[@REVISION].")],
    prompt: Annotated[str, typer.Argument(help="The text to look at.")],
    target: Annotated[str | None, typer.Option(help="What follows, with its space. Default: the model's own.")] = None,
    against: Annotated[str | None, typer.Option(help="Draw the target's logit minus this text's.")] = None,
    donor: Annotated[str | None, typer.Option(help="Also patch in this prompt's states, one at a time.")] = None,
    component: Annotated[
        Literal["residual", "attention", "mlp"], typer.Option(help="What --donor patches.")
    ] = "residual",
    direction: Annotated[
        Literal["donor_to_prompt", "prompt_to_donor"], typer.Option(help="Which way states go.")
    ] = "donor_to_prompt",
    back_patch: Annotated[int | None, typer.Option(help="Also back-patch at this position; -1 is the last.")] = None,
    top: Annotated[int, typer.Option(min=1, max=100, help="How many tokens to list at the last position.")] = 3,
    out: Annotated[Path, typer.Option(help="For the heat maps. Those of an earlier call are replaced.")] = Path(
        "outputs/lens"
    ),
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Read every layer through the model's head, patch states, and draw heat maps."""
    out = out.expanduser()
    check_folder(out, _KIND, _RECORD)
    default_patch = (component, direction) == ("residual", "donor_to_prompt")
    require(donor is not None or default_patch, "--component and --direction need a --donor to patch from. Give one.")

    from hf_cot.figures.heat_maps import heat_map
    from hf_cot.figures.saving import save_figure
    from hf_cot.interp.one_prompt import look_inside
    from hf_cot.models.loading import load_for_inference, load_tokenizer
    from hf_cot.store.pull import pulled_run

    name = str(pulled_run(model) or Path(model).expanduser())
    tokenizer = load_tokenizer(name, trust_remote_code=trust_remote_code)
    loaded = load_for_inference(name, trust_remote_code)
    with warnings.catch_warnings(record=True) as caught:
        records = look_inside(loaded, tokenizer, prompt, target, top, donor, component, direction, back_patch, against)
    for warning in caught:
        typer.echo(f"Warning: {warning.message}", err=True)
    drawn = [kind for kind in records if kind != "top_tokens"]
    with claimed(out, _KIND, _RECORD, wait=True), replacing(out, _earlier_files(out), _RECORD) as staged:
        write_json(staged / _RECORD, records)
        pictures = [out / save_figure(heat_map(records[kind]), staged, kind).name for kind in drawn]
    if as_json:
        print_json(records)
    else:
        _print(records)
        print("\nHeat maps, with PDF and JSON beside them:", *pictures, sep="\n  ")

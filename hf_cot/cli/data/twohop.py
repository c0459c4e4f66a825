"""`hf-cot data twohop`."""

from typing import Annotated

import typer

from hf_cot.cli.data.built import Out, print_dataset
from hf_cot.cli.options import Json, Overwrite, TrustRemoteCode


def twohop(
    out: Out,
    queries: Annotated[str, typer.Option(help="Biran et al.'s CSV, a folder of such files, or a Hub id.")],
    model: Annotated[str, typer.Option(help="The model that will be tuned: a folder or a Hub id.")],
    limit: Annotated[int | None, typer.Option(min=1, help="Ask only so many questions, evenly spaced.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Prompts at a time.")] = 128,
    trust_remote_code: TrustRemoteCode = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Real two-hop questions, split by what a model can already answer. Run it again to resume."""
    from hf_cot.evaluation.probe import make_twohop

    data = make_twohop(out.expanduser(), queries, model, batch_size, overwrite, trust_remote_code, limit)
    print_dataset(data, out, as_json)

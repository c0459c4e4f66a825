"""`hf-cot merge`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from hf_cot.cli.options import TrustRemoteCode


def merge(
    adapter: Annotated[str, typer.Argument(help="A LoRA run, a checkpoint, any adapter folder, or ID[@REVISION].")],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"], typer.Option(help="16 bits halve the size, and round the update.")
    ] = "float32",
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Fold an adapter into its base model, for engines that take no adapters and for further tuning."""
    from hf_cot.models.merging import merge_adapter
    from hf_cot.store.pull import locate_adapter

    merge_adapter(locate_adapter(adapter), out.expanduser(), dtype, trust_remote_code)
    print(f"Wrote {out}")

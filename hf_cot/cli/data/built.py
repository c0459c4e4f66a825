"""What every command that builds a dataset takes and prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hf_cot.cli.output import print_json, print_table

if TYPE_CHECKING:
    from hf_cot.data.chains import ChainDataset

Out = Annotated[Path, typer.Option(help="The dataset folder to write.")]
# A test split this small has a 95% interval up to 0.2 wide.
FEW_ROWS = 100


def print_dataset(data: "ChainDataset", out: Path, as_json: bool) -> None:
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

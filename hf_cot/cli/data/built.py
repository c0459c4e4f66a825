"""What every command that builds a dataset takes and prints."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hf_cot.cli.output import print_json, print_table

if TYPE_CHECKING:
    from hf_cot.data.chains import ChainDataset

Out = Annotated[Path, typer.Option(help="The dataset folder to write.")]
# A test split this small has a 95% interval up to 0.2 wide.
FEW_ROWS = 100
SHOWN_ROWS = 5


def _warn_left_out(data: "ChainDataset") -> None:
    for reason, count in Counter(row.reason for row in data.left_out).items():
        typer.echo(f"Warning: {count:,} rows were left out: {reason}.", err=True)
        for row in [row for row in data.left_out if row.reason == reason][:SHOWN_ROWS]:
            typer.echo(f"  {row.place}: {row.ending!r}", err=True)
        if count > SHOWN_ROWS:
            typer.echo(f"  and {count - SHOWN_ROWS:,} more, which --json lists.", err=True)


def print_dataset(data: "ChainDataset", out: Path, as_json: bool) -> None:
    from hf_cot.data.folder import describe
    from hf_cot.data.noise import changed_steps_note

    for note in data.notes:
        typer.echo(note, err=True)
    _warn_left_out(data)
    for split, size in data.sizes.items():
        if split.startswith("test") and size < FEW_ROWS:
            typer.echo(f"Warning: {split} has only {size} rows, so its accuracy will be uncertain.", err=True)
    if as_json:
        print_json(describe(data) | ({"left_out": [row._asdict() for row in data.left_out]} if data.left_out else {}))
        return
    print_table(f"Wrote {out}", [("split", "rows"), *((split, f"{size:,}") for split, size in data.sizes.items())])
    if data.counts:
        print_table(
            "Counts", [("of", "number"), *((key.replace("_", " "), f"{n:,}") for key, n in data.counts.items())]
        )
    if data.noise:
        print(f"Noise changed {data.noise['rows']:,} training rows.")
        if data.graph_fingerprint is None:  # on a graph the ratio is per row, and elsewhere per step
            print(changed_steps_note(data.noise))

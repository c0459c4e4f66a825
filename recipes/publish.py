"""make publish NAMESPACE=name [PRIVATE=1] [DRY_RUN=1]

Build the paper's datasets, and publish them and every finished run under outputs/. See docs/how-to/hub.md.
"""

from pathlib import Path
from typing import Annotated

import typer

from hf_cot.cli import clean_exit
from hf_cot.hub.family import paper_datasets, publish


def main(
    namespace: Annotated[str, typer.Argument(help="Your account or organisation on the Hub.")],
    private: Annotated[bool, typer.Option("--private", help="Create the repos private.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the repos; build and send nothing.")] = False,
) -> None:
    with clean_exit():
        publish(namespace, paper_datasets(), Path("data/paper"), Path("outputs"), typer.echo, private, dry_run)


if __name__ == "__main__":
    typer.run(main)

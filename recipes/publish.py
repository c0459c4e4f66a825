"""make publish NAMESPACE=name [RUNS="FOLDER ..."] [PUBLIC=1] [DRY_RUN=1]

Build the paper's datasets, and push them and the runs that are named. See docs/how-to/hub.md.
"""

from pathlib import Path
from typing import Annotated

import typer

from hf_cot.cli import clean_exit
from hf_cot.hub.repo import asked_privacy
from hf_cot.paper.datasets import paper_datasets
from hf_cot.paper.publishing import publish


def main(
    namespace: Annotated[str, typer.Argument(help="Your account or organisation on the Hub.")],
    runs: Annotated[list[Path] | None, typer.Argument(help="The folders of runs to send too.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Create the repos public, or push to public ones.")] = False,
    private: Annotated[bool, typer.Option("--private", help="Refuse every public repo.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the repos; build and send nothing.")] = False,
) -> None:
    with clean_exit():
        privacy = asked_privacy(private, public)
        publish(namespace, paper_datasets(), Path("data/paper"), runs or [], typer.echo, privacy, dry_run)


if __name__ == "__main__":
    typer.run(main)
